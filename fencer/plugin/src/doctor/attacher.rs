//! The check of ceph-csi's attachers, without which a moved RBD volume is attached nowhere.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use picket_api::ceph_csi::DriverKind;
use picket_fencer::plan::names;

use super::facts::read;
use super::fence_path::{nodes_of, plugin};
use super::{Facts, Judgement, ok, or_ok, problem, warning};
use crate::inventory::is_ready;

/// The name that every installer gives it.
const CONTAINER: &str = "csi-attacher";

/// By the driver's container beside it or, failing that, by the pod's name.
fn serves(pod: &Pod, kind: DriverKind) -> bool {
    let by_name = || {
        if pod.metadata.name.iter().any(|it| it.contains("cephfs")) {
            DriverKind::CephFs
        } else {
            DriverKind::Rbd
        }
    };
    pod.spec.iter().flat_map(|spec| &spec.containers).any(|it| it.name == CONTAINER)
        && plugin(pod).map_or_else(by_name, |(its, _)| its) == kind
}

pub fn attacher(facts: &Facts) -> Judgement {
    let statuses = facts.backends()?.flat_map(|backend| &backend.status);
    let kinds = BTreeSet::from_iter(
        statuses.flat_map(|it| &it.drivers).filter_map(|it| DriverKind::of(it)),
    );
    let pods = read(&facts.driver_pods)?;
    let judge = |kind: DriverKind| {
        let name = if kind == DriverKind::Rbd { "RBD" } else { "CephFS" };
        let mut all = pods.iter().filter(|pod| serves(pod, kind)).peekable();
        // CephFS often does without one.
        (kind == DriverKind::Rbd || all.peek().is_some()).then_some(())?;
        Some(match &nodes_of(all.filter(|pod| is_ready(pod)))[..] {
            [] => problem(
                format!(
                    "no ready pod has {name}'s {CONTAINER}, so a moved volume would be neither detached nor attached"
                ),
                "see that the driver's controller (provisioner) pods run",
            ),
            [node] => warning(
                format!(
                    "{name}'s only attacher is on {node}; if that node is lost, moved pods wait for a new one to start"
                ),
                "run two replicas of the driver's controller (provisioner) pod",
            ),
            nodes => ok(format!("{name} has attachers on {}", names(nodes))),
        })
    };
    or_ok(kinds.into_iter().filter_map(judge), "no driver needs one")
}
