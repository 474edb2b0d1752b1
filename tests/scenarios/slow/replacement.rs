//! A fenced machine never comes back, and its name or its address goes to another.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use picket_api::Failover;
use picket_api::failover::{FENCED_ADDRESS_TAINT, FENCED_TAINT, Phase};
use picket_lab::{
    Lab, MONITOR_ADDRESS, Storage, condition_is_true, holds_for, scenario, wait_until,
};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

const NEW_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 99);

fn is_fenced(lab: &Lab, addresses: &[Ipv4Addr]) -> Result<bool> {
    let ranges = lab.blocklist()?.ranges;
    ensure!(ranges == addresses.iter().map(|it| format!("{it}/32")).collect(), "{ranges:?}");
    Ok(true)
}

/// Returns the Failover as `kubectl` names it.
fn lose(lab: &Lab, node: &str) -> Result<String> {
    wait_until(&format!("{node} to be Fenceable and Witnessed"), DEADLINE, || {
        let health = lab.get(&format!("nodehealth/{node}"))?;
        Ok(["Fenceable", "Witnessed"].iter().all(|it| condition_is_true(&health, it)))
    })?;
    let earlier = lab.failovers()?.len();
    lab.power_off(node)?;
    wait_until("a new Failover", DEADLINE, || Ok(lab.failovers()?.len() > earlier))?;
    let failover = lab.wait_for_failover(node, Phase::Quarantined, "NodeAway", DEADLINE)?;
    Ok(format!("failover/{}", failover.metadata.name.context("it has no name")?))
}

fn wait_for_phase(lab: &Lab, failover: &str, phase: Phase) -> Result<()> {
    wait_until(&format!("{failover} to be {phase}"), DEADLINE, || {
        let failover: Failover = lab.get_as(failover)?;
        ensure!(failover.phase() == phase, "it waits for {:?}", failover.waiting());
        Ok(true)
    })
}

fn completes_by_ceding(lab: &Lab, failover: &str, address: Ipv4Addr) -> Result<()> {
    wait_for_phase(lab, failover, Phase::Completed)?;
    let timeline = lab.get_as::<Failover>(failover)?.status.unwrap_or_default().timeline;
    let ceded = timeline.iter().find(|entry| entry.reason == "AddressInherited");
    assert!(ceded.is_some_and(|it| it.message.contains(&address.to_string())), "{timeline:?}");
    nothing_is_left(lab)
}

fn nothing_is_left(lab: &Lab) -> Result<()> {
    wait_until("no node to be tainted for its address", DEADLINE, || {
        Ok(!json!(lab.list("nodes")?).to_string().contains(&format!("\"{FENCED_ADDRESS_TAINT}\"")))
    })?;
    expect::nothing_fenced(lab)
}

/// A kubelet that is given its address lists no other, and would undo this. So it is frozen, and
/// the write stands in for that of a kubelet or a cloud provider that lists both.
fn list_in_node(lab: &Lab, node: &str, address: Ipv4Addr) -> Result<()> {
    lab.signal_kubelet(node, "STOP")?;
    let both = [lab.cluster_address(node)?, address]
        .map(|address| json!({"type": "InternalIP", "address": address}));
    lab.patch(&format!("node/{node} --subresource=status"), &json!({"status": {"addresses": both}}))
}

