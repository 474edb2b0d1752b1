#!/bin/bash
# One of Ceph's daemons in a pod, with Rook's flags. Usage: ceph-pod.sh KIND ID [SERVICE_ADDRESS]
set -euo pipefail
kind=$1 id=$2
shared=/run/lab/ceph
data=/var/lib/rook/$kind-$id
export CEPH_CONF=$shared/ceph.conf

# The toolbox says when it has done its part.
after() {
    until [[ -e $shared/$1 ]]; do
        sleep 0.1
    done
}

after configured
flags=(--public-addr "${POD_IP:?}")
case $kind in
mon)
    flags=(--public-addr "$3" --public-bind-addr "$POD_IP")
    [[ -e $data ]] || ceph-mon --mkfs --id "$id" --monmap $shared/monmap --keyring $shared/keyring
    ;;
osd)
    after osds-created
    flags+=(--crush-location "root=default host=${NODE_NAME:?}")
    if [[ ! -e $data/ready ]]; then
        mkdir -p "$data"
        uuid=$(ceph osd dump | sed -n "s/^osd\.$id .* //p")
        ceph-osd --mkfs --id "$id" --osd-uuid "$uuid"
    fi
    ;;
mds)
    after filesystem-created
    ;;
esac
exec "ceph-$kind" --foreground --id "$id" "${flags[@]}"
