//! The manual's page on the fields that users set, generated from the CRDs.

use std::fmt::Write;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

const INTRODUCTION: &str = "\
# Configuration

<!-- Generated from api/src by `make generate`. Do not edit. -->

Every field that you can set. The kinds are cluster-scoped, in `picket.dev/v1`, and the API server refuses an
invalid value. The [reference](reference.md) has a whole `Failover`, and the labels and annotations that Picket reads.
The chart's [`values.yaml`](../deploy/helm/picket/values.yaml) explains each Helm value.
";

/// Picket alone writes these.
const LEFT_OUT: [&str; 3] = ["NodeHealth", "trigger", "evidence"];

/// Fails if a field has no description.
pub fn configuration(
    crds: &[CustomResourceDefinition],
) -> Result<String, Box<dyn std::error::Error>> {
    let mut page = INTRODUCTION.to_owned();
    for crd in crds {
        let kind = &crd.spec.names.kind;
        if LEFT_OUT.contains(&kind.as_str()) {
            continue;
        }
        let crd = json!(crd);
        let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        writeln!(page, "\n## {kind}\n\n{}\n", description(kind, spec)?)?;
        page += "| Field of `spec` | Takes | Meaning |\n|---|---|---|\n";
        rows("", spec, &mut page)?;
    }
    Ok(page)
}

fn rows(prefix: &str, object: &Value, page: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    let is_required =
        |name: &str| object["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    let fields = object["properties"].as_object().into_iter().flatten();
    let mut fields: Vec<_> =
        fields.filter(|(name, _)| !LEFT_OUT.contains(&name.as_str())).collect();
    fields.sort_by_key(|(name, _)| (!is_required(name), *name));
    for (name, field) in fields {
        let path = format!("{prefix}{name}");
        let required = if is_required(name) { " (required)" } else { "" };
        let (takes, meaning) = (takes(field), description(&path, field)?);
        writeln!(page, "| `{path}`{required} | {takes} | {meaning} |")?;
        if !is_selector(field) {
            rows(&format!("{path}."), field, page)?;
        }
    }
    Ok(())
}

fn description(path: &str, field: &Value) -> Result<String, String> {
    let text = field["description"].as_str().ok_or(format!("{path} needs a doc comment"))?;
    Ok(text.replace('\n', " "))
}

fn is_selector(field: &Value) -> bool {
    field["properties"]["matchLabels"].is_object()
}

fn takes(field: &Value) -> String {
    let rule = field["x-kubernetes-validations"][0]["message"].as_str();
    if let Some(form) = rule.and_then(|message| message.strip_prefix("must be ")) {
        return form.to_owned();
    }
    if let Some(words) = field["enum"].as_array() {
        let words = words.iter().filter_map(Value::as_str).map(|word| format!("`{word}`"));
        return words.collect::<Vec<_>>().join(", ");
    }
    match field["type"].as_str().unwrap_or_default() {
        "object" if is_selector(field) => "a label selector".into(),
        "object" => String::new(),
        "boolean" => "`true`, `false`".into(),
        "array" => format!("a list of up to {}", field["maxItems"]),
        "integer" => {
            let [least, most] = ["minimum", "maximum"].map(|it| field[it].as_f64().unwrap_or(0.0));
            format!("{least} to {most}")
        }
        _ if field["format"] == "date-time" => "an RFC 3339 time".into(),
        _ => format!("up to {} characters", field["maxLength"]),
    }
}
