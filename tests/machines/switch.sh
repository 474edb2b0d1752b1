#!/bin/bash
# Holds the bridges of the cluster and storage networks.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

for network in cluster storage; do
    ip link add "$network" up type bridge
done
ready
