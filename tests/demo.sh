#!/bin/bash
# `make demo`: installs and builds as little as the demo needs, and plays it.
set -euo pipefail
cd "$(dirname "$0")/.."

cat <<'END'
This demo runs Kubernetes and Ceph on this machine, cuts a node's power, and shows the failover.
The first run takes about 7 minutes on two cores, and later ones about 2.

  1. Install what is missing: Ceph, etcd, containerd and some network tools with apt, and
     Kubernetes and Helm from conda-forge into target/lab-tools. No service is started.
  2. Build Picket and the lab, without optimisation.
  3. Play the failover twice, and take the lab down.

END

step() {
    printf '[%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$1"
}

# One build serves the lab and its images, so all of it is static.
build() {
    RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --locked --profile demo --target "$host" \
        --package picket-lab --package picket-stand-ins --package picket-agent --package picket-fencer
}

if [[ $EUID == 0 && -f /usr/include/stdlib.h ]] && hash cargo gcc 2>/dev/null; then
    step "Installing and building, side by side"
    host=$(rustc --print host-tuple)
    tests/setup.sh --lab-only &
    installing=$!
    # An apt that is ended halfway leaves the machine's packages broken.
    trap wait EXIT
    build
    wait "$installing"
else
    step Installing
    tests/setup.sh --lab-only
    step Building
    host=$(rustc --print host-tuple)
    build
fi

step "Playing the demo"
programs=${CARGO_TARGET_DIR:-$PWD/target}/$host/demo
PICKET_LAB_PROGRAMS=$programs "$programs/picket-lab" demo
step Done
