#!/bin/bash
# Creates a writer's volume, or reads its ledger with no help from any node. Runs on a Ceph machine.
# Usage: volume.sh create|adopt|read rbd|raw|cephfs NAME
set -euo pipefail
verb=$1 kind=$2 name=$3
writer=/run/lab/writers/$name
export CEPH_CONF=/run/lab/$HOSTNAME/client.conf

scratch=$(mktemp -d -p /run)
cd "$scratch"
trap 'rm -rf --one-file-system "$scratch"' EXIT

case $verb-$kind in
create-rbd)
    mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 -d "$writer/blank" image 16M
    # With exclusive-lock, Ceph would itself hide a fence that is missing.
    rbd import --no-progress --image-feature layering image "$name"
    ;;
create-raw)
    rbd import --no-progress --image-feature layering "$writer/blank/ledger" "$name"
    ;;
adopt-rbd | adopt-raw)
    # The records that ceph-csi keeps of an image that it has made. Prints the handle that leads to them.
    uuid=$(</proc/sys/kernel/random/uuid)
    pool=$(ceph-conf --name client.admin --lookup rbd_default_pool)
    for key in csi.imagename csi.volname; do
        rados --pool "$pool" setomapval "csi.volume.$uuid" "$key" "$name"
    done
    printf '0001-0009-rook-ceph-%016x-%s' "$(ceph osd lspools | sed -n "s/ $pool\$//p")" "$uuid"
    ;;
create-cephfs)
    mkdir root
    ceph-fuse root
    trap 'umount root && rm -r "$scratch"' EXIT
    mkdir -p "root/volumes/$name"
    dd status=none bs=4M conv=fsync if="$writer/blank/ledger" of="root/volumes/$name/ledger"
    printf '%x.00000000' "$(stat -c %i "root/volumes/$name/ledger")" >"$writer/object"
    ;;
read-rbd)
    # The ledger's blocks never move, so there is no journal to replay first.
    rbd export --no-progress "$name" image
    debugfs -c -R 'dump ledger ledger' image >&2
    cat ledger
    ;;
read-raw)
    rbd export --no-progress "$name" -
    ;;
read-cephfs)
    # A mount would wait for a dead client's capabilities, and could be served from its cache.
    rados --pool myfs-data get "$(<"$writer/object")" -
    ;;
*)
    echo "cannot $verb $kind" >&2
    exit 2
    ;;
esac
