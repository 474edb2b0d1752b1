#!/bin/bash
# Kubernetes' control plane, on its default timings.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh
# shellcheck source=tests/machines/api-server.sh
. /run/machines/api-server.sh

# A second machine has only an API server, which finds the cluster already set up.
if [[ ${OWN_ADDRESS:?} != "${API_ADDRESS:?}" ]]; then
    await answers "$API_ADDRESS"
    start_api_server "$OWN_ADDRESS" "$API_ADDRESS"
    ready
fi

# The data outlasts a power cut of this machine without an fsync, as the kernel is the host's.
daemon etcd --data-dir etcd --unsafe-no-fsync --logger zap --log-level warn \
    --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --heartbeat-interval 20 --election-timeout 200
await curl --fail --max-time 2 http://127.0.0.1:2379/health

start_api_server "$OWN_ADDRESS" 127.0.0.1
start_controllers --leader-elect=false
# The kubelets start when this machine is ready, and some may be sent to the other server.
if [[ -e /run/lab/api2 ]]; then
    await test -e /run/lab/api2/ready
fi
ready
