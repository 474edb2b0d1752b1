use k8s_openapi::api::core::v1::Pod;
use picket_fencer::snapshot::{self, PodList};
use picket_fencer::time::Moment;
use serde_json::{Value, json};

use super::*;

fn node(name: &str, edit: impl Fn(&mut Value)) -> Node {
    let mut node = json!({
        "metadata": {"name": name, "labels": {"zone": "a", "size": "5"}},
        "status": {
            "allocatable": {"cpu": "2", "memory": "1Gi", "pods": "3"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    edit(&mut node);
    serde_json::from_value(node).unwrap()
}

fn asking(requests: Value) -> Value {
    json!({"name": "c", "resources": {"requests": requests}})
}

/// Lists the pod on the node, and returns it as one that would move.
pub fn add_pod(inventory: &mut Inventory, node: &str, name: &str, spec: Value) -> PodOutlook {
    let metadata = json!({"namespace": "shop", "name": name, "uid": name});
    let pod: Pod = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
    inventory.needs.insert(name.into(), Needs::of(pod.spec.as_ref().unwrap()));
    let (at, pod) = (Moment::default(), snapshot::Pod::from_api(pod).unwrap());
    let list = PodList { asked: at, received: at, pods: Vec::new() };
    let priority = pod.priority;
    inventory.snapshot.pods.entry(node.into()).or_insert(list).pods.push(pod);
    PodOutlook {
        namespace: "shop".into(),
        name: name.into(),
        uid: name.into(),
        priority,
        action: PodAction::Move,
        why: None,
        otherwise: Finding { reason: String::new(), message: String::new() },
        deleted_after_seconds: None,
    }
}

/// What is said if n1 has these pods and is lost. n2 has one that takes half a core.
fn said(specs: &[Value], edit_n2: impl Fn(&mut Value)) -> Vec<String> {
    let nodes = vec![node("n1", |_| {}), node("n2", edit_n2)];
    let mut inventory = Inventory { nodes: nodes.clone(), ..Default::default() };
    nodes.into_iter().for_each(|node| inventory.snapshot.nodes.put(node, Moment::default()));
    add_pod(
        &mut inventory,
        "n2",
        "resident",
        json!({"containers": [asking(json!({"cpu": "500m"}))]}),
    );
    let in_b = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]});
    inventory
        .topologies
        .insert(("shop".into(), "far".into()), serde_json::from_value(in_b).unwrap());
    let add = |(index, spec): (usize, &Value)| {
        add_pod(&mut inventory, "n1", &format!("p{index}"), spec.clone())
    };
    let all_pods = specs.iter().enumerate().map(add).collect();
    let lost = Outlook { node: "n1".into(), all_pods, ..Default::default() };
    let found = Room::of(&inventory, &[]).shortfalls(&[&lost]).into_values().flatten();
    found.map(|it| it.message.replace(" would stay Pending", "")).collect()
}

#[test]
fn requests_count_as_the_scheduler_counts_them() {
    let cpu = |amount| asking(json!({"cpu": amount}));
    let mut sidecar = cpu("0.6");
    sidecar["restartPolicy"] = json!("Always");
    for (spec, lacking) in [
        (json!({"containers": [cpu("1"), cpu("500m")]}), None),
        (json!({"containers": [cpu("1"), cpu("501m")]}), Some("cpu")),
        (json!({"containers": [cpu("1")], "initContainers": [cpu("1.5")]}), None),
        (json!({"containers": [], "initContainers": [cpu("1"), sidecar]}), None),
        (json!({"containers": [], "initContainers": [sidecar, cpu("1")]}), Some("cpu")),
        (json!({"containers": [cpu("1")], "initContainers": [sidecar]}), Some("cpu")),
        (json!({"containers": [cpu("1.5")], "overhead": {"cpu": "1m"}}), Some("cpu")),
        (json!({"containers": [], "resources": {"requests": {"cpu": "2"}}}), Some("cpu")),
        (json!({"containers": [asking(json!({"memory": "1024Mi", "gpu": "0"}))]}), None),
        (json!({"containers": [asking(json!({"memory": "1074M"}))]}), Some("memory")),
        (json!({"containers": [asking(json!({"memory": "11e8"}))]}), Some("memory")),
        (json!({"containers": [asking(json!({"example.com/gpu": "1"}))]}), Some("example.com/gpu")),
    ] {
        let expected = lacking.map(|it| format!("shop/p0: 1 node short of {it}"));
        assert_eq!(said(std::slice::from_ref(&spec), |_| {}), Vec::from_iter(expected), "{spec}");
    }
}

#[test]
fn the_pod_of_the_lowest_priority_is_the_one_that_is_left_over() {
    let pods = [5, 0, 5].map(|priority| json!({"containers": [], "priority": priority}));
    assert_eq!(said(&pods, |_| {}), ["shop/p1: 1 node short of pods"]);
}

#[test]
fn a_node_has_to_be_selected_tolerated_and_within_each_volumes_topology() {
    let affinity = |key, operator, values: &[&str]| {
        let terms = json!([{}, {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]);
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"affinity": {"nodeAffinity": required}})
    };
    let claim =
        |name| json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]});
    let unselected = Some("not selected by its nodeSelector or affinity");
    for (spec, why) in [
        (json!({"nodeSelector": {"zone": "a"}}), None),
        (json!({"nodeSelector": {"zone": "b"}}), unselected),
        (affinity("zone", "NotIn", &["a"]), unselected),
        (affinity("rack", "NotIn", &["a"]), None),
        (affinity("rack", "Exists", &[]), unselected),
        (affinity("size", "Gt", &["4"]), None),
        (affinity("size", "Lt", &["5"]), unselected),
        (claim("near"), None),
        (claim("far"), Some("outside the topology of its volume far")),
    ] {
        let expected = why.map(|it| format!("shop/p0: 1 node {it}"));
        assert_eq!(said(std::slice::from_ref(&spec), |_| {}), Vec::from_iter(expected), "{spec}");
    }
    let pods = [json!({}), json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})];
    let taint = |effect| {
        move |node: &mut Value| node["spec"]["taints"] = json!([{"key": "gpu", "effect": effect}])
    };
    assert_eq!(said(&pods, taint("NoSchedule")), ["shop/p0: 1 node tainted gpu"]);
    assert!(said(&pods, taint("PreferNoSchedule")).is_empty());
    let cordoned = said(&pods[..1], |node| node["spec"]["unschedulable"] = json!(true));
    assert_eq!(cordoned, ["shop/p0: no other node is Ready and uncordoned"]);
}
