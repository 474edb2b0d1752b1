//! `kubectl picket`, as its users run it.

mod connecting;
mod doctor;
mod verbs;

use anyhow::{Context, Result};
use picket_lab::{Lab, Run};
use serde_json::{Value, json};

/// The flags of a user who has the manual's role for reading, and no more.
const READER: &str = "--as reader";

fn admit_reader(lab: &Lab) -> Result<()> {
    let manual = include_str!("../../../../docs/plugin.md");
    let role = manual.split("```yaml").nth(1).and_then(|rest| rest.split("```").next());
    let role = role.context("the manual has no role")?;
    lab.admin_command("kubectl")?.args(["apply", "-f", "-"]).pipe(role.as_bytes())?;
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
