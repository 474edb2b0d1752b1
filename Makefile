.PHONY: demo test test-all image chart generate crds kustomize configuration setup check faults scenarios originals bench soak bench-detection bench-fence-path bench-ways bench-slow-start bench-api-server fuzz simulate guards
.NOTPARALLEL:

# Where `make setup` puts the tools that are not on the PATH.
export PATH := $(PATH):$(CURDIR)/target/lab-tools/bin
CHART = deploy/helm/picket

# Cuts a node's power in the lab, and shows its volumes fail over.
demo:
	@tests/demo.sh

test:
	@tests/run.sh --skip slow::

test-all:
	@tests/run.sh

# Writes target/image/picket.tar. IMAGE=registry.example/picket:TAG names it.
image:
	cargo run --quiet --locked --package picket-image -- $(if $(IMAGE),--name $(IMAGE))

# Packs the chart into target/chart, with REPOSITORY=registry.example/picket as its default image.
chart:
	$(if $(REPOSITORY),,$(error Name the image, as in REPOSITORY=registry.example/picket))
	rm -rf target/chart
	mkdir -p target/chart
	cp -RL $(CHART) target/chart/picket
	sed 's|^  repository: picket$$|  repository: $(REPOSITORY)|' $(CHART)/values.yaml > target/chart/picket/values.yaml
	helm package target/chart/picket --destination target/chart

# Regenerates every generated file.
generate: crds kustomize configuration

# The chart's CRDs, from the types.
crds:
	cargo run --quiet --locked --package picket-api --example crds > target/crds.yaml
	mv target/crds.yaml $(CHART)/templates/crds.yaml

# The kustomize base, from the chart.
kustomize:
	mkdir -p target
	echo '# Generated from the chart by `make kustomize`. Do not edit.' > target/picket.yaml
	helm template picket $(CHART) --namespace picket-system --kube-version 1.34.0 >> target/picket.yaml
	mv target/picket.yaml deploy/kustomize/picket.yaml

# The reference of every field, from the types.
configuration:
	cargo run --quiet --locked --package picket-api --example configuration > target/configuration.md
	mv target/configuration.md docs/configuration.md

# Installs what the lab and the tests need.
setup:
	@tests/setup.sh

check: setup
	cargo fmt --all --check
	cargo-deny --locked check licenses bans sources
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cargo clippy --workspace --test scenarios --test faults --all-features --locked -- -D warnings
	shellcheck .ci/run $$(find . -name '*.sh' -not -path './target/*' -not -path './.lab*')
	actionlint .github/workflows/*.yaml
	cargo test --workspace --locked

# Real faults against the agent alone. They mostly wait, and so run side by side. Takes ONLY too.
faults: setup image
	cargo test --workspace --locked --test faults -- --test-threads 32 $(ONLY)

# ONLY=WORD plays those whose name contains the word. LABS=N plays that many at once.
LABS = 3
scenarios: setup
	PICKET_LABS=$(LABS) cargo test --workspace --locked --test scenarios -- --test-threads $(LABS) $(ONLY)

# Plays the scenarios that the README names on the real ceph-csi and csi-addons, from the programs in DIR.
originals:
	$(if $(DIR),,$(error Name the folder with the programs, as in DIR=/opt/csi))
	PICKET_LAB_CSI_FROM="$(abspath $(DIR))" $(MAKE) scenarios ONLY='power_cut:: zombie:: slow::attachments::a_deleted slow::fence_path::losing'

# Measures failover speed, footprint and scale. ONLY=PART measures one part. TRIALS=N times each
# failover that often.
bench: setup $(if $(ONLY),,bench-detection)
	cargo lab bench $(ONLY) $(if $(TRIALS),--trials $(TRIALS))

# Plays random faults for MINUTES. SEED=N chooses others, and COMPACT=1 the compact lab.
MINUTES = 60
soak: setup
	cargo lab soak --minutes $(MINUTES) $(if $(SEED),--seed $(SEED)) $(if $(COMPACT),--compact)

# Times how long the agent takes to report each fault. The profile is only the harness's.
bench-detection: setup image
	cargo bench --workspace --locked --profile test --bench detection

# Times a failover when the lost node also ran the fencer or a part of the fence path.
bench-fence-path: setup
	cargo bench --workspace --locked --profile test --bench fence_path

# Times a fence at the monitors beside one through csi-addons.
bench-ways: setup
	cargo bench --workspace --locked --profile test --bench ways

# Times a pod's start after its kubelet's first try has failed, with and without Picket.
bench-slow-start: setup
	cargo bench --workspace --locked --profile test --bench slow_start

# Times how long the daemons take to notice an API server that is frozen or has vanished.
bench-api-server: setup
	cargo bench --workspace --locked --profile test --bench api_server

# Runs each fuzz target for FOR seconds. Takes ONLY too.
FOR = 20
fuzz: setup
	fuzz/run.sh $(FOR) $(ONLY)

# Runs SEEDS seeds of the simulator with csi-addons alone, and KEY_SEEDS in each way with a key
# and with every option on. SEED=N replays that one, with a trace.
SEEDS = 1000000
KEY_SEEDS = 50000
SIMULATOR = target/simulate/picket-simulator
simulate: $(SIMULATOR)
ifdef SEED
	$(SIMULATOR) replay $(SEED)
else
	$(SIMULATOR) run --seeds $(SEEDS)
	$(SIMULATOR) run --seeds $(KEY_SEEDS) --fence monitors
	$(SIMULATOR) run --seeds $(KEY_SEEDS) --fence both
	$(SIMULATOR) run --seeds $(KEY_SEEDS) --every-option
endif

# Removes each of the fencer's guards in turn, and requires a violation. Takes ONLY too.
guards:
	cargo build --workspace --locked --bin picket-simulator
	target/debug/picket-simulator guards $(ONLY)

.PHONY: $(SIMULATOR)
$(SIMULATOR):
	cargo build --workspace --locked --profile simulate --bin picket-simulator
