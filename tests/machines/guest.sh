#!/bin/bash
# Runs QEMU with Debian's kernel, on an initramfs that holds the agent and the scripts in guest/.
set -euo pipefail
# shellcheck source=tests/machines/boot.sh
. /run/machines/boot.sh

files=${GUEST_FILES:?} root=/run/root
busybox=$files/bin/busybox
release=$(basename "$files"/lib/modules/*)
# Ceph's client asks for its ciphers by name, so they are no module's dependencies.
modules=(virtio_pci virtio_console virtio_net e1000 crc32c_generic cbc ecb rbd ceph ext4
    8021q bonding bridge)

mkdir -p $root/{bin,dev,modules,proc,run,sys,tmp,usr/bin,var/lib/kubelet}
cp "$busybox" $root/bin/
ln -s busybox $root/bin/sh
cp "${AGENT:?}" $root/bin/picket-agent
cp -r /run/machines/guest $root/lab
ln -s lab/init.sh $root/init
# The daemon does not start unless its kubeconfig names a CA.
openssl req -x509 -nodes -newkey ed25519 -subj /CN=nobody -keyout /dev/null -out $root/lab/ca.crt

# busybox's ip knows no bonds, and its setpriv no bounding set.
for program in ip setpriv; do
    path=$(command -v $program)
    cp "$path" $root/usr/bin/
    ldd "$path" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory=$root
done

# The emulated processor lacks what crc32c-intel needs.
modprobe --dirname "$files" --set-version "$release" --config /dev/null --show-depends \
    --all "${modules[@]}" | awk '$1 == "insmod" && !/crc32c-intel/ && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" $root/modules/
        basename "$module"
    done >$root/modules/order
(cd $root && find . | "$busybox" cpio -o -H newc) >/run/initramfs

# Two cables, each with both ends in the guest. An e1000 has a speed, which LACP needs, and counts
# the frames that are too long for it.
cables=()
for n in 1 2; do
    cables+=(
        -netdev "hubport,id=near$n,hubid=$n"
        -device "e1000,id=eno$n,netdev=near$n,mac=02:00:00:00:01:0$n,romfile="
        -netdev "hubport,id=far$n,hubid=$n"
        -device "virtio-net-pci,netdev=far$n,mac=02:00:00:00:02:0$n,speed=1000,duplex=full,romfile="
    )
done

# Emulation works where there is no KVM, and the same everywhere.
PATH=$files/usr/bin:$PATH
daemon qemu-system-x86_64 -accel tcg -m 512 -nodefaults -no-user-config -no-reboot -display none \
    -L "$files/usr/share/seabios" -L "$files/usr/share/qemu" \
    -kernel "$files/boot/vmlinuz-$release" -initrd /run/initramfs \
    -append 'console=ttyS0 panic=-1 loglevel=5 mitigations=off cryptomgr.notests no_timer_check' \
    -serial file:console.log -qmp unix:/run/qmp,server=on,wait=off \
    -chardev socket,id=shell,path=/run/shell,server=on,wait=off \
    -device virtio-serial-pci -device virtserialport,chardev=shell,nr=1 \
    -netdev "tap,id=storage,ifname=${TAP:?},script=no,downscript=no" \
    -device virtio-net-pci,netdev=storage,mac=02:00:00:00:00:01,romfile= \
    "${cables[@]}"
# The console's file is made last, once the tap and both sockets are there.
await test -s console.log
ready
