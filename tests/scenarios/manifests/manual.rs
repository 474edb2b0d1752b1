//! The YAML in the manual. A block is a whole object, or its first line names what it is a part of.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use picket_lab::Lab;
use picket_lab::installation::{documents, files_below, render, shipped};
use serde_json::{Value, json};

use super::strict::apply;

/// The least that has to be around a part of this kind.
fn smallest(kind: &str) -> Result<Value> {
    let (version, spec) = match kind {
        "FailoverPolicy" => ("picket.dev/v1", json!({"mode": "Enforce"})),
        "CephBackend" => ("picket.dev/v1", json!({"namespace": "ceph", "clusterID": "ceph"})),
        "CephCluster" => ("ceph.rook.io/v1", json!({})),
        _ => bail!("it begins with a comment that names no kind"),
    };
    Ok(json!({"apiVersion": version, "kind": kind, "metadata": {"name": "manual"}, "spec": spec}))
}

fn apply_example(lab: &Lab, block: &str) -> Result<()> {
    let mut object = documents(block)?.remove(0);
    match block.lines().next().and_then(|line| line.strip_prefix("# ")) {
        Some("Helm values") => return apply(lab, &render(block)?),
        Some(kind) => {
            let part = object["spec"].as_object().context("it has no spec")?.clone();
            object = smallest(kind)?;
            part.into_iter().for_each(|(field, value)| object["spec"][field] = value);
        }
        None => {}
    }
    // A policy that needs a privileged agent draws a warning, which its page explains.
    lab.apply(std::slice::from_ref(&object))?;
    // A status is checked only when it is written as one.
    if let Some(status) = object.get("status") {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
        let name = [kind, name].map(Option::unwrap_or_default).join("/");
        lab.patch(&format!("{name} --subresource=status"), &json!({"status": status}))?;
    }
    Ok(())
}

pub fn apply_every_example(lab: &Lab) -> Result<()> {
    let mut applied = 0;
    for page in files_below(&shipped("docs"))?.into_iter().chain([shipped("README.md")]) {
        let text = fs::read_to_string(&page)?;
        for (block, _) in text.split("```yaml\n").skip(1).filter_map(|it| it.split_once("```")) {
            apply_example(lab, block).with_context(|| format!("{}:\n{block}", page.display()))?;
            applied += 1;
        }
    }
    ensure!(applied > 0, "the manual has no YAML");
    let misspelt = apply_example(lab, "# FailoverPolicy\nspec: {healVolume: true}");
    ensure!(misspelt.is_err(), "a misspelt field is accepted");
    Ok(())
}
