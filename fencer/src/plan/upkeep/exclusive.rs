//! Whether ceph-csi could lift one of our fences. With its own fencing on and a `NetworkFenceClass`,
//! it removes a node's entry from the blocklist five minutes after it comes back, with no proof.

use picket_api::failover::Finding;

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
            let message = format!(
                "pod {namespace}/{pod} runs with --enable-fencing, and NetworkFenceClass {class} exists, so ceph-csi could lift a fence with no proof; delete the class, or turn that flag off"
            );
            (false, finding("CephCsiCouldUnfence", message))
        }
    })
}
