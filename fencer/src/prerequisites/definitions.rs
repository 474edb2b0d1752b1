//! Whether the installed CRDs can store all that this release writes.
//!
//! The API server drops a field that its CRD does not know, without a word. For a `Failover` that
//! could be the record of a fence.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, ResourceExt};
use picket_daemon::client::call;
use serde_json::{Value, json};

use super::Lack;

/// `Err` when the API server does not say.
pub async fn lack(client: &Client) -> kube::Result<Option<Lack>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let mut pairs = Vec::new();
    for ours in picket_api::crds::definitions() {
        match call(api.get_opt(&ours.name_any())).await {
            // That is reported as a missing permission, and is no reason to stand still.
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            installed => pairs.push((ours, installed?)),
        }
    }
    Ok(judge(&pairs))
}

fn judge(pairs: &[(CustomResourceDefinition, Option<CustomResourceDefinition>)]) -> Option<Lack> {
    let missing = pairs.iter().filter(|(_, installed)| installed.is_none());
    let missing: Vec<_> = missing.map(|(ours, _)| ours.name_any()).collect();
    if !missing.is_empty() {
        return Some(Lack::CrdMissing(missing));
    }
    pairs.iter().find_map(|(ours, installed)| {
        let lacks = shortfall(ours, installed.as_ref()?)?;
        Some(Lack::CrdOutdated { name: ours.name_any(), lacks })
    })
}

fn shortfall(
    ours: &CustomResourceDefinition,
    installed: &CustomResourceDefinition,
) -> Option<String> {
    ours.spec.versions.iter().find_map(|ours| {
        let mut served = installed.spec.versions.iter().filter(|version| version.served);
        let Some(theirs) = served.find(|version| version.name == ours.name) else {
            return Some(format!("the version {}", ours.name));
        };
        if theirs.subresources.as_ref().is_none_or(|it| it.status.is_none()) {
            return Some("the status subresource".to_owned());
        }
        let [ours, theirs] = [ours, theirs].map(|it| json!(it.schema)["openAPIV3Schema"].take());
        first_unknown("", &ours, &theirs)
    })
}

/// The first field, or value of an enum, that `installed` does not have.
fn first_unknown(path: &str, ours: &Value, installed: &Value) -> Option<String> {
    let field = || path.trim_start_matches('.');
    if installed.is_null() {
        return Some(format!("the field {}", field()));
    }
    if installed["x-kubernetes-preserve-unknown-fields"] == true {
        return None;
    }
    if let (Some(ours), Some(known)) = (ours["enum"].as_array(), installed["enum"].as_array())
        && let Some(value) = ours.iter().find(|value| !known.contains(value))
    {
        return Some(format!("the value {value} of {}", field()));
    }
    let elements =
        ["items", "additionalProperties"].into_iter().filter(|key| ours[key].is_object());
    let mut elements = elements.map(|key| first_unknown(path, &ours[key], &installed[key]));
    let mut fields = ours["properties"].as_object().into_iter().flatten();
    elements.find_map(|unknown| unknown).or_else(|| {
        fields.find_map(|(name, schema)| {
            first_unknown(&format!("{path}.{name}"), schema, &installed["properties"][name])
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";

    /// What is said when this has been done to the CRD of `Failover`.
    fn after(pointer: &str, change: impl Fn(&mut Value)) -> Option<String> {
        let pairs = picket_api::crds::definitions().map(|ours| {
            let mut installed = json!(ours);
            if ours.spec.names.kind == "Failover" {
                change(installed.pointer_mut(pointer).unwrap());
            }
            (ours, serde_json::from_value(installed).unwrap())
        });
        judge(&pairs).map(|lack| lack.to_string())
    }

    #[test]
    fn the_same_or_a_newer_definition_will_do() {
        assert_eq!(after("", |_| ()), None);
        assert_eq!(after(STATUS, |fields| fields["later"] = json!({"type": "string"})), None);
    }

    #[test]
    fn what_an_older_definition_lacks_is_named() {
        let fence = format!("{STATUS}/fences/items/properties");
        for (said, expected) in [
            (after("", |crd| *crd = Value::Null), "missing: failovers.picket.dev;"),
            (after("/spec/versions/0", |it| it["served"] = json!(false)), "the version v1"),
            (after("/spec/versions/0", |it| it["subresources"] = json!({})), "status subresource"),
            (
                after(&fence, |it| drop(it.as_object_mut().unwrap().remove("unanswered"))),
                "the field status.fences.unanswered",
            ),
            (
                after(&fence, |it| drop(it["state"]["enum"].as_array_mut().unwrap().remove(0))),
                "the value \"Planned\" of status.fences.state",
            ),
        ] {
            assert!(said.as_ref().is_some_and(|said| said.contains(expected)), "{said:?}");
        }
    }
}
