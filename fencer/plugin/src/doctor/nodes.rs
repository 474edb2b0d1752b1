//! Checks of each node's address, witnesses and identity, and of the room for its pods.

use std::collections::BTreeMap;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::CephBackend;
use picket_api::ceph_backend::BLOCKLIST_READABLE;
use picket_api::failover::Finding;
use picket_api::node_health::BLOCKLISTED;
use picket_fencer::plan::{count, names};

use super::facts::ALL_PODS;
use super::{Facts, Judgement, Remark, or_ok, problem, split_fix, unknown, warning};
use crate::inventory::condition;
use crate::room::{NOT_MODELLED, Room};

/// One remark for each reason, in the words of its first node.
pub fn by_finding<'f>(
    findings: impl Iterator<Item = (&'f String, &'f Finding)>,
    otherwise: &'f str,
    remark: fn(String, &'f str) -> Remark,
) -> Vec<Remark> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (node, finding) in findings {
        groups.entry(&finding.reason).or_default().push((node, finding));
    }
    let remarks = groups.into_iter().map(|(reason, group)| {
        let (first, finding) = group[0];
        let (what, fix) = split_fix(&finding.message, otherwise);
        let nodes = names(group.iter().map(|(node, _)| node));
        let is_alike = group.iter().all(|(_, other)| *other == finding);
        let example = if is_alike { String::new() } else { format!("on {first}, ") };
        remark(format!("{nodes} ({reason}): {example}{what}"), fix)
    });
    remarks.collect()
}

pub fn fenceable(facts: &Facts) -> Judgement {
    let nodes = facts.governed()?;
    let findings = nodes.iter().filter_map(|it| Some((&it.node, it.unfenceable.as_ref()?)));
    let all_well =
        format!("{} with a known address that no other uses", count(nodes.len(), "node"));
    or_ok(by_finding(findings, "see `kubectl get picket`", problem), all_well)
}

pub fn blocklisted(facts: &Facts) -> Judgement {
    facts.need("nodehealths")?;
    let is_read = |backend: &CephBackend| {
        let conditions = backend.status.as_ref().map_or(&[][..], |status| &status.conditions);
        condition(conditions, BLOCKLIST_READABLE).is_some_and(|it| it.status == "True")
    };
    facts.backends()?.find(|it| is_read(it)).ok_or("the fencer reads no blocklist")?;
    let remarks = facts.inventory.snapshot.healths.iter().filter_map(|(node, health)| {
        let found = condition(&health.status.as_ref()?.conditions, BLOCKLISTED)?;
        let (what, fix) = split_fix(&found.message, "see the runbook");
        Some(problem(format!("{node}: {what}"), fix))
    });
    or_ok(remarks, "no node is in a blocklist that the fencer reads, except by a Failover")
}

pub fn witnesses(facts: &Facts) -> Judgement {
    let nodes = facts.governed()?;
    let findings = nodes.iter().filter_map(|it| Some((&it.node, it.unwitnessed.as_ref()?)));
    let all_well = format!("{} with enough working witnesses", count(nodes.len(), "node"));
    or_ok(by_finding(findings, "run the agent on other nodes too", warning), all_well)
}

pub fn pod_cidr(facts: &Facts) -> Judgement {
    const FIX: &str = "let the nodes reach the monitors from their own addresses; with Rook, put Ceph on the host's network";
    let inventory = &facts.inventory;
    let mut ranges = Vec::new();
    for node in &inventory.nodes {
        let cidrs = node.spec.iter().flat_map(|spec| &spec.pod_cidrs).flatten();
        ranges.extend(cidrs.filter_map(|it| Some((node.name_any(), it.parse::<IpNet>().ok()?))));
    }
    let (mut own, mut foreign, mut unranged, mut known) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for outlook in facts.governed()? {
        let node = &outlook.node;
        let of_host = inventory.snapshot.nodes.get(node).map_or(&[][..], |it| &it.addresses);
        for address in outlook.fences.iter().flat_map(|it| &it.cidrs).map(IpNet::addr) {
            known += 1;
            match ranges.iter().find(|(_, range)| range.contains(&address)) {
                Some((owner, _)) if owner == node => own.push(format!("{node} as {address}")),
                Some((owner, range)) => {
                    foreign.push(format!("{node} as {address} (in {owner}'s {range})"))
                }
                None if ranges.is_empty() && !of_host.contains(&address) => unranged.push(node),
                None => {}
            }
        }
    }
    if known == 0 {
        return Err("no node's address towards Ceph is known".into());
    }
    unranged.dedup();
    let remarks = [
        (!foreign.is_empty()).then(|| problem(format!(
            "Ceph sees {}; a pod on another node can get that address, and a fence would cut it off", names(foreign)
        ), FIX)),
        (!own.is_empty()).then(|| warning(format!(
            "Ceph sees {}, in the node's pod CIDR; that address can change at a reboot, or pass to another node with the range", names(own)
        ), FIX)),
        (!unranged.is_empty()).then(|| unknown(format!(
            "no Node has spec.podCIDRs; compare the addresses of {} with your CNI's pools", names(unranged)
        ))),
    ];
    or_ok(remarks.into_iter().flatten(), "no fence address is in a Node's pod CIDR")
}

pub fn own_address(facts: &Facts) -> Judgement {
    const FIX: &str = "let the node reach Ceph from an address of its own";
    let nodes = facts.governed()?;
    let floating = nodes.iter().flat_map(|it| it.stalls.iter().map(|why| (&it.node, why)));
    let mut remarks =
        by_finding(floating.filter(|(_, why)| why.reason == "AddressFloating"), FIX, problem);
    let translated = nodes.iter().filter_map(|it| Some((&it.node, it.translated.as_ref()?)));
    remarks.extend(by_finding(translated, FIX, warning));
    or_ok(remarks, "Ceph sees no node at a floating or a translated address")
}

pub fn system_uuid(facts: &Facts) -> Judgement {
    facts.need("nodes")?;
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for node in &facts.inventory.nodes {
        let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
        if let Some(uuid) = info.map(|it| &it.system_uuid).filter(|it| !it.is_empty()) {
            owners.entry(uuid.to_lowercase()).or_default().push(node.name_any());
        }
    }
    if owners.is_empty() {
        return Err("no Node has a system UUID".into());
    }
    let remarks = owners.iter().filter(|(_, nodes)| nodes.len() > 1).map(|(uuid, nodes)| {
        let message = format!(
            "{} share the system UUID {uuid}, so Picket cannot always tell them apart; once fenced, such a node does not rejoin by itself if its addresses change",
            names(nodes)
        );
        warning(message, "give each VM or board its own UUID")
    });
    or_ok(remarks, "no two Nodes share a system UUID")
}

pub fn room(facts: &Facts) -> Judgement {
    const FIX: &str = "add capacity, lower requests or widen the pods' choice of nodes; `kubectl picket what-if NODE` lists every pod";
    facts.need(ALL_PODS)?;
    let room = Room::of(&facts.inventory, &facts.outlooks);
    let short: Vec<_> =
        facts.governed()?.into_iter().flat_map(|it| room.shortfalls(&[it])).collect();
    let first = short.first().and_then(|(_, pods)| pods.first());
    let remark = first.map(|first| {
        let each =
            short.iter().map(|(node, pods)| format!("{} of {node}", count(pods.len(), "pod")));
        let message = format!(
            "the other nodes lack room for {}. For one, {}. {NOT_MODELLED}",
            names(each),
            first.message
        );
        warning(message, FIX)
    });
    or_ok(
        remark,
        format!("the pods that would move off any one node fit on the others. {NOT_MODELLED}"),
    )
}
