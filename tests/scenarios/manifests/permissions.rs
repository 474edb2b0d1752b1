//! What the chart lets each daemon do.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use picket_fencer::prerequisites::permissions::{Permission, needed};
use picket_lab::PICKET_NAMESPACE;
use serde_json::Value;

use super::{every_value, items, objects};

const CREATIVE_VERBS: &[&str] = &["create", "update", "patch", "bind", "escalate", "impersonate"];
/// The status of a pod is not among them.
const CORE_WORKLOADS: &[&str] = &["pods", "replicationcontrollers", "serviceaccounts"];
const WORKLOAD_AND_RBAC_GROUPS: &[&str] = &[".apps", ".batch", ".rbac.authorization.k8s.io"];

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

fn permissions_of(rule: &Value, namespace: Option<&str>) -> Vec<Permission> {
    let names: Vec<_> = strings(&rule["resourceNames"]).map(Some).collect();
    let names = if names.is_empty() { vec![None] } else { names };
    let mut permissions = Vec::new();
    for group in strings(&rule["apiGroups"]) {
        for resource in strings(&rule["resources"]) {
            let (kind, part) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
            let dot = if group.is_empty() { "" } else { "." };
            for verb in strings(&rule["verbs"]) {
                permissions.extend(names.iter().map(|name| Permission {
                    verb: verb.into(),
                    resource: format!("{kind}{dot}{group}{part}"),
                    name: name.map(Into::into),
                    namespace: namespace.map(Into::into),
                }));
            }
        }
    }
    permissions
}

fn granted_to(account: &str) -> Result<BTreeSet<Permission>> {
    let objects = objects(&every_value()?)?;
    let binds_it = |it: &&Value| items(&it["subjects"]).any(|subject| subject["name"] == account);
    let mut granted = BTreeSet::new();
    for binding in objects.iter().filter(binds_it) {
        let namespace = &binding["metadata"]["namespace"];
        let role = objects.iter().find(|it| {
            it["kind"] == binding["roleRef"]["kind"]
                && it["metadata"]["name"] == binding["roleRef"]["name"]
                && it["metadata"]["namespace"] == *namespace
        });
        let role = role.with_context(|| format!("{binding} names a role from elsewhere"))?;
        let rules = items(&role["rules"]);
        granted.extend(rules.flat_map(|rule| permissions_of(rule, namespace.as_str())));
    }
    Ok(granted)
}

#[test]
fn neither_daemon_can_create_rbac_or_workloads() -> Result<()> {
    for account in ["picket-agent", "picket-fencer"] {
        let granted = granted_to(account)?;
        assert!(!granted.is_empty());
        for permission in granted {
            let Permission { verb, resource, .. } = &permission;
            let is_creative = CREATIVE_VERBS.contains(&verb.as_str())
                && (CORE_WORKLOADS.contains(&resource.as_str())
                    || WORKLOAD_AND_RBAC_GROUPS.iter().any(|group| resource.contains(group)));
            let has_wildcard = permission.to_string().contains('*');
            assert!(!is_creative && !has_wildcard, "{account} may {permission}");
        }
    }
    Ok(())
}

#[test]
fn the_fencer_is_granted_exactly_what_it_checks_for() -> Result<()> {
    let (granted, mut needed) = (granted_to("picket-fencer")?, needed(PICKET_NAMESPACE));
    // A backend that names it checks for this one.
    let (verb, resource, name) =
        ("get".into(), "configmaps".into(), Some("ceph-csi-config-rbd".into()));
    needed.insert(Permission { verb, resource, name, namespace: None });
    let differences: Vec<_> = granted.symmetric_difference(&needed).collect();
    assert!(differences.is_empty(), "granted or needed, but not both: {differences:#?}");
    Ok(())
}
