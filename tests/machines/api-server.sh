# shellcheck shell=bash
# Kubernetes' API server and controllers, on their default timings.

keys=/run/lab/credentials
admin=$keys/admin.kubeconfig

# Usage: start_api_server OWN_ADDRESS ETCD_ADDRESS
start_api_server() {
    daemon kube-apiserver --etcd-servers "http://$2:2379" \
        --advertise-address "$1" --service-cluster-ip-range "${SERVICE_NETWORK:?}" \
        --tls-cert-file $keys/server.crt --tls-private-key-file $keys/server.key \
        --token-auth-file $keys/tokens.csv --authorization-mode Node,RBAC \
        --enable-admission-plugins NodeRestriction --allow-privileged \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file $keys/accounts.key \
        --service-account-signing-key-file $keys/accounts.key \
        --kubelet-preferred-address-types InternalIP
    await answers "$1"
}

answers() {
    curl --fail --max-time 2 --cacert $keys/ca.crt --connect-to "::$1:" "https://${API_ADDRESS:?}:6443/readyz"
}

# Takes flags for both. Each ends when it loses its Lease.
start_controllers() {
    restarted_daemon kube-controller-manager --kubeconfig $admin --secure-port 0 "$@" \
        --root-ca-file $keys/ca.crt --service-account-private-key-file $keys/accounts.key \
        --flex-volume-plugin-dir /run/flex-volumes
    restarted_daemon kube-scheduler --kubeconfig $admin --secure-port 0 "$@"
}
