# shellcheck shell=dash
# The ways in which the agent is run in the guest.

# Becomes a command that runs as in the default pod: root, with no capability and no block device.
unprivileged() {
    local cgroups=/run/devices
    if [ ! -d $cgroups ]; then
        mkdir $cgroups
        mount -t cgroup -o devices devices $cgroups
        mkdir $cgroups/agent
        echo 'b *:* rwm' >$cgroups/agent/devices.deny
    fi
    echo 0 >$cgroups/agent/cgroup.procs
    exec /usr/bin/setpriv --bounding-set=-all --inh-caps=-all --no-new-privs "$@"
}

# Becomes a command that has every privilege, on a node that has not mounted debugfs.
without_debugfs() {
    exec unshare -m --propagation slave sh -c 'umount /sys/kernel/debug && exec "$@"' - "$@"
}

# Usage: start_daemon unprivileged|without_debugfs PORT [OPTION]...
# Its API server is a closed port.
start_daemon() {
    local way=$1 port=$2
    shift 2
    cat >/run/kubeconfig <<END
current-context: lab
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:1", certificate-authority: /lab/ca.crt}}]
contexts: [{name: lab, context: {cluster: lab}}]
END
    export KUBECONFIG=/run/kubeconfig
    $way picket-agent --node-name guest --port "$port" "$@" >/dev/console 2>&1 &
}
