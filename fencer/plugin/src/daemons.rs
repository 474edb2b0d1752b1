//! Where Ceph's daemons and etcd run, and what the loss or the fence of a node would do to them.
//!
//! The plugin has no key to Ceph, so it goes by Rook's pods and by the Nodes' roles.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use picket_api::failover::Finding;
use picket_fencer::plan::names;
use picket_fencer::plan::what_if::Outlook;

use crate::inventory::{Inventory, is_ready};

/// Rook's canary pods have a monitor's labels too.
pub const ROOKS_DAEMONS: &str = "app in (rook-ceph-mon,rook-ceph-mgr,rook-ceph-mds),!mon_canary";
/// k3s and RKE2 say which nodes run etcd. Elsewhere it is taken to run on the control plane's.
const ETCD_ROLES: [&[&str]; 2] = [
    &["node-role.kubernetes.io/etcd"],
    &["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"],
];

/// Each member of a group, with its node if it is up.
type Members = BTreeMap<String, Option<String>>;

fn finding(reason: &str, message: String) -> Finding {
    Finding { reason: reason.to_owned(), message }
}

fn label<'p>(pod: &'p Pod, key: &str) -> &'p str {
    pod.labels().get(key).map_or("", String::as_str)
}

fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

/// How many would be up without those nodes, unless the loss takes none of them.
fn left_after(members: &Members, node: &str, lost: &[String]) -> Option<usize> {
    let mut up = members.values().flatten();
    let left = up.clone().filter(|it| *it != node && !lost.contains(it)).count();
    up.any(|it| it == node).then_some(left)
}

pub struct Daemons<'a> {
    inventory: &'a Inventory,
}

