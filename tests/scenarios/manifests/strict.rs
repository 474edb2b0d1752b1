//! The real API server accepts every shipped manifest and every example in the manual, with strict validation.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use picket_lab::installation::{
    CHART, documents, documents_in, files_below, kustomize, render, shipped,
};
use picket_lab::{Lab, Run, api_scenario, condition_is_true, wait_until};
use serde_json::json;

use super::{every_value, manual};

/// They have a kind, but are for Talos and for the kubelet. Every tuned lab's kubelets load the second.
const MACHINE_CONFIGURATION: [&str; 2] = ["talos/firewall.yaml", "tuned/kubelet.yaml"];
/// Where an Application and a HelmRelease hold values for the chart.
const EMBEDDED_VALUES: [&str; 2] = ["/spec/sources/0/helm/valuesObject", "/spec/values"];

/// All that a user could send to the API server by way of this file.
fn manifests_of(file: &Path) -> Result<Vec<String>> {
    let is_data = file.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json");
    let is_for_machine = MACHINE_CONFIGURATION.iter().any(|name| file.ends_with(name));
    if !is_data || file.starts_with(shipped(CHART)) || is_for_machine {
        return Ok(Vec::new());
    }
    let text = fs::read_to_string(file)?;
    if file.ends_with("kustomization.yaml") {
        return Ok(vec![kustomize(file.parent().context("it is in no folder")?)?]);
    }
    if file.ends_with("values.yaml") {
        return Ok(vec![render(&text)?]);
    }
    let objects = documents_in(file)?;
    // Such as Prometheus's own configuration.
    if objects.iter().all(|it| it.get("apiVersion").or(it.get("kind")).is_none()) {
        return Ok(Vec::new());
    }
    let values = objects.iter().flat_map(|it| EMBEDDED_VALUES.map(|path| it.pointer(path)));
    let rendered = values.flatten().map(|values| render(&values.to_string()));
    [Ok(text)].into_iter().chain(rendered).collect()
}

pub fn apply(lab: &Lab, manifest: &str) -> Result<()> {
    let mut kubectl = lab.admin_command("kubectl")?;
    kubectl.args(["apply", "--validate=strict", "--warnings-as-errors", "--filename=-"]);
    kubectl.args(["--server-side", "--force-conflicts"]).pipe(manifest.as_bytes()).map(drop)
}

/// Makes the kinds and the namespaces that the manifests need.
fn prepare(lab: &Lab, manifests: &[(String, String)]) -> Result<()> {
    let mut namespaces = BTreeSet::new();
    for (_, manifest) in manifests {
        let objects = documents(manifest)?;
        let named = objects.iter().filter_map(|it| it["metadata"]["namespace"].as_str());
        namespaces.extend(named.map(str::to_owned));
    }
    let namespace =
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    lab.apply(&namespaces.iter().map(namespace).collect::<Vec<_>>())?;

    let foreign = env::var_os("PICKET_FOREIGN_CRDS");
    let foreign = foreign.map_or(shipped("tests/manifests/foreign"), Into::into);
    lab.admin_command("kubectl")?.args(["create", "--filename"]).arg(foreign).run()?;
    apply(lab, &render("")?)?;
    wait_until("the CRDs to be established", Duration::from_secs(60), || {
        Ok(lab.list("crds")?.iter().all(|crd| condition_is_true(crd, "Established")))
    })
}

/// A misspelt field is refused in a built-in kind, in one of ours, and in a foreign one.
fn control(lab: &Lab) -> Result<()> {
    for (file, field) in [
        ("kustomize/picket.yaml", "hostNetwork"),
        ("examples/external-ceph.yaml", "monitorSecret"),
        ("examples/openshift/scc.yaml", "seccompProfiles"),
    ] {
        let manifest = fs::read_to_string(shipped("deploy").join(file))?;
        let outcome = apply(lab, &manifest.replace(&format!("{field}:"), "misspelt:"));
        let is_refused = outcome.as_ref().is_err_and(|it| it.to_string().contains("misspelt"));
        ensure!(is_refused, "{file} with a misspelt {field}: {outcome:?}");
    }
    Ok(())
}

#[test]
fn the_api_server_accepts_every_shipped_manifest() -> Result<()> {
    let mut manifests = vec![("the chart with every value".to_owned(), render(&every_value()?)?)];
    for file in files_below(&shipped("deploy"))? {
        let name = file.display().to_string();
        let found = manifests_of(&file).with_context(|| name.clone())?;
        manifests.extend(found.into_iter().map(|manifest| (name.clone(), manifest)));
    }
    api_scenario(|lab| {
        prepare(lab, &manifests)?;
        let mut refusals = Vec::new();
        for (name, manifest) in &manifests {
            eprintln!("applying {name}");
            refusals.extend(apply(lab, manifest).err().map(|error| format!("{name}: {error}")));
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
        manual::apply_every_example(lab)?;
        control(lab)
    })
}
