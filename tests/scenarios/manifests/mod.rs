//! What is shipped under `deploy`. Only `strict` needs a lab, and of that only the control plane.

mod chart;
mod manual;
mod permissions;
mod platforms;
mod strict;
mod values;

use std::fs;

use anyhow::{Context, Result};
use picket_lab::installation::{documents, render, shipped};
use serde_json::Value;

/// A values file that sets every value, and turns every option on.
fn every_value() -> Result<String> {
    Ok(fs::read_to_string(shipped("tests/manifests/every-value.yaml"))?)
}

fn objects(values: &str) -> Result<Vec<Value>> {
    documents(&render(values)?)
}

fn named<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    let found = objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name}"))
}

/// The pod templates of the agent and of the fencer.
fn pods(objects: &[Value]) -> Result<[&Value; 2]> {
    let agent = named(objects, "DaemonSet", "picket-agent")?;
    let fencer = named(objects, "Deployment", "picket-fencer")?;
    Ok([agent, fencer].map(|workload| &workload["spec"]["template"]))
}

/// The items of a list that may be absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
