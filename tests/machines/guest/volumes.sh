# shellcheck shell=dash
# Volumes on the kernel's Ceph clients, laid out as by the kubelet and ceph-csi. Volume NAME is the
# image or folder NAME and the PersistentVolume pv-NAME, and its pod is default/NAME-0.

kubelet=/var/lib/kubelet
csi=$kubelet/plugins/kubernetes.io/csi

# Sets the names of a volume. Usage: describe rbd|cephfs NAME
describe() {
    name=$2 driver=rook-ceph.$1.csi.ceph.com pv=pv-$2 handle=0001-0009-rook-ceph-$2
    uid=$(echo "$name" | md5sum | sed -E 's/(.{8})(.{4})(.{4})(.{4})(.{12}).*/\1-\2-\3-\4-\5/')
    pod=$kubelet/pods/$uid
    staging=$csi/$driver/$(printf %s "$handle" | sha256sum | cut -c -64)
    publishing=$pod/volumes/kubernetes.io~csi/$pv
}

# Usage: write_vol_data FOLDER [MORE_FIELDS]
write_vol_data() {
    mkdir -p "$1"
    echo "{\"driverName\":\"$driver\",\"volumeHandle\":\"$handle\"${2-}}" >"$1/vol_data.json"
}

# Maps an image, and prints its device.
map() {
    echo "${MONITOR:?}:6789 name=csi-rbd-node,secret=${RBD_KEY:?} replicapool $1 -" \
        >/sys/bus/rbd/add_single_major
    device_of "$1"
}

device_of() {
    grep -lx "$1" /sys/bus/rbd/devices/*/name | sed -E 's|.*/([0-9]+)/name|/dev/rbd\1|'
}

unmap() {
    device_of "$1" | sed 's|/dev/rbd||' >/sys/bus/rbd/remove_single_major
}

# Starts a process that has the pod's hosts file and, as /data, its volume, and none of the
# kubelet's other mounts. Usage: start_pod VOLUME touch|mkdir
start_pod() {
    mkdir -p "$pod" "/var/log/pods/default_$name-0_$uid" "/run/pods/$name"
    cd "/run/pods/$name" || return
    touch "$pod/etc-hosts" hosts
    $2 data
    mkfifo started
    # shellcheck disable=SC2016 # The inner shell expands them.
    unshare -m --propagation private sh -ec '
        mount --bind "$1" hosts
        mount --bind "$2" data
        umount -l "$3"
        echo $$ >started
        exec sleep 1d' - "$pod/etc-hosts" "$1" $kubelet &
    timeout 30 cat started >pid
    cd /
}

publish() {
    write_vol_data "$staging"
    write_vol_data "$publishing" ",\"specVolID\":\"$pv\",\"volumeLifecycleMode\":\"Persistent\""
    mkdir "$publishing/mount"
    mount --bind "$1" "$publishing/mount"
    start_pod "$publishing/mount" mkdir
}

# Usage: attach_ext4 NAME
attach_ext4() {
    describe rbd "$1"
    mkdir -p "$staging/globalmount/$handle"
    # Otherwise ext4 does I/O of its own, at a random moment in its first seconds.
    mount -t ext4 -o noinit_itable,no_prefetch_block_bitmaps "$(map "$1")" \
        "$staging/globalmount/$handle"
    publish "$staging/globalmount/$handle"
}

# Usage: attach_block NAME
attach_block() {
    describe rbd "$1"
    local devices=$csi/volumeDevices source
    source=$(map "$1")
    write_vol_data "$devices/$pv/data" ",\"specVolID\":\"$pv\""
    for target in "staging/$pv/$handle" "publish/$pv/$uid" "$pv/dev/$uid"; do
        mkdir -p "$(dirname "$devices/$target")"
        touch "$devices/$target"
        mount --bind "$source" "$devices/$target"
        source=$devices/$target
    done
    mkdir -p "$pod/volumeDevices/kubernetes.io~csi"
    ln -s "$devices/publish/$pv/$uid" "$pod/volumeDevices/kubernetes.io~csi/$pv"
    start_pod "$source" touch
}

# Usage: mount_cephfs old|new FOLDER TARGET. These are the two syntaxes of the device.
mount_cephfs() {
    local secret="secret=${CEPHFS_KEY:?}"
    case $1 in
    old) mount -t ceph -o "name=csi-cephfs-node,$secret" "${MONITOR:?}:6789:$2" "$3" ;;
    new)
        mount -t ceph -o "$secret,mon_addr=$MONITOR:3300,ms_mode=prefer-crc" \
            "csi-cephfs-node@${FSID:?}.myfs=$2" "$3"
        ;;
    esac
}

# Usage: attach_cephfs NAME old|new
attach_cephfs() {
    describe cephfs "$1"
    mkdir -p "$staging/globalmount"
    mount_cephfs "$2" / "$staging/globalmount"
    mkdir -p "$staging/globalmount/volumes/$1"
    umount "$staging/globalmount"
    mount_cephfs "$2" "/volumes/$1" "$staging/globalmount"
    publish "$staging/globalmount"
}

# Prints the path by which a pod's volume is reached from outside the pod.
data_of() {
    echo "/proc/$(cat "/run/pods/$1/pid")/root/run/pods/$1/data"
}

# Unmounts the kubelet's mounts of a volume. Usage: unmount NAME [OPTION]
unmount() {
    for kind in rbd cephfs; do
        describe $kind "$1"
        awk '{ print $5 }' /proc/self/mountinfo | tac | while read -r target; do
            case $target in
            "$staging"/* | */"$pv"/*) umount ${2+"$2"} "$target" ;;
            esac
        done
    done
}

stop_pod() {
    local pid
    pid=$(cat "/run/pods/$1/pid")
    kill "$pid"
    while [ -e "/proc/$pid/root" ]; do
        sleep 0.1
    done
    rm -r "/run/pods/$1"
}

# Removes the folders of a volume that is no longer mounted.
forget() {
    for kind in rbd cephfs; do
        describe $kind "$1"
        rm -rf "$staging"
    done
    rm -rf "$pod" "$csi/volumeDevices/$pv" "$csi"/volumeDevices/*/"$pv"
}
