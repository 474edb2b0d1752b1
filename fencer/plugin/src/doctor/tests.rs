//! Each check on a cluster that is in order, and then with one thing wrong or unreadable.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use picket_api::failover::Finding;
use picket_fencer::plan::what_if::{Addresses, Outlook, PodProtection};
use picket_fencer::snapshot::{Cached, Sidecar, Store};
use picket_fencer::time::Moment;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Level::{self, Problem, Unknown, Warning};
use super::facts::ALL_PODS;
use super::hyperconverged::tests::tuned_profile;
use super::{CHECKS, Diagnosis, Facts};
use crate::api::Failure;
use crate::daemons::tests::{add_node, daemon};
use crate::inventory::{CEPH_PODS, Inventory};
use crate::room::tests::add_pod;

const RBD: &str = "rbd.csi.ceph.com";
const NODES: [&str; 2] = ["n1", "n2"];

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn store<T: Cached>(object: Value) -> Store<T> {
    let mut store = Store::default();
    store.put(decode(object), Moment::default());
    store
}

/// Ready, and tolerant of every taint.
fn pod(node: &str, container: Value) -> Pod {
    decode(json!({
        "metadata": {"name": format!("pod-{node}"), "namespace": "ceph", "uid": node},
        "spec": {"nodeName": node, "containers": [container], "tolerations": [{"operator": "Exists"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

fn pods() -> Vec<Pod> {
    NODES.map(|node| pod(node, json!({"name": "any"}))).into()
}

fn run_image(facts: &mut Facts, image: &str) {
    let container =
        json!({"name": "csi-rbdplugin", "image": image, "args": [format!("--drivername={RBD}")]});
    let mut pods = NODES.map(|node| pod(node, container.clone()));
    let specs = pods.iter_mut().flat_map(|pod| &mut pod.spec);
    specs.for_each(|spec| spec.containers.push(decode(json!({"name": "csi-attacher"}))));
    facts.driver_pods = Ok(pods.into());
}

fn run_manager(facts: &mut Facts, script: &str) {
    facts.controller_managers = Ok(vec![pod("n1", json!({"name": "any", "args": [script]}))]);
}

/// The backend, with all its conditions true but this one.
fn fail(facts: &mut Facts, kind: &str, reason: &str) {
    let conditions = ["Ready", "Drilled", "Exclusive", "BlocklistReadable"].map(|it| {
        let (status, reason) = if it == kind { ("False", reason) } else { ("True", "Fine") };
        json!({
            "type": it, "status": status, "reason": reason,
            "message": "wrong; mend it", "lastTransitionTime": "2030-01-01T00:00:00Z",
        })
    });
    let route =
        json!({"driver": RBD, "clusterID": "c", "secret": {"name": "s", "namespace": "ceph"}});
    facts.inventory.snapshot.backends = store(json!({
        "metadata": {"name": "ceph"},
        "spec": {"namespace": "ceph", "clusterID": "c"},
        "status": {"conditions": conditions, "fenceVia": route, "drivers": [RBD]},
    }));
}

fn give_key(facts: &mut Facts) {
    let mut backend = json!(facts.inventory.snapshot.backends.get("ceph"));
    backend["spec"]["monitorSecret"] = json!({"name": "key", "namespace": "ceph"});
    facts.inventory.snapshot.backends = store(backend);
}

fn see_n1_as(facts: &mut Facts, address: &str) {
    let cidrs = vec![format!("{address}/32").parse().unwrap()];
    facts.outlooks[0].fences = vec![Addresses { backend: "ceph".into(), cidrs }];
}

fn give_uuid(facts: &mut Facts, node: usize, uuid: &str) {
    facts.inventory.nodes[node].status = decode(json!({"nodeInfo": {"systemUUID": uuid}}));
}

fn run_on_n1(facts: &mut Facts, role: &str, kinds: &[&str]) {
    add_node(&mut facts.inventory, "n1", role, "True");
    facts.inventory.ceph_pods.extend(kinds.iter().map(|kind| daemon(kind, "a", "n1")));
}

fn run_ceph_fuse(facts: &mut Facts) {
    let clients =
        json!({"rollCall": 0, "found": [{"kind": "Process", "name": "ceph-fuse (pid 7)"}]});
    let report = json!({"time": "2030-01-01T00:00:00Z", "nodeUID": "1", "bootID": "1", "rollCall": 0, "clients": clients});
    let health =
        json!({"metadata": {"name": "n1"}, "spec": {"nodeUID": "1"}, "status": {"report": report}});
    facts.inventory.snapshot.healths = store(health);
}

fn finding(reason: &str) -> Finding {
    Finding { reason: reason.into(), message: "wrong".into() }
}

fn keep_a_pod(facts: &mut Facts, reason: &str) {
    let (namespace, name, why) = ("a".into(), "db".into(), Some(finding(reason)));
    facts.outlooks[0].protection.push(PodProtection { namespace, name, comes_back: false, why });
}

fn failure(code: u16) -> Failure {
    Failure { code: Some(code), message: "refused".into() }
}

fn forbid(facts: &mut Facts, kind: &'static str) {
    facts.inventory.unread.insert(kind, failure(403));
}

fn in_order() -> Facts {
    let node = |n| {
        decode(
            json!({"metadata": {"name": format!("n{n}")}, "spec": {"podCIDRs": [format!("10.244.{n}.0/24")]}}),
        )
    };
    let sidecar =
        |node| Sidecar { driver: RBD.into(), namespace: "ceph".into(), pod: format!("pod-{node}") };
    let mut facts = Facts {
        inventory: Inventory {
            nodes: vec![node(1), node(2)],
            fencers: pods(),
            ..Default::default()
        },
        outlooks: NODES
            .map(|it| Outlook { node: it.into(), is_governed: true, ..Default::default() })
            .into(),
        sidecars: Ok(NODES.map(sidecar).into()),
        controllers: Ok(pods()),
        driver_pods: Ok(Vec::new()),
        ceph_daemons: Ok(pods()),
        ceph_configs: Ok(vec![("ceph".into(), tuned_profile())]),
        controller_managers: Ok(Vec::new()),
        status_periods: NODES.map(|node| (node.into(), Ok(Duration::from_secs(1)))).into(),
    };
    facts.inventory.snapshot.policies =
        store(json!({"metadata": {"name": "p"}, "spec": {"mode": "Enforce"}}));
    fail(&mut facts, "nothing", "");
    run_image(&mut facts, "registry.example:5000/cephcsi/cephcsi:v3.16.2@sha256:00");
    run_manager(&mut facts, "exec manager --disable-force-detach-on-timeout=true -v=2");
    see_n1_as(&mut facts, "10.0.0.1");
    give_uuid(&mut facts, 0, "aa");
    give_uuid(&mut facts, 1, "bb");
    facts
}

#[test]
fn with_csi_addons_alone_the_one_warning_is_that_fences_cannot_be_checked() {
    let checks = Diagnosis::of(&in_order()).checks;
    assert_eq!(checks.len(), CHECKS.len());
    assert!(checks[0].remark.message.contains("fences cannot be checked"), "{checks:#?}");
    assert!(checks[1..].iter().all(|it| it.remark.result == Level::Ok), "{checks:#?}");
}

#[test]
fn a_cluster_with_a_key_and_no_csi_addons_passes_every_check() {
    let mut facts = in_order();
    give_key(&mut facts);
    facts.inventory.snapshot.fences.mark_unserved();
    (facts.sidecars, facts.controllers) = (Err(failure(404)), Ok(Vec::new()));
    let checks = Diagnosis::of(&facts).checks;
    assert_eq!(checks.len(), CHECKS.len());
    assert!(checks.iter().all(|it| it.remark.result == Level::Ok), "{checks:#?}");
}

#[test]
fn nodes_that_share_a_system_uuid_are_named() {
    let mut facts = in_order();
    facts.inventory.nodes.push(decode(json!({"metadata": {"name": "clone"}})));
    give_uuid(&mut facts, 2, "BB");
    give_key(&mut facts);
    let message = &Diagnosis::of(&facts).checks[0].remark.message;
    assert!(message.starts_with("n2, clone share the system UUID bb,"), "{message}");
}

#[test]
fn ceph_fuse_is_in_order_with_its_cache_off() {
    for (config, is_ok) in [
        (json!({"client": {"client oc": "False"}}), true),
        (json!({"global": {"client_oc": "false"}}), true),
        (json!({"global": {"client_oc": "false"}, "client": {"client_oc": "true"}}), false),
    ] {
        let mut facts = in_order();
        run_ceph_fuse(&mut facts);
        facts.ceph_configs = Ok(vec![("ceph".into(), config)]);
        assert_eq!(super::ceph_fuse::cache(&facts).unwrap()[0].result == Level::Ok, is_ok);
    }
}

type Case = (&'static str, Level, fn(&mut Facts));

const CASES: &[Case] = &[
    ("fencer", Problem, |it| it.inventory.fencers.clear()),
    ("fencer", Problem, |it| drop(it.inventory.unread.insert("failovers", failure(404)))),
    ("fencer", Problem, |it| {
        let conditions = json!([
            {"type": "Ready", "status": "True"},
            {"type": "picket.dev/Operational", "status": "False", "reason": "CrdOutdated"},
        ]);
        it.inventory.fencers = vec![decode(json!({"status": {"conditions": conditions}}))];
    }),
    ("fencer", Unknown, |it| forbid(it, "Picket's pods")),
    ("pods", Problem, |it| keep_a_pod(it, "NoController")),
    ("pods", Problem, |it| keep_a_pod(it, "TooManyFenced")),
    ("pods", Warning, |it| keep_a_pod(it, "Observe")),
    ("pods", Problem, |it| {
        keep_a_pod(it, "Observe");
        it.outlooks[0].is_down = true;
    }),
    ("pods", Unknown, |it| forbid(it, ALL_PODS)),
    ("labels", Warning, |it| it.outlooks[0].unknown_keys.push("wrong; mend it".into())),
    ("labels", Unknown, |it| forbid(it, ALL_PODS)),
    ("attacher", Problem, |it| it.driver_pods = Ok(pods())),
    ("attacher", Warning, |it| it.driver_pods.as_mut().unwrap().truncate(1)),
    ("attacher", Unknown, |it| it.driver_pods = Err(failure(403))),
    ("own-address", Problem, |it| it.outlooks[0].stalls.push(finding("AddressFloating"))),
    ("own-address", Warning, |it| it.outlooks[0].translated = Some(finding("NotItsOwnAddress"))),
    ("own-address", Unknown, |it| it.outlooks.clear()),
    ("fencer-standby", Warning, |it| it.inventory.fencers[1].status = None),
    ("fencer-standby", Unknown, |it| it.inventory.fencers.clear()),
    ("policies", Problem, |it| it.inventory.snapshot.policies = Store::default()),
    ("policies", Warning, |it| it.outlooks[0].gaps.push(finding("Observe"))),
    ("policies", Warning, |it| {
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "AgentNotPrivileged",
            "message": "wrong; mend it", "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let (spec, status) = (json!({"mode": "Enforce"}), json!({"conditions": [ready]}));
        let policy = json!({"metadata": {"name": "p"}, "spec": spec, "status": status});
        it.inventory.snapshot.policies = store(policy);
    }),
    ("ceph-fuse", Warning, run_ceph_fuse),
    ("ceph-fuse", Unknown, |it| {
        run_ceph_fuse(it);
        it.ceph_configs = Err(failure(404));
    }),
    ("room", Warning, |it| {
        it.outlooks[0].all_pods.push(add_pod(&mut it.inventory, "n1", "db", json!({})));
    }),
    ("room", Unknown, |it| forbid(it, ALL_PODS)),
    ("policies", Unknown, |it| forbid(it, "nodes")),
    ("backends", Problem, |it| fail(it, "Ready", "ConfigNotFound")),
    ("backends", Problem, |it| it.inventory.snapshot.backends = Store::default()),
    ("backends", Unknown, |it| forbid(it, "cephbackends")),
    ("read-back", Warning, |_| {}),
    ("read-back", Problem, |it| {
        fail(it, "BlocklistReadable", "KeyRefused");
        give_key(it);
    }),
    ("read-back", Unknown, |it| forbid(it, "cephbackends")),
    ("blocklisted", Problem, |it| {
        let condition = json!({
            "type": "Blocklisted", "status": "True", "reason": "UnexplainedEntry",
            "message": "wrong; mend it", "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let (spec, status) = (json!({"nodeUID": "1"}), json!({"conditions": [condition]}));
        let health = json!({"metadata": {"name": "n1"}, "spec": spec, "status": status});
        it.inventory.snapshot.healths = store(health);
    }),
    ("blocklisted", Unknown, |it| fail(it, "BlocklistReadable", "NoQuorum")),
    ("csi-addons", Problem, |it| it.inventory.snapshot.fences.mark_unserved()),
    ("csi-addons", Problem, |it| it.controllers = Ok(Vec::new())),
    ("csi-addons", Problem, |it| it.controllers = Ok(vec![Pod::default()])),
    ("csi-addons", Unknown, |it| it.controllers = Err(failure(403))),
    ("sidecar-standby", Warning, |it| it.driver_pods.as_mut().unwrap().truncate(1)),
    ("sidecar-standby", Problem, |it| it.sidecars = Ok(Vec::new())),
    ("sidecar-standby", Unknown, |it| it.sidecars = Err(failure(403))),
    ("ceph-csi-version", Problem, |it| run_image(it, "cephcsi/cephcsi:v3.16.0")),
    ("ceph-csi-version", Problem, |it| run_image(it, "cephcsi:v3.16.1-amd64")),
    ("ceph-csi-version", Problem, |it| run_image(it, "cephcsi:v3.4.0")),
    ("ceph-csi-version", Unknown, |it| run_image(it, "cephcsi@sha256:00")),
    ("ceph-csi-version", Unknown, |it| run_image(it, "cephcsi:canary")),
    ("ceph-csi-version", Unknown, |it| run_image(it, "cephcsi-vendor:v4.18.0")),
    ("ceph-csi-version", Unknown, |it| it.driver_pods = Ok(pods())),
    ("drill", Problem, |it| fail(it, "Drilled", "CannotUnfence")),
    ("drill", Problem, |it| fail(it, "Drilled", "FenceUnanswered")),
    ("drill", Problem, |it| fail(it, "Drilled", "CannotRemove")),
    ("drill", Warning, |it| fail(it, "Drilled", "CsiAddonsFailed")),
    ("drill", Unknown, |it| fail(it, "Drilled", "Off")),
    ("exclusive", Problem, |it| fail(it, "Exclusive", "CephCsiCouldUnfence")),
    ("exclusive", Unknown, |it| forbid(it, "cephbackends")),
    ("fenceable", Problem, |it| it.outlooks[0].unfenceable = Some(finding("NoReport"))),
    ("fenceable", Unknown, |it| forbid(it, "leases")),
    ("witnesses", Warning, |it| it.outlooks[0].unwitnessed = Some(finding("NoWitness"))),
    ("witnesses", Unknown, |it| it.outlooks.clear()),
    ("pod-cidr", Warning, |it| see_n1_as(it, "10.244.1.1")),
    ("pod-cidr", Problem, |it| see_n1_as(it, "10.244.2.1")),
    ("pod-cidr", Unknown, |it| it.inventory.nodes.clear()),
    ("system-uuid", Warning, |it| give_uuid(it, 1, "aa")),
    ("system-uuid", Unknown, |it| (0..2).for_each(|node| give_uuid(it, node, ""))),
    ("system-uuid", Unknown, |it| forbid(it, "nodes")),
    ("ceph-quorum", Problem, |it| run_on_n1(it, "worker", &["mon"])),
    ("ceph-quorum", Unknown, |it| forbid(it, CEPH_PODS)),
    ("mds-standby", Warning, |it| run_on_n1(it, "worker", &["mon", "mds"])),
    ("mds-standby", Unknown, |it| forbid(it, CEPH_PODS)),
    ("etcd-majority", Problem, |it| run_on_n1(it, "control-plane", &[])),
    ("etcd-majority", Unknown, |it| forbid(it, "nodes")),
    ("mark-lost-daemons", Warning, |it| run_on_n1(it, "worker", &["mon"])),
    ("mark-lost-daemons", Unknown, |it| forbid(it, CEPH_PODS)),
    ("ceph-settings", Warning, |it| {
        run_on_n1(it, "worker", &["mon"]);
        it.ceph_configs = Ok(vec![("ceph".into(), Value::Null)]);
    }),
    ("ceph-settings", Unknown, |it| {
        run_on_n1(it, "worker", &["mon"]);
        it.ceph_configs = Err(failure(403));
    }),
    ("ceph-tolerations", Warning, |it| {
        it.ceph_daemons.as_mut().unwrap()[0].spec.as_mut().unwrap().tolerations = None;
    }),
    ("ceph-tolerations", Unknown, |it| it.ceph_daemons = Err(failure(403))),
    ("force-detach", Warning, |it| run_manager(it, "-v=2")),
    ("force-detach", Warning, |it| run_manager(it, "--disable-force-detach-on-timeout=false")),
    ("force-detach", Unknown, |it| it.controller_managers = Ok(Vec::new())),
    ("kubelet-status-period", Warning, |it| {
        it.status_periods.insert("n1".into(), Ok(Duration::from_secs(10)));
    }),
    ("kubelet-status-period", Unknown, |it| {
        it.status_periods.insert("n1".into(), Err("refused".into()));
    }),
];

#[test]
fn each_fault_is_found_with_a_fix_and_each_blind_spot_is_admitted() {
    for (index, (check, level, spoil)) in CASES.iter().enumerate() {
        let mut facts = in_order();
        spoil(&mut facts);
        let checks = Diagnosis::of(&facts).checks;
        let worst = &checks.iter().find(|it| it.check == *check).unwrap().remark;
        assert_eq!(worst.result, *level, "case {index}, {check}: {worst:?}");
        assert_eq!(worst.fix.is_some(), *level != Unknown, "case {index}, {check}: {worst:?}");
    }
    for (name, _) in CHECKS {
        let levels = Vec::from_iter(CASES.iter().filter(|it| it.0 == name).map(|it| it.1));
        assert!(levels.contains(&Unknown) && levels.iter().any(|it| *it < Unknown), "{name}");
    }
}
