#!/bin/bash
# `make test` and `make test-all`. The arguments choose the scenarios.
set -euo pipefail
cd "$(dirname "$0")/.."

make setup
cargo build --workspace --locked --bin picket-lab
# A release build leaves a core idle for minutes, so the checks run beside it.
target/debug/picket-lab build &
building=$!
trap wait EXIT
make check guards
wait "$building"

make faults
make scenarios ONLY="$*"
