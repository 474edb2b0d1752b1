//! Real VLANs, bonds and NICs on the way to the lab's monitor.

use std::net::IpAddr;

use anyhow::Result;
use picket_lab::{GUEST_ADDRESS, Guest, MONITOR_ADDRESS, guest_scenario};

use super::agent::{Check, Daemon, Rights};

/// The guest's address as a node. It is on no VLAN.
const NODE_ADDRESS: &str = "10.77.0.100";

#[test]
fn faults_of_vlans_bonds_and_nics_are_named_and_clear() -> Result<()> {
    guest_scenario(|_, guest| {
        guest.run(&format!(
            "build_rack
             trunk port1 250
             trunk port1 251
             ip address add {NODE_ADDRESS}/24 dev eno1
             ip link set eno1 up"
        ))?;
        let daemon =
            Daemon::start(guest, Rights::Unprivileged, &format!("--node-address {NODE_ADDRESS}"))?;
        daemon.shows("picket_agent_link_up", ("link", "eno1"), 1)?;
        daemon.finds(&[])?;

        guest.run("send_giants 10")?;
        daemon.finds(&[("LinkErrors", "eno1")])?;
        daemon.shows("picket_agent_link_errors_total", ("link", "eno1"), 10)?;
        // The errors take half a minute to age.
        vlans(guest)?;
        daemon.finds(&[])?;

        bonds(guest)
    })
}

fn check<'a>(guest: &'a Guest, more: &str) -> Check<'a> {
    let options = format!("--monitor {MONITOR_ADDRESS}:3300 --cidr 10.77.1.0/24 --vlan 250 {more}");
    Check::new(guest, Rights::Unprivileged, &options)
}

fn vlans(guest: &Guest) -> Result<()> {
    let check = check(guest, "--mtu 1500");
    let monitor = format!("{MONITOR_ADDRESS}:3300");
    let missing = ("VlanMissing", "ceph");
    let verdict =
        check.finds(&[missing, ("NoRoute", &monitor), ("AllMonitorsUnreachable", "ceph")])?;
    verdict.says(missing, "VLAN 250 is missing")?;
    verdict.says(missing, "physical links are: eno1, eno2.")?;

    // Ceph answers on this VLAN too, so nothing else is amiss.
    guest.run(&format!("add_vlan eno1 251; ip address add {GUEST_ADDRESS}/24 dev eno1.251"))?;
    check.finds(&[missing])?.says(missing, "physical links are: eno1, eno2.")?;

    guest.run("add_vlan eno1 250")?;
    let wrong = ("WrongVlan", "ceph");
    check.finds(&[wrong])?.says(wrong, "over eno1.251, eno1, and not over VLAN 250")?;

    guest.run(&format!(
        "ip link delete eno1.251
         rack link delete port1.251
         ip address add {GUEST_ADDRESS}/24 dev eno1.250"
    ))?;
    let verdict = check.finds(&[])?;
    assert_eq!(verdict.checks.counts.links, 2, "the VLAN and its parent");
    assert_eq!(verdict.addresses, [IpAddr::from(GUEST_ADDRESS)]);
    Ok(())
}

fn bonds(guest: &Guest) -> Result<()> {
    let check = check(guest, "--bond-members 2");
    check.finds(&[("BondMissing", "ceph")])?;

    // With no partner the bond picks one member to send on, so Ceph answers on both.
    guest.run(&format!(
        "ip link delete eno1.250
         trunk port2 250
         rack link set port1.250 type bridge_slave isolated on
         rack link set port2.250 type bridge_slave isolated on
         aggregate ip bond0 eno1 eno2
         add_vlan bond0 250
         ip address add {GUEST_ADDRESS}/24 dev bond0.250"
    ))?;
    let silent = ("LacpNotNegotiated", "bond0");
    check.finds(&[silent])?.says(silent, "on eno1, eno2;")?;

    guest.run(
        "rack link delete port1.250
         rack link delete port2.250
         aggregate rack lag port1 port2
         trunk lag 250",
    )?;
    let verdict = check.finds(&[])?;
    assert_eq!(verdict.checks.counts.links, 4, "the VLAN, the bond and its members");
    let permanent = ["02:00:00:00:01:01", "02:00:00:00:01:02"];
    assert_eq!(verdict.hardware_addresses, permanent, "though the bond gave both members one");

    let degraded = ("BondDegraded", "bond0");
    guest.set_carrier("eno2", false)?;
    // The switch's end of the cable has to be told.
    guest.run("rack link set port2 down")?;
    check.finds(&[degraded])?.says(degraded, "1 of 2 members working (down: eno2)")?;
    guest.set_carrier("eno2", true)?;
    guest.run("rack link set port2 up")?;
    check.finds(&[])?;

    // One switch port is left out of the group.
    guest.run("rack link set port2 nomaster; rack link set port2 up")?;
    check.finds(&[silent])?.says(silent, "on eno2;")?;

    guest.run("ip link set eno2 nomaster")?;
    check.finds(&[degraded])?.says(degraded, "1 of 2 members working")?;
    guest.run("add_member rack lag port2; add_member ip bond0 eno2")?;
    check.finds(&[]).map(drop)
}
