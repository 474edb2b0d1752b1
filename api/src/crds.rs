//! The CustomResourceDefinitions, as the Helm chart ships them.

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::{CephBackend, Failover, FailoverPolicy, NodeHealth};

/// All four definitions as one YAML stream.
pub fn yaml() -> Result<String, Box<dyn std::error::Error>> {
    let mut stream = String::from("# Generated from api/src by `make crds`. Do not edit.\n");
    for crd in [CephBackend::crd(), FailoverPolicy::crd(), NodeHealth::crd(), Failover::crd()] {
        let mut crd = serde_json::to_value(crd)?;
        // Deleting a CRD deletes its objects, and with them the record of every standing fence.
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        translate_formats(&mut crd);
        stream += "---\n";
        stream += &serde_saphyr::to_string(&crd)?;
    }
    Ok(stream)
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
