.PHONY: demo test image crds setup check scenarios
.NOTPARALLEL:

# Cuts a node's power in the lab, and shows its volumes fail over.
demo: setup
	cargo lab demo

test: check scenarios

# Writes target/image/picket.tar. IMAGE=registry.example/picket:TAG names it.
image:
	cargo run --quiet --locked --package picket-image -- $(if $(IMAGE),--name $(IMAGE))

# Regenerates the chart's CRDs from the types.
crds:
	cargo run --quiet --locked --package picket-api --example crds > target/crds.yaml
	mv target/crds.yaml deploy/helm/picket/templates/crds.yaml

# Installs what the lab needs.
setup:
	@tests/setup.sh

check: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --test scenarios --locked -- -D warnings
	shellcheck .ci/run $$(find . -name '*.sh' -not -path './target/*' -not -path './.lab/*')
	cargo test --workspace --locked

# ONLY=WORD plays those whose name contains the word.
scenarios: setup
	cargo test --workspace --locked --test scenarios -- --test-threads 1 $(ONLY)
