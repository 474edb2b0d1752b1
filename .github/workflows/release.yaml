# Publishes the image, the chart and the plugin for a tag such as v0.1.0.
#
# The repository needs the variable REGISTRY, such as registry.example/team, and the secrets
# REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  IMAGE: ${{ vars.REGISTRY }}/picket

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.version.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - name: Require a registry, and one version throughout
        id: version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          require() {
            grep --quiet --fixed-strings --line-regexp "$1" "$2" || { echo "$2 lacks the line: $1"; exit 1; }
          }
          require "version = \"$version\"" Cargo.toml
          require "version: $version" deploy/helm/picket/Chart.yaml
          require "appVersion: $version" deploy/helm/picket/Chart.yaml
          echo "version=$version" >> "$GITHUB_OUTPUT"

  build:
    needs: version
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and see both daemons start
        run: |
          docker build --file Containerfile --tag "$IMAGE:$VERSION-$ARCH" .
          docker run --rm "$IMAGE:$VERSION-$ARCH" /picket-agent --version
          docker run --rm "$IMAGE:$VERSION-$ARCH" /picket-fencer --version
      - name: Build the plugin
        env:
          RUSTUP_TOOLCHAIN: "1.95"
          RUSTFLAGS: -Ctarget-feature=+crt-static
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          target=$(rustc --print host-tuple)
          cargo build --release --locked --target "$target" --package kubectl-picket
          "target/$target/release/kubectl-picket" --version
          tar --create --gzip --file "kubectl-picket-$VERSION-linux-$ARCH.tar.gz" \
            LICENSE --directory "target/$target/release" kubectl-picket
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.arch }}
          path: kubectl-picket-*.tar.gz
          if-no-files-found: error
      - name: Push the image
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          docker push "$IMAGE:$VERSION-$ARCH"

  publish:
    needs: [version, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: plugin-*
          merge-multiple: true
          path: target/assets
      - name: Pack the chart, with this image as its default
        run: |
          make chart REPOSITORY="$IMAGE"
          cp "target/chart/picket-$VERSION.tgz" target/assets
      - name: Push the image for both platforms, and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          helm push "target/assets/picket-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Make the release
        working-directory: target/assets
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
