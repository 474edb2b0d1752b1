//! `kubectl picket`, as its users run it.

mod connecting;
mod doctor;
mod verbs;

use anyhow::Result;
use picket_lab::Lab;
use serde_json::{Value, json};

/// The flags of a user who has the example's role for reading, and no more.
const READER: &str = "--as reader";

fn admit_reader(lab: &Lab) -> Result<()> {
    lab.shell("kubectl apply -f deploy/examples/reader.yaml")?;
    let binding = ["clusterrolebinding", "reader", "--clusterrole=picket-reader", "--user=reader"];
    lab.kubectl(&[&["create"][..], &binding].concat()).map(drop)
}

/// A stand-in with nothing of the original but its manifest. Its image is on no node.
fn manifest_only(namespace: &str, name: &str, mut container: Value) -> Value {
    container["imagePullPolicy"] = json!("Never");
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
        "spec": {"nodeName": "n1", "containers": [container]},
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