#[test]
fn a_machine_with_the_same_name_and_a_new_address_proves_nothing_for_the_old_one() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let old_address = lab.storage_address("n2")?;
        let writers = lab.start_writers("n2")?;
        let old = lose(lab, "n2")?;
        expect::moved_off("n2", &writers, 1)?;

        lab.replace_machine("n2", NEW_ADDRESS)?;
        lab.wait_for_failover("n2", Phase::Quarantined, "MachineReplaced", DEADLINE)?;
        wait_until("the new machine to be untainted", DEADLINE, || {
            Ok(!lab.has_taint("n2", FENCED_TAINT)?)
        })?;
        let newcomer = [lab.start_writer("newcomer", Storage::Rbd, "n2")?];
        is_fenced(lab, &[old_address])?;

        let new = lose(lab, "n2")?;
        expect::moved_off("n2", &newcomer, 1)?;
        is_fenced(lab, &[old_address, NEW_ADDRESS])?;
        lab.power_on("n2")?;
        wait_for_phase(lab, &new, Phase::Completed)?;
        holds_for("the old fence stands", LONG_ENOUGH, || is_fenced(lab, &[old_address]))?;

        lab.patch(&old, &json!({"spec": {"override": "NodeIsOff"}}))?;
        wait_for_phase(lab, &old, Phase::Completed)?;
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)?;
        expect::clean_audits(&newcomer)
    })
}

#[test]
fn an_inherited_address_is_unfenced_on_an_override_or_once_its_heirs_node_lists_it() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let address = lab.storage_address("n2")?;
        let writers = lab.start_writers("n2")?;
        let failover = lose(lab, "n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        lab.kubectl(&["delete", "node", "n2"])?;
        lab.replace_machine("n2", address)?;
        wait_until("the claim to be named", DEADLINE, || {
            let blockers = lab.latest_failover("n2")?.status.unwrap_or_default().blockers;
            Ok(blockers.iter().any(|it| it.reason == "AddressClaimed"))
        })?;
        holds_for("the fence stands", LONG_ENOUGH, || is_fenced(lab, &[address]))?;
        lab.patch(&failover, &json!({"spec": {"override": "NodeIsOff"}}))?;
        wait_for_phase(lab, &failover, Phase::Completed)?;
        nothing_is_left(lab)?;

        // Now the new holder is another node, which is in use, and whose kubelet lists the address.
        let address = lab.storage_address("n3")?;
        let busy = [lab.start_writer("busy", Storage::CephFs, "n2")?];
        let moving = [lab.start_writer("moving", Storage::Rbd, "n3")?];
        lab.kubectl(&["cordon", "n2"])?;
        let failover = lose(lab, "n3")?;
        expect::moved_off("n3", &moving, 1)?;
        let take = format!(
            "ip address add {address}/32 dev storage && \
             ip route add {MONITOR_ADDRESS} dev storage src {address}"
        );
        lab.on("n2", &["sh", "-c", &take])?;
        list_in_node(lab, "n2", address)?;
        wait_until("n2 to be marked for its address", DEADLINE, || {
            let conditions = lab.health("n2")?.status.unwrap_or_default().conditions;
            let events = lab.list("events -A --field-selector reason=AddressFenced")?;
            ensure!(conditions.iter().any(|it| it.reason == "AddressFenced"), "{conditions:?}");
            Ok(lab.has_taint("n2", FENCED_ADDRESS_TAINT)? && !events.is_empty())
        })?;
        holds_for("the fence stands", LONG_ENOUGH, || is_fenced(lab, &[address]))?;

        lab.signal_kubelet("n2", "CONT")?;
        lab.kubectl(&["delete", "statefulset", "busy"])?;
        wait_until("n2 to have no Ceph client", DEADLINE, || {
            Ok(lab
                .health("n2")?
                .report()
                .and_then(|it| it.clients.as_ref())
                .is_some_and(|it| it.found.is_empty()))
        })?;
        lab.wait_for_failover("n3", Phase::Quarantined, "AddressClaimed", DEADLINE)?;
        list_in_node(lab, "n2", address)?;
        completes_by_ceding(lab, &failover, address)?;
        lab.signal_kubelet("n2", "CONT")?;
        lab.kubectl(&["uncordon", "n2"])?;
        let afterwards = [lab.start_writer("afterwards", Storage::Rbd, "n2")?];
        [&writers[..], &busy, &moving, &afterwards].into_iter().try_for_each(expect::clean_audits)
    })
}
