#!/bin/bash
# Blocklists a ceph-fuse between a write and its fsync. Runs on a Ceph machine.
# Prints whether the fsync succeeded, and whether Ceph has the write. Usage: fsync.sh [CEPH_FUSE_FLAG]...
set -euo pipefail
export CEPH_CONF=/run/lab/$HOSTNAME/client.conf
scratch=$(mktemp -d -p /run)
cd "$scratch"
mkdir root
# On a busy machine the cache must not be flushed for its age.
ceph-fuse root --admin-socket "$scratch/socket" --client_oc_max_dirty_age=600 "$@" >&2
trap 'umount -l "$scratch/root"' EXIT
file=root/${scratch##*/}

printf old | dd status=none conv=fsync of="$file"
object=$(printf '%x.00000000' "$(stat -c %i "$file")")
status() { ceph --admin-daemon "$scratch/socket" status; }
address=$(status | sed -n 's/.*"addr_str": "\(.*\)".*/\1/p')

exec 3<>"$file"
printf new >&3
ceph osd blocklist add "$address" >&2
until status | grep '"blocklisted": true' >&2; do sleep 0.1; done
dd status=none count=0 conv=fsync >&3 && synced=acknowledged || synced=failed
echo "$synced $(rados --pool myfs-data get "$object" -)"
