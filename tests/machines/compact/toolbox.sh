#!/bin/bash
# Stands in for Rook's operator and toolbox: makes the keys, and sets up the Ceph that runs in pods.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh
# shellcheck source=tests/machines/ceph-setup.sh
. /run/machines/ceph-setup.sh

monmaptool --create --fsid "$fsid" monmap
monitors=
for entry in ${MONITORS:?}; do
    addresses="[v2:${entry#*=}:3300,v1:${entry#*=}:6789]"
    monmaptool --addv "${entry%=*}" "$addresses" monmap
    monitors+=${monitors:+,}$addresses
done
write_keyring osd.{0,1,2} mgr.a mds.myfs-{a,b}
write_settings /run/machines/compact/ceph.conf "$monitors"
touch configured

await ceph --connect-timeout 2 quorum_status
ceph config assimilate-conf -i tuning.conf
for id in 0 1 2; do
    ceph osd create "$(</proc/sys/kernel/random/uuid)" $id
done
touch osds-created

create_pools
ceph fs set myfs allow_standby_replay true
touch filesystem-created
wait_for_pools
await mds_is up:standby-replay
ready
