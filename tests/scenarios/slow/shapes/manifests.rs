//! Workloads around a pod's spec.

use anyhow::Result;
use picket_lab::Lab;
use serde_json::{Value, json};

/// A StatefulSet, Deployment, DaemonSet or Job, whose pod goes to n2 whenever it can.
pub fn workload(kind: &str, name: &str, mut pod: Value) -> Value {
    let n2 = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["n2"]});
    pod["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
        {"weight": 100, "preference": {"matchExpressions": [n2]}},
    ]}});
    let labels = json!({"app": name});
    let mut spec = json!({"template": {"metadata": {"labels": labels}, "spec": pod}});
    let version = if kind == "Job" {
        spec["template"]["spec"]["restartPolicy"] = json!("Never");
        "batch/v1"
    } else {
        spec["selector"] = json!({"matchLabels": labels});
        "apps/v1"
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A pod on that node. Its controller, if it has one, is an object as the API server returned it.
pub fn pod(name: &str, node: &str, controller: Option<&Value>, mut spec: Value) -> Value {
    spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    let reference = |owner: &Value| {
        json!({
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": owner["metadata"]["name"],
            "uid": owner["metadata"]["uid"],
            "controller": true,
        })
    };
    let owners: Vec<_> = controller.into_iter().map(reference).collect();
    let metadata = json!({"name": name, "ownerReferences": owners});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Gives the pod's container one more volume.
pub fn with_volume(mut pod: Value, name: &str, mut source: Value) -> Value {
    source["name"] = json!(name);
    let mount = json!({"name": name, "mountPath": format!("/{name}")});
    for (list, item) in [("/volumes", source), ("/containers/0/volumeMounts", mount)] {
        pod.pointer_mut(list).and_then(Value::as_array_mut).expect("a pod's list").push(item);
    }
    pod
}

pub fn with_claim(pod: Value, claim: &str) -> Value {
    with_volume(pod, claim, json!({"persistentVolumeClaim": {"claimName": claim}}))
}

/// Creates an object of a custom kind. It has no controller but the scenario.
pub fn custom_object(lab: &Lab, kind: &str, name: &str) -> Result<Value> {
    let plural = format!("{}s", kind.to_lowercase());
    let resource = format!("{plural}.lab.picket.dev");
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    lab.apply(&[json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource},
        "spec": {
            "group": "lab.picket.dev",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })])?;
    lab.kubectl(&["wait", "--for=condition=Established", "crd", &resource])?;
    lab.apply(&[
        json!({"apiVersion": "lab.picket.dev/v1", "kind": kind, "metadata": {"name": name}}),
    ])?;
    lab.get(&format!("{resource}/{name}"))
}
