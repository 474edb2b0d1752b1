#!/bin/bash
# A Ceph cluster in memory: one monitor, one OSD and one MDS, with Rook's pools and users.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

if [[ ${CEPH_USR:-/usr} != /usr ]]; then
    mount --bind -o ro "$CEPH_USR" /usr
    hash -r
fi

rbd_pool=${RBD_POOL:-replicapool}
fsid=$(</proc/sys/kernel/random/uuid)
if [[ ${MONITOR_ADDRESS:?} == *:* ]]; then
    host="[$MONITOR_ADDRESS]" prefix=128 ipv4=false ipv6=true
else
    host=$MONITOR_ADDRESS prefix=32 ipv4=true ipv6=false
fi
monitor="[v2:$host:3300,v1:$host:6789]"

# Usage: user NAME SERVICE CAPS [SERVICE CAPS]...
user() {
    local name=$1
    shift
    ceph-authtool --gen-print-key | tr -d '\n' >"$name.key"
    printf '[%s]\nkey = %s\n' "$name" "$(<"$name.key")"
    printf 'caps %s = "%s"\n' "$@"
}
{
    user mon. mon 'allow *'
    user client.admin mon 'allow *' osd 'allow *' mds 'allow *' mgr 'allow *'
    user osd.0 mon 'allow profile osd' osd 'allow *'
    user mds.a mon 'allow profile mds' osd 'allow *' mds 'allow *'
    # As with Rook, only the provisioners may lift a fence.
    user client.csi-rbd-provisioner mon "profile rbd, allow command 'osd blocklist'" osd 'profile rbd'
    user client.csi-rbd-node mon 'profile rbd' osd 'profile rbd'
    user client.csi-cephfs-provisioner mon "allow r, allow command 'osd blocklist'" mds 'allow *'
    user client.csi-cephfs-node mon 'allow r' osd 'allow rw tag cephfs *=*' mds 'allow rw'
} >keyring

cat >client.conf <<END
[global]
mon host = $monitor
[client]
key = $(<client.admin.key)
keyring =
log file =
admin socket =
rbd default pool = $rbd_pool
END
{
    sed "s|/run/lab/ceph/|$PWD/|" /run/machines/ceph.conf
    printf '[global]\nfsid = %s\npublic network = %s\n' "$fsid" "$MONITOR_ADDRESS/$prefix"
    printf 'ms bind ipv4 = %s\nms bind ipv6 = %s\n' $ipv4 $ipv6
    # Debian's default is a relative path, which holds only for an OSD that is started in `/`.
    printf 'osd class dir = %s\n' /usr/lib/*/rados-classes
    cat client.conf
} >ceph.conf
export CEPH_CONF=$PWD/ceph.conf

monmaptool --create --fsid "$fsid" --addv a "$monitor" /run/monmap
ceph-mon --mkfs --id a --monmap /run/monmap --keyring keyring
daemon ceph-mon -f --id a
monitor_listens() { : <>"/dev/tcp/$MONITOR_ADDRESS/3300"; }
await monitor_listens

osd=$(</proc/sys/kernel/random/uuid)
ceph osd create "$osd"
mkdir /run/osd /run/mds
ceph-osd --mkfs --id 0 --osd-uuid "$osd"
daemon ceph-osd -f --id 0

for pool in "$rbd_pool" myfs-metadata myfs-data; do
    ceph osd pool create "$pool"
done
ceph fs new myfs myfs-metadata myfs-data
daemon ceph-mds -f --id a

rbd pool init "$rbd_pool"
mds_is_active() { ceph mds stat | grep -q up:active; }
await mds_is_active
ready
