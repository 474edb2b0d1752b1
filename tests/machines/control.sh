#!/bin/bash
# Kubernetes' control plane, on its default timings.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

keys=/run/lab/credentials
export KUBECONFIG=$keys/admin.kubeconfig

# Takes etcd's address.
start_api_server() {
    daemon kube-apiserver --etcd-servers "http://$1:2379" \
        --advertise-address "${OWN_ADDRESS:?}" --service-cluster-ip-range "${SERVICE_NETWORK:?}" \
        --tls-cert-file $keys/server.crt --tls-private-key-file $keys/server.key \
        --token-auth-file $keys/tokens.csv --authorization-mode Node,RBAC \
        --enable-admission-plugins NodeRestriction --allow-privileged \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file $keys/accounts.key \
        --service-account-signing-key-file $keys/accounts.key \
        --kubelet-preferred-address-types InternalIP
    await answers "$OWN_ADDRESS"
}

answers() {
    curl --fail --max-time 2 --cacert $keys/ca.crt --connect-to "::$1:" "https://$API_ADDRESS:6443/readyz"
}

# A second machine has only an API server, which finds the cluster already set up.
if [[ ${OWN_ADDRESS:?} != "${API_ADDRESS:?}" ]]; then
    await answers "$API_ADDRESS"
    start_api_server "$API_ADDRESS"
    ready
fi

# The data outlasts a power cut of this machine without an fsync, as the kernel is the host's.
daemon etcd --data-dir etcd --unsafe-no-fsync --logger zap --log-level warn \
    --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --heartbeat-interval 20 --election-timeout 200
await curl --fail --max-time 2 http://127.0.0.1:2379/health

start_api_server 127.0.0.1

daemon kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 \
    --root-ca-file $keys/ca.crt --service-account-private-key-file $keys/accounts.key \
    --flex-volume-plugin-dir /run/flex-volumes
daemon kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
# The kubelets start when this machine is ready, and some may be sent to the other server.
if [[ -e /run/lab/api2 ]]; then
    await test -e /run/lab/api2/ready
fi
ready