impl<'a> Daemons<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        Self { inventory }
    }

    fn is_up(&self, node: &str) -> bool {
        self.inventory.snapshot.nodes.get(node).is_some_and(|it| it.ready == Some(true))
    }

    fn pods(&self, app: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.inventory.ceph_pods.iter().filter(move |pod| label(pod, "app") == app)
    }

    /// By the name that `group` gives. A daemon can have an old pod beside its new one.
    fn groups(&self, app: &'a str, group: fn(&Pod) -> String) -> BTreeMap<String, Members> {
        let mut groups = BTreeMap::<_, Members>::new();
        for pod in self.pods(app) {
            let node = node_of(pod).filter(|node| is_ready(pod) && self.is_up(node));
            let members = groups.entry(group(pod)).or_default();
            let known = members.entry(label(pod, "ceph_daemon_id").to_owned()).or_default();
            *known = known.take().or(node.cloned());
        }
        groups
    }

    pub fn has_monitors(&self) -> bool {
        self.pods("rook-ceph-mon").next().is_some()
    }

    /// If `node` were lost, together with those in `lost`.
    pub fn ceph_quorum(&self, node: &str, lost: &[String]) -> Option<Finding> {
        let clusters = self.groups("rook-ceph-mon", |pod| pod.namespace().unwrap_or_default());
        clusters.into_iter().find_map(|(cluster, monitors)| {
            let (all, left) = (monitors.len(), left_after(&monitors, node, lost)?);
            let message = format!(
                "{left} of the {all} monitors in {cluster} would be left, which is no quorum, so Ceph would stop and confirm no fence; keep three or more running, each on its own node"
            );
            (2 * left <= all).then(|| finding("CephQuorumLost", message))
        })
    }

    /// Rook runs two MDSs for each active one.
    pub fn mds_standby(&self, node: &str, lost: &[String]) -> Option<Finding> {
        let name = |pod: &Pod| {
            format!("{}/{}", pod.namespace().unwrap_or_default(), label(pod, "rook_file_system"))
        };
        self.groups("rook-ceph-mds", name).into_iter().find_map(|(filesystem, daemons)| {
            let left = left_after(&daemons, node, lost)?;
            let message = format!(
                "no standby MDS of {filesystem} could take over, so its volumes would hang until Rook has started one elsewhere; keep its MDSs running, and on different nodes, with a podAntiAffinity in the CephFilesystem"
            );
            (2 * left < daemons.len()).then(|| finding("NoMdsStandby", message))
        })
    }

    /// Empty on a managed control plane.
    pub fn etcd_nodes(&self) -> Vec<&'a Node> {
        let with_role = |roles: &&[&str]| {
            let has_role = |node: &&Node| roles.iter().any(|it| node.labels().contains_key(*it));
            Some(Vec::from_iter(self.inventory.nodes.iter().filter(has_role)))
                .filter(|it| !it.is_empty())
        };
        ETCD_ROLES.iter().find_map(with_role).unwrap_or_default()
    }

    pub fn etcd_majority(&self, node: &str, lost: &[String]) -> Option<Finding> {
        let member = |it: &Node| (it.name_any(), Some(it.name_any()).filter(|it| self.is_up(it)));
        let members: Members = self.etcd_nodes().into_iter().map(member).collect();
        let (all, left) = (members.len(), left_after(&members, node, lost)?);
        let message = format!(
            "{left} of the {all} nodes of the control plane would be left. Unless etcd runs elsewhere, it would have no majority, and neither Kubernetes nor Picket could act; keep three or more such nodes up"
        );
        (2 * left <= all).then(|| finding("EtcdMajorityLost", message))
    }

    /// A mgr or an MDS is a client of Ceph, so a fence of its address cuts it off.
    pub fn cut_off_by_fence(&self, outlook: &Outlook) -> Option<Finding> {
        let is_fenced = |pod: &&Pod| {
            let own = pod.status.iter().flat_map(|status| &status.pod_ips).flatten();
            let mut own = own.filter_map(|it| it.ip.parse::<IpAddr>().ok());
            let fenced = || outlook.fences.iter().flat_map(|fence| &fence.cidrs);
            // It uses whichever of the node's addresses leads to Ceph, and lists only the main one.
            let is_on_host = pod.spec.as_ref().is_some_and(|it| it.host_network == Some(true))
                && node_of(pod) == Some(&outlook.node)
                && fenced().next().is_some();
            is_ready(pod)
                && (is_on_host || own.any(|address| fenced().any(|cidr| cidr.contains(&address))))
        };
        let id = |pod| label(pod, "ceph_daemon_id");
        let mgrs = self.pods("rook-ceph-mgr").filter(|pod| label(pod, "mgr_role") != "standby");
        let mgrs = mgrs.filter(is_fenced).map(|pod| format!("the active mgr {}", id(pod)));
        let mdss = self.pods("rook-ceph-mds").filter(is_fenced);
        let mdss = mdss.map(|pod| format!("the MDS {} (which may be the active one)", id(pod)));
        let daemons = BTreeSet::from_iter(mgrs.chain(mdss));
        let message = format!(
            "if the node is alive, the fence also cuts off {}, and a standby has to take over; Ceph does that after 15 to 30 s, or at once with `ceph mgr fail` and `ceph mds fail`",
            names(&daemons)
        );
        (!daemons.is_empty() && !outlook.is_silent()).then(|| finding("CephDaemonCutOff", message))
    }
}

#[cfg(test)]
pub mod tests {
    use picket_fencer::plan::what_if::Addresses;
    use picket_fencer::time::Moment;
    use serde_json::json;

    use super::*;

