#!/bin/bash
# Gives a node the volumes and the pod interfaces of a busy one. Usage: crowd.sh FOLDER VOLUMES LINKS
#
# Each volume is an ext4 of its own on a loop device, staged and published for a pod of its own. They
# are laid out in FOLDER as the kubelet would, because in its own folder the kubelet removes them.
set -euo pipefail
root=$1 volumes=$2 links=$3
driver=disk.csi.example.com

mkdir -p "$root"/{disks,pods,plugins/kubernetes.io}
mkfs.ext4 -q -O ^has_journal -E lazy_itable_init=0 "$root/blank" 1M

for ((number = 1; number <= volumes; number++)); do
    printf -v id '%08d-0000-4000-8000-000000000000' "$number"
    printf -v staged '%s/plugins/kubernetes.io/csi/%s/%064d' "$root" $driver "$number"
    published=$root/pods/$id/volumes/kubernetes.io~csi/pvc-$id
    data="{\"driverName\":\"$driver\",\"specVolID\":\"pvc-$id\",\"volumeHandle\":\"0001-0009-storage-$id\"}"
    mkdir -p "$staged/globalmount" "$published/mount"
    echo "$data" >"$staged/vol_data.json"
    echo "$data" >"$published/vol_data.json"
    cp "$root/blank" "$root/disks/$number"
    mount -o loop "$root/disks/$number" "$staged/globalmount"
    mount --bind "$staged/globalmount" "$published/mount"
done

ip netns add crowd
# IPv6 on thousands of links that come up at once keeps the kernel busy for many minutes.
no_ipv6='echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'
sh -c "$no_ipv6"
nsenter --net=/run/netns/crowd sh -c "$no_ipv6"
for ((number = 1; number <= links; number++)); do
    echo "link add pod$number up type veth peer name eth$number netns crowd"
done | ip -batch -
for ((number = 1; number <= links; number++)); do
    echo "link set eth$number up"
done | ip -netns crowd -batch -
