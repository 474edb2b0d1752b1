//! A `Failover` that a later release has written.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::Resource;
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, FailoverStatus, FenceState, Phase, WAITING};
use picket_daemon::clip;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The reason of `Waiting` in the snapshot's copy of a `Failover` that this release cannot read
/// whole. That copy is never written back.
pub const UNSUPPORTED: &str = "UnsupportedVersion";
/// The value is another program's, and goes into an event.
const MAX_COMPLAINT: usize = 200;

/// What this release does not know about the failover, if there is anything.
pub fn unsupported(failover: &Failover) -> Option<&Condition> {
    failover.waiting().filter(|waiting| waiting.reason == UNSUPPORTED)
}

/// A `Failover` of any release, to list and watch in its place. See [`read_failover`].
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Failover)]
#[serde(try_from = "Value")]
pub struct AnyFailover {
    metadata: ObjectMeta,
    spec: FailoverSpec,
    status: Option<FailoverStatus>,
}

impl TryFrom<Value> for AnyFailover {
    type Error = &'static str;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        let Failover { metadata, spec, status } =
            read_failover(object).ok_or("it names no node")?;
        Ok(Self { metadata, spec, status })
    }
}

impl From<AnyFailover> for Failover {
    fn from(AnyFailover { metadata, spec, status }: AnyFailover) -> Self {
        Self { metadata, spec, status }
    }
}

/// Reads all of a `Failover` that this release understands. `None` if it names no node.
///
/// An unknown trigger reads as `Manual`, a phase as `Quarantined` and a fence's state as `Planned`.
/// Anything else that is unknown is left out. Unless it has finished, it is then [`unsupported`].
pub fn read_failover(mut object: Value) -> Option<Failover> {
    if let Ok(failover) = Failover::deserialize(&object) {
        return Some(failover);
    }
    let mut unknown = Vec::new();
    let spec = object.get_mut("spec")?;
    let node = json!({"nodeName": spec.get("nodeName")?});
    keep_readable::<FailoverSpec>(spec, "spec", &node, &mut unknown);
    if let Some(status) = object.get_mut("status") {
        replace_unreadable(
            status.get_mut("phase"),
            Phase::Quarantined,
            "status.phase",
            &mut unknown,
        );
        for list in ["fences", "ceded"] {
            for fence in status.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let field = format!("status.{list}.state");
                replace_unreadable(
                    fence.get_mut("state"),
                    FenceState::Planned,
                    &field,
                    &mut unknown,
                );
            }
        }
        keep_readable::<FailoverStatus>(status, "status", &json!({}), &mut unknown);
    }
    let mut failover = Failover::deserialize(object).ok()?;
    if !failover.phase().is_finished() {
        mark_unsupported(&mut failover, unknown.first()?);
    }
    Some(failover)
}

/// Names the field and its value, if the value cannot be read.
fn complaint<T: DeserializeOwned>(value: &Value, field: &str) -> Option<String> {
    let error = T::deserialize(value).err()?.to_string();
    let what = error.split(", expected").next().unwrap_or_default();
    Some(format!("{field}: {}", clip(what, MAX_COMPLAINT)))
}

fn replace_unreadable<T: DeserializeOwned + serde::Serialize>(
    value: Option<&mut Value>,
    fallback: T,
    field: &str,
    unknown: &mut Vec<String>,
) {
    if let Some(value) = value
        && let Some(complaint) = complaint::<T>(value, field)
    {
        unknown.push(complaint);
        *value = json!(fallback);
    }
}

/// Drops each field, or item of a list, that cannot be read in a `T` that has `required` besides.
fn keep_readable<T: DeserializeOwned>(
    object: &mut Value,
    path: &str,
    required: &Value,
    unknown: &mut Vec<String>,
) {
    let mut is_readable = |field: &str, value: Value| {
        let mut alone = required.clone();
        alone[field] = value;
        complaint::<T>(&alone, &format!("{path}.{field}")).map(|it| unknown.push(it)).is_none()
    };
    let Some(fields) = object.as_object_mut() else { return };
    fields.retain(|field, value| {
        if let Value::Array(items) = value {
            items.retain(|item| is_readable(field, json!([item])));
        }
        is_readable(field, value.clone())
    });
}

