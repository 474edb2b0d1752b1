# shellcheck shell=bash
# What a node of the compact lab runs beside its kubelet. Kubernetes' timings are its defaults.

# shellcheck source=tests/machines/api-server.sh
. /run/machines/api-server.sh

balancer_port=6444

start_control_plane() {
    local own=${NODE_ADDRESS:?}
    # The data outlasts a power cut of this machine without an fsync, as the kernel is the host's.
    restarted_daemon etcd --name "$HOSTNAME" --data-dir etcd --unsafe-no-fsync --pre-vote \
        --logger zap --log-level warn --initial-cluster "${ETCD_MEMBERS:?}" \
        --listen-peer-urls "http://$own:2380" --initial-advertise-peer-urls "http://$own:2380" \
        --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$own:2379"
    await curl --fail --max-time 2 http://127.0.0.1:2379/health
    start_api_server "$own" 127.0.0.1

    BALANCER_PORT=$balancer_port BALANCER_FALL=2 daemon haproxy -db -f /run/machines/compact/haproxy.cfg
    local api="ip daddr . tcp dport { ${API_ADDRESS:?} . 6443, ${API_SERVICE:?} . 443 }"
    # Ahead of kube-proxy's rules, so that the pods use it too.
    nft -f - <<END
table ip balancer {
    chain from_pods { type nat hook prerouting priority -110; $api dnat to $own:$balancer_port; }
    chain from_node { type nat hook output priority -110; $api dnat to $own:$balancer_port; }
}
END
    await answers "$API_ADDRESS"

    # As with kubeadm, each uses its own node's server.
    start_controllers --master "https://$own:6443"
    restarted_daemon kube-proxy --kubeconfig "$admin" --proxy-mode nftables \
        --cluster-cidr "${POD_NETWORK:?}" --oom-score-adj 0 --conntrack-max-per-core 0 \
        --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}
