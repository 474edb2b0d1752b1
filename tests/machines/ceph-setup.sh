# shellcheck shell=bash
# What any of the lab's Ceph clusters is made of: Rook's users and pools, and the files of settings.

if [[ ${CEPH_USR:-/usr} != /usr ]]; then
    mount --bind -o ro "$CEPH_USR" /usr
    hash -r
fi

rbd_pool=${RBD_POOL:-replicapool}
fsid=$(</proc/sys/kernel/random/uuid)

# Usage: user NAME SERVICE CAPS [SERVICE CAPS]...
user() {
    local name=$1
    shift
    ceph-authtool --gen-print-key | tr -d '\n' >"$name.key"
    printf '[%s]\nkey = %s\n' "$name" "$(<"$name.key")"
    printf 'caps %s = "%s"\n' "$@"
}

# Takes the daemons other than monitors, such as `osd.0`.
write_keyring() {
    {
        user mon. mon 'allow *'
        user client.admin mon 'allow *' osd 'allow *' mds 'allow *' mgr 'allow *'
        for name; do
            user "$name" mon "allow profile ${name%%.*}" mgr 'allow *' osd 'allow *' mds 'allow *'
        done
        # As with Rook, only the provisioners may lift a fence.
        user client.csi-rbd-provisioner mon "profile rbd, allow command 'osd blocklist'" osd 'profile rbd'
        user client.csi-rbd-node mon 'profile rbd' osd 'profile rbd'
        user client.csi-cephfs-provisioner mon "allow r, allow command 'osd blocklist'" mds 'allow *'
        user client.csi-cephfs-node mon 'allow r' osd 'allow rw tag cephfs *=*' mds 'allow rw'
    } >keyring
}

# Usage: write_settings FILE_OF_DEFAULTS MONITORS [GLOBAL_SETTING]...
write_settings() {
    cat >client.conf <<END
[global]
mon host = $2
[client]
key = $(<client.admin.key)
keyring =
log file =
admin socket =
rbd default pool = $rbd_pool
END
    {
        sed "s|/run/lab/ceph/|$PWD/|" "$1"
        printf '%s\n' '[global]' "fsid = $fsid" "${@:3}"
        # Debian's default is a relative path, which holds only for an OSD that is started in `/`.
        printf 'osd class dir = %s\n' /usr/lib/*/rados-classes
        cat client.conf
    } >ceph.conf
    export CEPH_CONF=$PWD/ceph.conf
}

create_pools() {
    for pool in "$rbd_pool" myfs-metadata myfs-data; do
        ceph osd pool create "$pool"
    done
    ceph fs new myfs myfs-metadata myfs-data
    # With its cache, a ceph-fuse that is being fenced can report fsync as done for a write that it drops.
    ceph config set client client_oc false
}

wait_for_pools() {
    rbd pool init "$rbd_pool"
    await mds_is up:active
}

mds_is() { ceph mds stat | grep -q "$1"; }
