#!/bin/bash
# A Kubernetes node, with cgroups, an identity and a disk of its own.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

# Each line of `cgroups` is a hierarchy's folder in /sys/fs/cgroup, and the node's cgroup in it.
if [[ ${1-} != confined ]]; then
    while read -r _ cgroup; do
        echo 0 >"$cgroup/cgroup.procs"
    done <cgroups
    exec unshare --cgroup "$0" confined
fi

# Mounts a sysfs that shows the node's own links, and only its own cgroups.
mount_sys() {
    mkdir /run/cgroup
    mount -t tmpfs -o mode=755 cgroup /run/cgroup
    while read -r hierarchy cgroup; do
        mkdir -p "/run/cgroup/$hierarchy"
        mount --bind "$cgroup" "/run/cgroup/$hierarchy"
    done <cgroups
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount --move /run/cgroup /sys/fs/cgroup

    # In cgroup v2, a cgroup with processes cannot hand controllers down.
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        mkdir /sys/fs/cgroup/init
        echo 0 >/sys/fs/cgroup/init/cgroup.procs
        sed -E 's/[^ ]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    fi
}

mount_disk() {
    # Kubernetes may be installed below a folder that is about to be hidden.
    mkdir /run/bin
    for program in kubelet kube-{apiserver,controller-manager,scheduler,proxy}; do
        touch "/run/bin/$program"
        mount --bind "$(command -v "$program")" "/run/bin/$program"
    done
    ln -s /run/machines/losetup.sh /run/bin/losetup
    PATH=/run/bin:$PATH
    hash -r

    mkdir -p var/lib/kubelet/{pods,plugins,plugins_registry} var/log /run/etc/{upper,work}
    mount --bind var/lib /var/lib
    mount --bind var/log /var/log
    mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc
}

# Makes a kernel file read as the given value on this node alone.
cover() {
    local file
    file=$(mktemp)
    echo "$2" >"$file"
    chmod 644 "$file"
    mount --bind "$file" "$1"
}

take_identity() {
    [[ -e system-uuid ]] || cat /proc/sys/kernel/random/uuid >system-uuid
    rm -f /etc/machine-id
    tr -d - <system-uuid >/etc/machine-id
    # Where there is no such file, the kubelet reports the machine id as the system's UUID.
    if [[ -e /sys/class/dmi/id/product_uuid ]]; then
        cover /sys/class/dmi/id/product_uuid "$(<system-uuid)"
    fi
    cover /proc/sys/kernel/random/boot_id "$(</proc/sys/kernel/random/uuid)"
    # A machine that replaces another may have an address that is not in the lab's plan.
    if [[ -e storage-address ]]; then
        ip -4 address flush dev storage
        ip address add "$(<storage-address)/24" dev storage
    fi
}

# The kubelet would set these for the whole host.
cover_sysctls() {
    cover /proc/sys/vm/overcommit_memory 1
    cover /proc/sys/vm/panic_on_oom 0
    cover /proc/sys/kernel/panic 10
    cover /proc/sys/kernel/panic_on_oops 1
    cover /proc/sys/kernel/keys/root_maxkeys 1000000
    cover /proc/sys/kernel/keys/root_maxbytes 25000000
}

# Does what kube-proxy would for the `kubernetes` Service.
connect_api_service() {
    local to_api="ip daddr ${API_SERVICE:?} tcp dport 443 dnat to ${API_ADDRESS:?}:6443"
    nft -f - <<END
table ip lab {
    chain from_pods { type nat hook prerouting priority -100; $to_api; }
    chain from_node { type nat hook output priority -100; $to_api; }
}
END
}

# Does what a network plugin would.
connect_pods() {
    echo 1 >/proc/sys/net/ipv4/ip_forward
    nft -f - <<END
table ip lab {
    chain leaving {
        type nat hook postrouting priority 100
        ip saddr ${NODE_PODS:?} ip daddr != ${POD_NETWORK:?} masquerade
    }
}
END
    mkdir /run/cni-config
    cat >/run/cni-config/lab.conflist <<END
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
 "dataDir": "/run/cni-addresses", "subnet": "$NODE_PODS", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
}

mount_sys
mount_disk
take_identity
cover_sysctls
mount --make-rshared /
connect_pods
if [[ ${COMPACT:?} == true ]]; then
    # shellcheck source=tests/machines/compact/node-services.sh
    . /run/machines/compact/node-services.sh
    start_control_plane
else
    connect_api_service
fi

daemon containerd --config /run/machines/containerd.toml
await ctr version
for image in /run/lab/images/*.tar; do
    ctr --namespace k8s.io images import "$image"
done

cp /run/machines/kubelet.yaml /run/kubelet.yaml
if [[ -n ${LEASE_SECONDS-} ]]; then
    echo "nodeLeaseDurationSeconds: $LEASE_SECONDS" >>/run/kubelet.yaml
fi
# A kubelet that starts before the API server backs off for seconds.
await test -e /run/lab/control/ready
# The label would have the Node's name, but holds only 63 characters.
naming=()
if [[ -e node-name ]]; then
    naming=(--hostname-override "$(<node-name)" --node-labels "kubernetes.io/hostname=$HOSTNAME")
fi
daemon kubelet --config /run/kubelet.yaml --config-dir /run/lab/kubelet.conf.d \
    --node-ip "${NODE_ADDRESS:?}" "${naming[@]}" --kubeconfig "/run/lab/credentials/$HOSTNAME.kubeconfig"
await curl --fail --max-time 2 http://127.0.0.1:10248/healthz
ready
