//! Whether ceph-csi could lift one of our fences. With its own fencing on and a `NetworkFenceClass`,
//! it removes a node's entry from the blocklist five minutes after it comes back, with no proof.

use std::time::Duration;

use picket_api::failover::Finding;

use super::Action;
use super::backend::Backend;
use super::cluster::Cluster;
use super::pass::Pass;
use super::reason::finding;

const REREAD_AFTER: Duration = Duration::from_secs(10);
/// The namespace has two node plugins for each node, so a large cluster is listed less often.
const REREAD_AFTER_PER_POD: Duration = Duration::from_millis(200);

/// `None` while it is not known.
pub fn check(cluster: &Cluster, pass: &mut Pass, backend: &Backend) -> Option<(bool, Finding)> {
    let classes = &cluster.snapshot.fence_classes;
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
    let flag = cluster.snapshot.fencing_flags.get(namespace);
    let per_pod =
        |pods: usize| REREAD_AFTER_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX));
    if flag.is_none_or(|flag| pass.reached(flag.received + REREAD_AFTER + per_pod(flag.pods))) {
        pass.act(Action::ReadFencingFlag { namespace: namespace.clone() });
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
