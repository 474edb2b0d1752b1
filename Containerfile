# Both daemons, statically linked, on nothing else. It builds for the platform that it runs on, so
# another one needs a machine of that kind, or emulation:
#   podman build --platform linux/amd64,linux/arm64 --manifest registry.example/picket:0.1.0 .
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# The same build as without a container engine, so that the flags stand in one place.
RUN make image \
    && install -D --target-directory /out target/*/release/picket-agent target/*/release/picket-fencer

FROM scratch
LABEL org.opencontainers.image.title="Picket" \
    org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/ /