    pub fn daemon(kind: &str, id: &str, node: &str) -> Pod {
        let labels = json!({"app": format!("rook-ceph-{kind}"), "ceph_daemon_id": id, "rook_file_system": "fs"});
        let status = json!({
            "conditions": [{"type": "Ready", "status": "True"}],
            "podIPs": [{"ip": node.replace('n', "10.0.0.")}],
        });
        let metadata = json!({"namespace": "ceph", "labels": labels});
        let spec = json!({"nodeName": node, "containers": []});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status}))
            .unwrap()
    }

    pub fn add_node(inventory: &mut Inventory, name: &str, role: &str, ready: &str) {
        let metadata =
            json!({"name": name, "labels": {format!("node-role.kubernetes.io/{role}"): ""}});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let node: Node =
            serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        inventory.snapshot.nodes.put(node.clone(), Moment::default());
        inventory.nodes.retain(|it| it.name_any() != name);
        inventory.nodes.push(node);
    }

    fn compact() -> Inventory {
        let mut inventory = Inventory::default();
        for node in ["n1", "n2", "n3"] {
            add_node(&mut inventory, node, "control-plane", "True");
            inventory.ceph_pods.push(daemon("mon", node, node));
        }
        let others = [("mgr", "a", "n1"), ("mds", "a", "n1"), ("mds", "b", "n2")];
        inventory.ceph_pods.extend(others.map(|(kind, id, node)| daemon(kind, id, node)));
        inventory
    }

    fn reasons(inventory: &Inventory, node: &str, lost: &[&str]) -> Vec<String> {
        let (it, lost) =
            (Daemons::of(inventory), Vec::from_iter(lost.iter().map(|it| it.to_string())));
        let found = [
            it.ceph_quorum(node, &lost),
            it.mds_standby(node, &lost),
            it.etcd_majority(node, &lost),
        ];
        found.into_iter().flatten().map(|it| it.reason).collect()
    }

    #[test]
    fn three_nodes_outlast_one_loss_but_not_two() {
        let mut inventory = compact();
        assert!(["n1", "n2", "n3"].iter().all(|node| reasons(&inventory, node, &[]).is_empty()));
        let all = ["CephQuorumLost", "NoMdsStandby", "EtcdMajorityLost"];
        assert_eq!(reasons(&inventory, "n1", &["n2"]), all);
        assert_eq!(reasons(&inventory, "n3", &["n2"]), [all[0], all[2]]);
        add_node(&mut inventory, "n2", "control-plane", "Unknown");
        assert_eq!(reasons(&inventory, "n1", &[]), all);
        assert!(reasons(&inventory, "n2", &[]).is_empty(), "it is lost already");
    }

    #[test]
    fn a_daemon_with_an_old_pod_counts_once_and_one_that_waits_for_a_node_counts_as_down() {
        let mut inventory = compact();
        inventory.ceph_pods.push(Pod { status: None, ..daemon("mon", "n2", "n2") });
        assert!(reasons(&inventory, "n3", &[]).is_empty());
        inventory.ceph_pods.remove(1);
        assert_eq!(reasons(&inventory, "n3", &[]), ["CephQuorumLost"]);
    }

    #[test]
    fn nodes_with_the_role_etcd_are_its_members_whatever_the_control_plane_is() {
        let mut inventory = compact();
        add_node(&mut inventory, "n4", "etcd", "True");
        assert_eq!(reasons(&inventory, "n4", &[]), ["EtcdMajorityLost"]);
        assert_eq!(reasons(&inventory, "n3", &["n2"]), ["CephQuorumLost"]);
    }

    #[test]
    fn a_fence_cuts_off_the_mgr_and_the_mds_that_have_its_address() {
        let mut inventory = compact();
        let named = |inventory: &Inventory, cidr: &str| {
            let fences =
                vec![Addresses { backend: "ceph".into(), cidrs: vec![cidr.parse().unwrap()] }];
            let found =
                Daemons::of(inventory).cut_off_by_fence(&Outlook { fences, ..Default::default() });
            ["mgr a", "MDS a"]
                .map(|words| found.as_ref().is_some_and(|it| it.message.contains(words)))
        };
        assert_eq!(named(&inventory, "10.0.0.1/32"), [true, true]);
        assert_eq!(named(&inventory, "10.244.0.1/32"), [false, false]);
        inventory.ceph_pods[3].labels_mut().insert("mgr_role".into(), "standby".into());
        assert_eq!(named(&inventory, "10.0.0.1/32"), [false, true]);
    }
}
