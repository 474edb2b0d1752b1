#!/bin/bash
# What a kubelet runs as `losetup`, to hold a raw block volume. Its loop devices would outlive a
# power cut in the shared kernel, so each lasts only as long as a process of the node has it open.
set -euo pipefail
PATH=${PATH#/run/bin:}

case $1 in
-f)
    device=$(losetup --show -f "$2")
    exec 3<"$device"
    # A device that is open is only marked to go when it is closed.
    losetup -d "$device"
    sleep infinity >/dev/null 2>&1 &
    echo $! >"/run/holder-of-${device##*/}"
    ;;
-d)
    holder=/run/holder-of-${2##*/}
    kill "$(<"$holder")"
    rm "$holder"
    ;;
*)
    exec losetup "$@"
    ;;
esac
