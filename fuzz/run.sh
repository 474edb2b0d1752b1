#!/bin/bash
# Runs each fuzz target whose name contains WORD: run.sh SECONDS [WORD]
# It needs only stable Rust, and instruments only our crates. `cargo fuzz run` instruments all.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=()
for source in fuzz/fuzz_targets/*"${2-}"*.rs; do
    targets+=("$(basename "$source" .rs)")
done

cargo build --workspace --locked --example corpus
target/debug/examples/corpus target/fuzz
RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/instrument.sh cargo build --workspace --locked "${targets[@]/#/--bin=}"

for target in "${targets[@]}"; do
    place=target/fuzz/$target
    if ! "target/debug/$target" -max_total_time="$1" -timeout=10 -artifact_prefix="$place-" \
        "$place" >"$place.log" 2>&1; then
        tail -n 40 "$place.log"
        exit 1
    fi
    echo "$target: $(tail -n 1 "$place.log")"
done
