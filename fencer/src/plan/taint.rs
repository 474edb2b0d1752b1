//! Picket's taints. A Node's taints are one list, so each change carries the Node's version.

use k8s_openapi::api::core::v1::Taint;

use super::{Action, Seen};
use crate::snapshot::Node;

/// The write that makes a `NoSchedule` taint be there or not, unless it is so already.
pub fn set(node: &Node, key: &str, wanted: bool) -> Option<Action> {
    set_for(None, node, key, wanted)
}

/// The same for a failover. One that has ended since must not put its taint back.
pub fn set_for(failover: Option<Seen>, node: &Node, key: &str, wanted: bool) -> Option<Action> {
    (node.has_taint(key) != wanted).then(|| {
        let mut taints: Vec<_> =
            node.taints.iter().filter(|taint| taint.key != key).cloned().collect();
        taints.extend(wanted.then(|| Taint {
            key: key.into(),
            effect: "NoSchedule".into(),
            ..Default::default()
        }));
        Action::SetTaints {
            failover,
            node: node.name.clone(),
            resource_version: node.resource_version.clone(),
            taints,
        }
    })
}
