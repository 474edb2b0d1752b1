# shellcheck shell=dash
# A switch between the guest's NICs and the lab's storage network. The host's kernel may have
# neither VLANs nor bonds, so the switch is a network namespace of the guest.

# Runs `ip` on the switch.
rack() { ip -n rack "$@"; }

# Leaves the guest with eno1 and eno2, cabled to the switch's port1 and port2.
build_rack() {
    ip netns add rack
    for link in storage port1 port2; do
        ip link set $link netns rack
    done
    rack link add fabric up type bridge
    rack link set storage master fabric up
}

# Usage: trunk PORT VLAN. Carries the storage network on a port, tagged.
trunk() {
    rack link set "$1" up
    rack link add link "$1" name "$1.$2" master fabric up type vlan id "$2"
}

# Usage: add_vlan LINK VLAN. The guest's end of a trunk.
add_vlan() {
    ip link add link "$1" name "$1.$2" up type vlan id "$2"
}

# Usage: aggregate ip|rack BOND MEMBER MEMBER. Makes a bond that speaks LACP, at either end.
aggregate() {
    $1 link add "$2" up type bond mode 802.3ad lacp_rate fast miimon 100
    add_member "$1" "$2" "$3"
    add_member "$1" "$2" "$4"
}

# Usage: add_member ip|rack BOND MEMBER
add_member() {
    $1 link set "$3" down
    $1 link set "$3" master "$2"
}

# Sends eno1 that many frames which are too long for it, as a switch with jumbo frames would.
send_giants() {
    rack link set port1 mtu 9000
    rack address add 192.0.2.1/24 dev port1
    rack neighbour add 192.0.2.2 lladdr "$(cat /sys/class/net/eno1/address)" dev port1
    ip netns exec rack ping -q -c "$1" -i 0.01 -W 1 -s 8000 192.0.2.2 | grep ' 0 packets received'
    rack address flush dev port1
    rack link set port1 mtu 1500
}
