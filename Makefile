.PHONY: demo test test-all image crds setup check faults scenarios bench bench-fence-path bench-api-server fuzz simulate guards
.NOTPARALLEL:

# Cuts a node's power in the lab, and shows its volumes fail over.
demo: setup
	cargo lab demo

test: check faults
	$(MAKE) scenarios ONLY='--skip slow::'

test-all: check faults scenarios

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
	cargo clippy --workspace --test scenarios --test faults --locked -- -D warnings
	shellcheck .ci/run $$(find . -name '*.sh' -not -path './target/*' -not -path './.lab/*')
	cargo test --workspace --locked

# Real faults against the agent alone. They mostly wait, and so run side by side. Takes ONLY too.
faults: setup image
	cargo test --workspace --locked --test faults -- --test-threads 32 $(ONLY)

# ONLY=WORD plays those whose name contains the word.
scenarios: setup
	cargo test --workspace --locked --test scenarios -- --test-threads 1 $(ONLY)

# Times how long the agent takes to report each fault. The profile is only the harness's.
bench: setup image
	cargo bench --workspace --locked --profile test --bench detection

# Times a failover when the lost node also ran the fencer or a part of the fence path.
bench-fence-path: setup
	cargo bench --workspace --locked --profile test --bench fence_path

# Times how long the daemons take to notice an API server that is frozen or has vanished.
bench-api-server: setup
	cargo bench --workspace --locked --profile test --bench api_server

# Runs each fuzz target for FOR seconds. Takes ONLY too.
FOR = 20
fuzz: setup
	fuzz/run.sh $(FOR) $(ONLY)

# Runs SEEDS seeds of the simulator. SEED=N replays that one, with a trace.
SEEDS = 100000
SIMULATOR = target/simulate/picket-simulator
simulate: $(SIMULATOR)
	$(SIMULATOR) $(if $(SEED),replay $(SEED),run --seeds $(SEEDS))

# Removes each of the fencer's guards in turn, and requires a violation. Takes ONLY too.
guards: $(SIMULATOR)
	$(SIMULATOR) guards $(ONLY)

.PHONY: $(SIMULATOR)
$(SIMULATOR):
	cargo build --workspace --locked --profile simulate --bin picket-simulator