fn mark_unsupported(failover: &mut Failover, unknown: &str) {
    let created = failover.metadata.creation_timestamp.clone();
    let conditions = &mut failover.status.get_or_insert_default().conditions;
    conditions.retain(|condition| condition.type_ != WAITING);
    let waiting = Condition {
        type_: WAITING.into(),
        status: "True".into(),
        reason: UNSUPPORTED.into(),
        message: format!(
            "this version of Picket cannot read it ({unknown}); its fence stays; upgrade the fencer and the plugin"
        ),
        last_transition_time: created.unwrap_or(Time(Default::default())),
        observed_generation: failover.metadata.generation,
    };
    conditions.insert(0, waiting);
}

#[cfg(test)]
mod tests {
    use kube::core::DeserializeGuard;
    use picket_api::failover::Trigger;

    use super::*;

    fn fence(name: &str, state: &str) -> Value {
        let secret = json!({"name": "s", "namespace": "rook-ceph"});
        let via = json!({"driver": "rbd.csi.ceph.com", "clusterID": "c", "secret": secret});
        json!({"name": name, "backend": "ceph", "via": via, "cidrs": ["10.1.0.2/32"], "covers": [], "state": state})
    }

    /// With these values replaced, and read as a watch reads it.
    fn read_with(edits: &[(&str, Value)]) -> Option<Failover> {
        let pod = json!({"namespace": "default", "name": "db", "uid": "u", "outcome": "Moved"});
        let mut object = json!({
            "apiVersion": "picket.dev/v1",
            "kind": "Failover",
            "metadata": {"name": "f", "resourceVersion": "7"},
            "spec": {"nodeName": "n2", "trigger": "Silence", "override": "NodeIsOff"},
            "status": {
                "phase": "Evacuating",
                "machine": {"nodeUID": "u", "systemUUID": "m", "bootIDs": ["b"]},
                "fences": [fence("a", "Confirmed"), fence("b", "Confirmed")],
                "pods": [pod],
            },
        });
        for (pointer, value) in edits {
            *object.pointer_mut(pointer).unwrap() = value.clone();
        }
        let guard: DeserializeGuard<AnyFailover> = serde_json::from_value(object).unwrap();
        guard.0.ok().map(Failover::from)
    }

    #[test]
    fn an_unknown_value_anywhere_is_named_and_the_fences_are_kept() {
        assert_eq!(unsupported(&read_with(&[]).unwrap()), None);
        for pointer in [
            "/spec/trigger",
            "/spec/override",
            "/status/phase",
            "/status/fences/1/state",
            "/status/pods/0/outcome",
        ] {
            let failover = read_with(&[(pointer, json!("Novel"))]).unwrap();
            let message = &unsupported(&failover).unwrap().message;
            assert!(message.contains("`Novel`") && message.contains("upgrade"), "{message}");
            assert_eq!(failover.metadata.resource_version.as_deref(), Some("7"));
            assert_eq!((failover.spec.node_name.as_str(), failover.fences().len()), ("n2", 2));
            assert_eq!(failover.status.unwrap().machine.unwrap().system_uuid, "m");
        }
    }

    #[test]
    fn what_is_unknown_reads_as_what_keeps_the_fence() {
        let pointers =
            ["/spec/trigger", "/spec/override", "/status/phase", "/status/fences/1/state"];
        let failover = read_with(&pointers.map(|pointer| (pointer, json!("Novel")))).unwrap();
        assert_eq!((failover.spec.trigger, failover.spec.override_), (Trigger::Manual, None));
        assert_eq!(failover.phase(), Phase::Quarantined);
        let states: Vec<_> = failover.fences().iter().map(|fence| fence.state).collect();
        assert_eq!(states, [FenceState::Confirmed, FenceState::Planned]);
    }

    #[test]
    fn a_fence_that_cannot_be_read_does_not_take_the_others_with_it() {
        let failover = read_with(&[("/status/fences/0/via", json!({"monitors": []}))]).unwrap();
        assert_eq!(failover.fences().iter().map(|it| &it.name).collect::<Vec<_>>(), ["b"]);
        assert!(unsupported(&failover).is_some());
    }

    #[test]
    fn one_that_has_finished_waits_for_nothing() {
        let edits = [("/spec/trigger", json!("Novel")), ("/status/phase", json!("Completed"))];
        assert_eq!(read_with(&edits).unwrap().waiting(), None);
    }

    #[test]
    fn one_that_names_no_node_cannot_be_read() {
        assert_eq!(read_with(&[("/spec/nodeName", json!(2))]), None);
    }
}
