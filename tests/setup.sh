#!/bin/bash
# Installs what the build, the lab and the tests need and do not have. Starts and enables no service.
# With --lab-only, it leaves out what only the tests need.
set -euo pipefail
cd "$(dirname "$0")/.."

for_tests=true
if [[ ${1-} == --lab-only ]]; then
    for_tests=false
fi
conda_prefix=$PWD/target/lab-tools
guest_files=$PWD/target/lab-guest
current_ceph=$PWD/target/lab-ceph
PATH=$PATH:/usr/sbin:/sbin:$conda_prefix/bin

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Prints the packages from one source that hold a program which is missing.
missing_from() {
    {
        cat tests/tools.txt
        echo gcc debian gcc
        echo /usr/include/stdlib.h debian libc6-dev
        if $for_tests; then
            cat tests/test-tools.txt
        fi
    } | while read -r program source package; do
        if [[ $source == "$1" && ! -f $program ]] && ! command -v "$program" >/dev/null; then
            echo "$package"
        fi
    done | sort -u
}

# The links by which units are enabled.
enabled_units() {
    find /etc/systemd/system -type l ! -lname /dev/null 2>/dev/null | sort
}

# Debian starts a package's services unless policy-rc.d objects, so ours is there for the while.
install_from_debian() (
    policy=/usr/sbin/policy-rc.d
    enabled_before=$(enabled_units)
    # shellcheck disable=SC2317 # The trap calls it.
    restore() {
        rm -f "$policy"
        if [[ -e "$policy.picket" || -L "$policy.picket" ]]; then
            mv "$policy.picket" "$policy"
        fi
        comm -13 <(echo "$enabled_before") <(enabled_units) | xargs --no-run-if-empty rm --
        if [[ -d /run/systemd/system ]]; then
            systemctl daemon-reload
        fi
    }
    if [[ -e "$policy" || -L "$policy" ]]; then
        mv "$policy" "$policy.picket"
    fi
    trap restore EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"

    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    apt-get update -qq
    apt-get install -qq --no-install-recommends --no-upgrade --no-remove "$@" >/dev/null
)

dependencies_of() {
    apt-cache depends "$1" | sed -n 's/^ *Depends: //p'
}

# Installed, the kernel would be the host's next one, busybox-static would displace busybox, and
# QEMU would displace a qemu-utils from backports.
unpack_for_guest() (
    apt-get update -qq
    kernel=$(dependencies_of linux-image-amd64)
    [[ $kernel ]] || fail "The lab's guest needs Debian's linux-image-amd64, which apt does not know."
    mapfile -t libraries < <(dependencies_of qemu-system-x86 | grep ^lib)
    install_from_debian "${libraries[@]}"

    scratch=$guest_files.partial
    rm -rf "$scratch"
    mkdir -p "$scratch"
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    apt-get download -qq -o APT::Sandbox::User=root \
        "$kernel" busybox-static qemu-system-{x86,common,data} seabios
    for package in *.deb; do
        dpkg-deb --extract "$package" root
    done
    depmod --basedir root "${kernel#linux-image-}"
    mv root "$guest_files"
)

# Debian's newest Ceph, with the libraries that it needs. apt keeps its state for that in a folder of
# ours, so the machine's own packages and lists stay as they are.
unpack_current_ceph() (
    scratch=$current_ceph.partial
    rm -rf "$scratch"
    mkdir -p "$scratch"/{state/lists/partial,cache/archives/partial,root}
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    apt-get update -qq
    # shellcheck disable=SC2016 # apt fills it in.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    [[ $mirror ]] || fail "The tests of a current Ceph need Debian's packages, and apt has no mirror of them."
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sources.list
    touch state/status
    apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::sourceparts=- -o "Dir::Cache=$scratch/cache"
        -o "Dir::Etc::sourcelist=$scratch/sources.list" -o "Dir::State=$scratch/state"
        -o "Dir::State::status=$scratch/state/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends >/dev/null \
        ceph-{mon,mgr,osd,mds,common,fuse} rbd-fuse bash dash coreutils grep sed mount e2fsprogs iproute2
    for package in cache/archives/*.deb; do
        dpkg-deb --extract "$package" root
    done
    rm -rf "$current_ceph"
    mv root "$current_ceph"
)

command -v cargo >/dev/null ||
    fail "cargo is not on the PATH. Install Rust 1.95 or later, with rustup for instance." \
        "sudo resets the PATH; this keeps it: sudo -E env \"PATH=\$PATH\" make ..."
[[ $EUID == 0 ]] ||
    fail "The lab needs root, to install packages and to make namespaces, mounts and cgroups." \
        "Try: sudo -E env \"PATH=\$PATH\" make ..."

mapfile -t debian < <(missing_from debian)
mapfile -t conda < <(missing_from conda)

if ((${#conda[@]})) && ! command -v micromamba >/dev/null; then
    fail "The lab needs kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy, kubelet," \
        "kubectl and helm. Put them on the PATH, from the releases of Kubernetes 1.34 and of Helm, or" \
        "install micromamba, and this will take them from conda-forge: ${conda[*]}"
fi

if ((${#debian[@]})); then
    command -v apt-get >/dev/null || fail "Install what Debian calls: ${debian[*]}"
    echo "Installing with apt, as root, with no service started or enabled: ${debian[*]}"
    install_from_debian "${debian[@]}"
fi

if $for_tests && [[ ! -d $guest_files ]]; then
    command -v apt-get >/dev/null || fail "The lab's guest is made of Debian's packages, and needs apt."
    echo "Unpacking Debian's kernel, busybox and QEMU into target/lab-guest; installing QEMU's libraries"
    unpack_for_guest
fi

if $for_tests && [[ ! -f $current_ceph/usr/bin/ceph-mgr ]]; then
    echo "Unpacking the Ceph of Debian's sid into target/lab-ceph"
    unpack_current_ceph
fi

if ((${#conda[@]})); then
    echo "Installing from conda-forge into target/lab-tools: ${conda[*]}"
    verb=create
    if [[ -d $conda_prefix/conda-meta ]]; then
        verb=install
    fi
    micromamba $verb --yes --quiet --prefix "$conda_prefix" \
        --override-channels --channel conda-forge "${conda[@]}"
fi
