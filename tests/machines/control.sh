#!/bin/bash
# Kubernetes' control plane, on its default timings.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

keys=/run/lab/credentials
export KUBECONFIG=$keys/admin.kubeconfig

daemon etcd --data-dir /run/etcd --logger zap --log-level warn \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --heartbeat-interval 20 --election-timeout 200
await curl --fail --max-time 2 http://127.0.0.1:2379/health

daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "${API_ADDRESS:?}" --service-cluster-ip-range "${SERVICE_NETWORK:?}" \
    --tls-cert-file $keys/server.crt --tls-private-key-file $keys/server.key \
    --token-auth-file $keys/tokens.csv --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction --allow-privileged \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file $keys/accounts.key \
    --service-account-signing-key-file $keys/accounts.key \
    --kubelet-preferred-address-types InternalIP
await curl --fail --max-time 2 --cacert $keys/ca.crt "https://$API_ADDRESS:6443/readyz"

daemon kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 \
    --root-ca-file $keys/ca.crt --service-account-private-key-file $keys/accounts.key \
    --flex-volume-plugin-dir /run/flex-volumes
daemon kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
ready
