#!/bin/sh
# The guest's first process. It runs each script that the lab sends, with the functions of the
# other files here.
# shellcheck shell=dash
set -eu

/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs udev /dev
mount -t debugfs debugfs /sys/kernel/debug
mount -t tmpfs kubelet /var/lib/kubelet
mkdir /var/lib/kubelet/pods
mount --make-rshared /

while read -r module; do
    case $module in
    bonding.ko) insmod "/modules/$module" max_bonds=0 ;;
    *) insmod "/modules/$module" ;;
    esac
done </modules/order

# This shell prefers its own applets to the PATH.
ip() { /usr/bin/ip "$@"; }

for link in /sys/class/net/eth*; do
    case $(cat "$link/address") in
    *:00:01) name=storage ;;
    *:01:01) name=eno1 ;;
    *:01:02) name=eno2 ;;
    *:02:01) name=port1 ;;
    *:02:02) name=port2 ;;
    esac
    ip link set "${link##*/}" name "$name"
done
ip link set lo up

# shellcheck source=tests/machines/guest/agent.sh
. /lab/agent.sh
# shellcheck source=tests/machines/guest/rack.sh
. /lab/rack.sh
# shellcheck source=tests/machines/guest/volumes.sh
. /lab/volumes.sh

until [ -e /dev/vport0p1 ]; do
    sleep 0.1
done
exec 3<>/dev/vport0p1

# A request is a script and a NUL. A reply is a line with the exit status and two lengths, then the
# output and the errors. The first reply is unasked, and waits until the lab listens.
touch /run/settings
echo 0 0 0 >&3
set +e
# shellcheck disable=SC3045 # busybox has read -d.
while IFS= read -r -d '' script <&3; do
    (
        set -e
        eval "$(cat /run/settings)"
        eval "$script"
    ) </dev/null >/run/output 2>/run/errors 3>&-
    status=$?
    # Copies, as what the script left in the background may still write.
    cp /run/output /run/errors /tmp/
    rm /run/output /run/errors
    echo "$status $(stat -c %s /tmp/output) $(stat -c %s /tmp/errors)" >&3
    cat /tmp/output /tmp/errors >&3
done
