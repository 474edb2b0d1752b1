//! The lists that need no program. Flags, metrics and JSON are checked in each program's tests.

use std::fs;

use picket_released::{Sources, assert_kept, checkout, fields};
use serde_json::json;

#[test]
fn no_released_field_is_gone() {
    let definitions = json!(picket_api::crds::definitions());
    for kind in ["CephBackend", "FailoverPolicy", "NodeHealth", "Failover"] {
        let mut specs = definitions.as_array().unwrap().iter().map(|it| &it["spec"]);
        let spec = specs.find(|it| it["names"]["kind"] == kind).expect(kind);
        let mut versions = spec["versions"].as_array().unwrap().iter();
        let version = versions.find(|it| it["name"] == "v1" && it["served"] == true).expect("v1");
        assert_kept("fields", kind, fields(&version["schema"]["openAPIV3Schema"]));
    }
}

#[test]
fn no_released_helm_value_is_gone() {
    let schema = fs::read(checkout().join("deploy/helm/picket/values.schema.json")).unwrap();
    assert_kept("values", "chart", fields(&serde_json::from_slice(&schema).unwrap()));
}

#[test]
fn no_released_reason_is_gone() {
    for (owner, folder) in [
        ("api", "api/src"),
        ("agent", "agent/src"),
        ("fencer", "fencer/src"),
        ("plugin", "fencer/plugin/src"),
    ] {
        assert_kept("reasons", owner, Sources::read(&checkout(), &[folder]).words);
    }
}

#[test]
fn no_released_value_of_the_label_action_is_gone() {
    let variants = Sources::read(&checkout(), &["fencer/src"]).variants;
    let actions = variants.iter().filter_map(|it| it.strip_prefix("Action::"));
    assert_kept("metrics", "action", actions.map(str::to_owned).collect());
}
