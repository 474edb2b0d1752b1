//! The CustomResourceDefinitions, as the Helm chart ships them.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::remediation::FailoverRemediationTemplate;
use crate::{CephBackend, Failover, FailoverPolicy, FailoverRemediation, NodeHealth};

/// Of the kinds without which the fencer cannot work.
pub fn names() -> [&'static str; 4] {
    [
        CephBackend::crd_name(),
        FailoverPolicy::crd_name(),
        NodeHealth::crd_name(),
        Failover::crd_name(),
    ]
}

/// Straight from the types. [`yaml`] has them as they are installed.
pub fn definitions() -> [CustomResourceDefinition; 4] {
    [CephBackend::crd(), FailoverPolicy::crd(), NodeHealth::crd(), Failover::crd()]
}

/// Those definitions, and the two for NodeHealthCheck, as one YAML stream.
pub fn yaml() -> Result<String, Box<dyn std::error::Error>> {
    let mut stream = String::from("# Generated from api/src by `make crds`. Do not edit.\n");
    let for_remediation = [FailoverRemediation::crd(), FailoverRemediationTemplate::crd()];
    for crd in definitions().into_iter().chain(for_remediation) {
        let mut crd = serde_json::to_value(crd)?;
        // Deleting a CRD deletes its objects, and with them the record of every standing fence.
        crd["metadata"]["annotations"] = json!({
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        });
        translate_formats(&mut crd);
        stream += "---\n";
        stream += &serde_saphyr::to_string(&crd)?;
    }
    Ok(stream)
}

/// What each program's `crds` does.
pub fn print() -> ExitCode {
    let printed = yaml().and_then(|yaml| match std::io::stdout().write_all(yaml.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    });
    printed.map_or_else(
        |error| {
            eprintln!("error: cannot print the CRDs: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn translate_formats(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(translate_formats),
        Value::Object(schema) => {
            schema.values_mut().for_each(translate_formats);
            translate_format(schema);
        }
        _ => {}
    }
}

/// Replaces a format of Rust's, which the API server would warn about and not check.
fn translate_format(schema: &mut Map<String, Value>) {
    match schema.get("format").and_then(Value::as_str) {
        Some("ip") => {
            schema.remove("format");
            schema.insert("maxLength".into(), json!(45));
            let rule = json!([{"rule": "isIP(self)", "message": "must be an IP address"}]);
            schema.insert("x-kubernetes-validations".into(), rule);
        }
        Some(format) if format.starts_with("uint") => {
            schema.insert("format".into(), json!("int64"));
        }
        _ => {}
    }
}
