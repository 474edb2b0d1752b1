//! One line for each thing that a replay shows.

use picket_api::node_health::Report;
use picket_fencer::plan::Action;

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    format!("[{}]", items.into_iter().map(show).collect::<Vec<_>>().join(", "))
}

pub fn report(report: &Report) -> String {
    let backends = list(&report.backends, |backend| {
        let is_reached = backend.monitors.iter().any(|monitor| monitor.reachable);
        format!("{:?}{}", backend.addresses, if is_reached { "" } else { " unreached" })
    });
    let peers = list(&report.peers, |it| format!("{} {:?} @{}", it.name, it.state, it.roll_call));
    let clients = list(report.clients.iter().flat_map(|it| &it.found), |it| it.name.clone());
    format!("{} @{} {backends} {peers} {clients}", report.boot_id, report.roll_call)
}

pub fn action(action: &Action) -> String {
    let detail = match action {
        Action::GiveOrders(health) => {
            let peers = list(&health.spec.peers, |peer| peer.name.clone());
            let cleanup = list(&health.spec.cleanup, |order| format!("{:?}", order.action));
            format!("@{} {peers} {cleanup}", health.spec.roll_call)
        }
        Action::SetHealthConditions { conditions, .. } => list(conditions, |it| it.reason.clone()),
        Action::SetPolicyStatus { policy, .. } => {
            list(policy.status.iter().flat_map(|it| &it.slots), |slot| slot.failover.clone())
        }
        Action::CreateFailover { failover, .. } => failover.spec.trigger.to_string(),
        Action::SetFailoverStatus { failover, .. } => {
            let conditions = failover.status.iter().flat_map(|status| &status.conditions);
            let said = list(conditions, |it| format!("{}: {}", it.reason, it.message));
            let fences = list(failover.fences(), |it| format!("{} {:?}", it.name, it.state));
            format!("{} {fences} {said}", failover.phase())
        }
        Action::SetTaints { taints, .. } => list(taints, |taint| taint.key.clone()),
        Action::CreateFence { fence, .. } | Action::CreateUnfence { fence, .. } => {
            format!("{:?}", fence.spec.cidrs)
        }
        Action::RemovePods { pods, .. } | Action::StopPods { pods, .. } => {
            list(pods, |pod| pod.uid.clone())
        }
        Action::EvictPods { stateless, .. } => list(stateless.pods(), |pod| pod.uid.clone()),
        Action::DrainPods { drain, .. } => list(drain.pods(), |pod| pod.uid.clone()),
        Action::HealVolumes { sick, .. } => list(sick.pods(), |pod| pod.uid.clone()),
        Action::ReleaseVolumes { keep, .. } => format!("keeping {keep:?}"),
        Action::Block { command, .. } | Action::Unblock { command, .. } => {
            list(&command.keys, |key| key.to_string())
        }
        Action::SetFinalizers { finalizers, .. } => format!("{finalizers:?}"),
        _ => String::new(),
    };
    format!("{} {detail}", action.key())
}
