#!/bin/bash
# The administrator's machine, which has a balancer as each node does.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh
# shellcheck source=tests/machines/api-server.sh
. /run/machines/api-server.sh

# It is more patient, or an API server on busy cores would fail a test's own commands.
BALANCER_PORT=6443 BALANCER_FALL=8 daemon haproxy -db -f /run/machines/compact/haproxy.cfg
await answers "${API_ADDRESS:?}"
ready
