#!/bin/bash
# Starts the monitor of a second, empty cluster, on the IPv6 address $1.
set -euo pipefail
mkdir /run/ipv6
cd /run/ipv6

addresses="[v2:[$1]:3300,v1:[$1]:6789]"
fsid=$(</proc/sys/kernel/random/uuid)
cat >ceph.conf <<END
[global]
fsid = $fsid
mon host = $addresses
ms bind ipv4 = false
ms bind ipv6 = true
mon data = /run/ipv6/data
run dir = /run/ipv6
log file = /run/lab/ceph/ipv6-monitor.log
mon cluster log to file = false
END
export CEPH_CONF=$PWD/ceph.conf

ceph-authtool --create-keyring keyring --gen-key --name mon.
monmaptool --create --fsid "$fsid" --addv a "$addresses" monmap
ceph-mon --mkfs --id a --monmap monmap --keyring keyring
# It returns once the monitor listens.
ceph-mon --id a
