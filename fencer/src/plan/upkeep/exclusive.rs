//! Whether ceph-csi could lift one of our fences. With its own fencing on, it blocklists a node that
//! is tainted out-of-service, for three years. Given a `NetworkFenceClass`, it lifts an entry with no
//! more than that left, with no proof. Ours are for five years, but an entry keeps its first expiry.
//! So ours is in danger only if ceph-csi's came first.

use picket_api::failover::{BEST_EFFORT, Finding};

use crate::plan::facts::{Backend, Facts, Read};
use crate::plan::reason::finding;
use crate::plan::timing::{REREAD_FLAGS, REREAD_FLAGS_PER_POD};

/// `None` while it is not known.
pub fn check(facts: &Facts, backend: &Backend) -> Option<(bool, Finding)> {
    if backend.monitor_route.is_some() {
        let message =
            "fences are raised at the monitors, with an entry that ceph-csi does not lift";
        return Some((true, finding("OwnEntries", message)));
    }
    let classes = &facts.snapshot.fence_classes;
    let mut ours =
        classes.iter().filter(|(_, class)| backend.drivers.contains(&class.spec.provisioner));
    let Some((class, _)) = ours.next() else {
        let none = finding(
            "NoFenceClass",
            "its drivers have no NetworkFenceClass, so ceph-csi lifts no fence",
        );
        return (classes.is_listed() || classes.is_unserved()).then_some((true, none));
    };
    let namespace = &backend.object.spec.namespace;
    let flag = facts.snapshot.fencing_flags.get(namespace);
    let per_pod =
        |pods: usize| REREAD_FLAGS_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX));
    if flag.is_none_or(|flag| facts.reached(flag.received + REREAD_FLAGS + per_pod(flag.pods))) {
        facts.ask_for(Read::FencingFlag(namespace.clone()));
    }
    Some(match &flag?.set_in {
        None => {
            (true, finding("CephCsiFencingOff", "no pod of ceph-csi runs with --enable-fencing"))
        }
        Some(pod) => {
            let cause = format!(
                "pod {namespace}/{pod} runs with --enable-fencing, and NetworkFenceClass {class} exists"
            );
            match tainted_first(facts, backend) {
                Some(node) => (
                    false,
                    finding(
                        "CephCsiCouldUnfence",
                        format!(
                            "{node} has been tainted out-of-service, {cause}, so ceph-csi could lift that node's fence with no proof; keep the machine off until its Failover has ended or it has rebooted, and set spec.monitorSecret"
                        ),
                    ),
                ),
                None => (
                    true,
                    finding(
                        "NoNodeOutOfService",
                        format!(
                            "{cause}, but ceph-csi could lift only the fence of a node that was tainted out-of-service first, and there is none; spec.monitorSecret rules that out too"
                        ),
                    ),
                ),
            }
        }
    })
}

/// A node for which ceph-csi may have made an entry, or may yet.
fn tainted_first<'a>(facts: &Facts<'a>, backend: &Backend) -> Option<&'a str> {
    let mut unfinished =
        facts.unfinished().filter(|it| it.fences().iter().any(|it| it.backend == backend.name));
    let came_second = unfinished.find(|failover| {
        let mut conditions = failover.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|it| it.type_ == BEST_EFFORT && it.status == "True")
    });
    let tainted = || facts.nodes_on(backend).find(|node| node.is_out_of_service());
    came_second.map(|it| &*it.spec.node_name).or_else(|| tainted().map(|node| &*node.name))
}
