#!/bin/bash
# A Ceph cluster in memory: one monitor, one OSD and one MDS.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh
# shellcheck source=tests/machines/ceph-setup.sh
. /run/machines/ceph-setup.sh

if [[ ${MONITOR_ADDRESS:?} == *:* ]]; then
    host="[$MONITOR_ADDRESS]" prefix=128 ipv4=false ipv6=true
else
    host=$MONITOR_ADDRESS prefix=32 ipv4=true ipv6=false
fi
monitor="[v2:$host:3300,v1:$host:6789]"

write_keyring osd.0 mds.a
write_settings /run/machines/ceph.conf "$monitor" \
    "public network = $MONITOR_ADDRESS/$prefix" "ms bind ipv4 = $ipv4" "ms bind ipv6 = $ipv6"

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

create_pools
daemon ceph-mds -f --id a
wait_for_pools
ready
