#!/bin/bash
# The first process of each of the lab's machines. Usage: init.sh ROLE NAME LAB_FOLDER
#
# It starts in new namespaces, so nothing that it mounts is seen outside, and whatever it starts
# ends with it.
set -euo pipefail
role=$1 name=$2 lab=$3

# Until it is replaced below, /proc is the host's and gives the id by which the lab knows us.
read -r host_pid _ </proc/self/stat
echo "$host_pid" >"$lab/$name/host-pid"
# The lab sends a line once it has plugged in our links.
read -r _

mount -t proc proc /proc
echo "$name" >/proc/sys/kernel/hostname

# Fixed, short paths keep the settings static and socket names within their limit.
mount -t tmpfs -o mode=755 run /run
mkdir /run/lab /run/machines
mount --bind "$lab" /run/lab
mount --bind -o ro "$(dirname "$0")" /run/machines
cd "/run/lab/$name"
export HOME=$PWD TMPDIR=/run

exec "/run/machines/$role.sh"
