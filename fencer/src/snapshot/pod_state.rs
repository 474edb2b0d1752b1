//! How far a pod has come on its way to Ready.

use k8s_openapi::api::core::v1::{self as core, Event, PodCondition, PodStatus};
use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Controller;
use picket_daemon::clip;

use super::pod::controller_of;
use super::pod_volumes::{self, PodVolume};

/// The scheduler and the kubelet may say any amount.
const MAX_MESSAGE: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct PodState {
    pub name: String,
    pub uid: String,
    pub controller: Option<Controller>,
    pub created: Timestamp,
    pub node: Option<String>,
    pub volumes: Vec<PodVolume>,
    pub stage: Stage,
    /// Whether this fencer has had its kubelet try again to start it.
    pub was_retried: bool,
}

/// A string is what Kubernetes says about it.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Unscheduled(String),
    /// It has a node, and nothing runs yet.
    Starting,
    NotAttached(String),
    NotMounted(String),
    NotReady(String),
    /// Since then, by its node's clock. One that has run to its end counts.
    Ready(Option<Timestamp>),
}

impl PodState {
    /// `None` for one that will never be Ready.
    pub fn from_api(pod: core::Pod) -> Option<Self> {
        let (metadata, spec) = (pod.metadata, pod.spec.unwrap_or_default());
        let status = pod.status.unwrap_or_default();
        if metadata.deletion_timestamp.is_some() || status.phase.as_deref() == Some("Failed") {
            return None;
        }
        let node = spec.node_name.clone().filter(|name| !name.is_empty());
        let (controller, name) = (controller_of(&metadata), metadata.name?);
        Some(Self {
            uid: metadata.uid.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            volumes: pod_volumes::of(&name, &spec).shared,
            stage: Stage::of(&status, node.is_some()),
            was_retried: false,
            name,
            controller,
            node,
        })
    }

    /// Only events say why a pod's volumes are not there. The latest counts.
    pub fn explain_by(&mut self, events: &[Event]) {
        let stage = |event: &Event| {
            let message = short(event.message.as_deref());
            match event.reason.as_deref()? {
                "FailedAttachVolume" => Some(Stage::NotAttached(message)),
                "FailedMount" | "FailedMapVolume" => Some(Stage::NotMounted(message)),
                "SuccessfulAttachVolume" | "Pulling" | "Pulled" => Some(Stage::Starting),
                _ => None,
            }
        };
        let own = events.iter().filter(|it| it.involved_object.uid.as_ref() == Some(&self.uid));
        let said = own.filter_map(|it| Some((&it.last_timestamp, stage(it)?)));
        if let (Stage::Starting, Some((_, latest))) = (&self.stage, said.max_by_key(|it| it.0)) {
            self.stage = latest;
        }
    }
}

fn short(message: Option<&str>) -> String {
    clip(message.unwrap_or_default().trim(), MAX_MESSAGE).to_owned()
}

impl Stage {
    fn of(status: &PodStatus, has_node: bool) -> Self {
        let condition =
            |type_: &str| status.conditions.iter().flatten().find(|it| it.type_ == type_);
        let said = |it: Option<&PodCondition>| short(it.and_then(|it| it.message.as_deref()));
        let ready = condition("Ready");
        if ready.is_some_and(|it| it.status == "True")
            || status.phase.as_deref() == Some("Succeeded")
        {
            return Self::Ready(ready.and_then(|it| Some(it.last_transition_time.as_ref()?.0)));
        }
        if !has_node {
            return Self::Unscheduled(said(condition("PodScheduled")));
        }
        let containers = [&status.init_container_statuses, &status.container_statuses];
        let containers = containers.into_iter().flatten().flatten();
        let trouble = containers.clone().find_map(|container| {
            let reason = container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()?;
            let is_usual = ["ContainerCreating", "PodInitializing"].contains(&reason);
            (!is_usual).then(|| short(Some(&format!("container {} has {reason}", container.name))))
        });
        let has_run = containers.flat_map(|it| &it.state).any(|state| state.waiting.is_none());
        trouble.or(has_run.then(|| said(ready))).map_or(Self::Starting, Self::NotReady)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(node: Value, status: Value) -> Option<PodState> {
        let spec = json!({"containers": [], "nodeName": node});
        let pod = json!({"metadata": {"name": "db", "uid": "1"}, "spec": spec, "status": status});
        PodState::from_api(serde_json::from_value(pod).unwrap())
    }

    #[test]
    fn the_stage_is_the_first_that_the_pod_has_not_passed() {
        let condition =
            |type_, status| json!([{"type": type_, "status": status, "message": "why"}]);
        let in_state = |state| json!({"conditions": condition("Ready", "False"), "containerStatuses": [{"name": "c", "state": state}]});
        let waiting = |reason| in_state(json!({"waiting": {"reason": reason}}));
        for (status, expected) in [
            (json!({}), Some(Stage::Starting)),
            (waiting("ContainerCreating"), Some(Stage::Starting)),
            (waiting("ErrImagePull"), Some(Stage::NotReady("container c has ErrImagePull".into()))),
            (in_state(json!({"running": {}})), Some(Stage::NotReady("why".into()))),
            (json!({"conditions": condition("Ready", "True")}), Some(Stage::Ready(None))),
            (json!({"phase": "Succeeded"}), Some(Stage::Ready(None))),
            (json!({"phase": "Failed"}), None),
        ] {
            assert_eq!(pod(json!("n1"), status).map(|it| it.stage), expected);
        }
        let unscheduled =
            pod(Value::Null, json!({"conditions": condition("PodScheduled", "False")}));
        assert_eq!(unscheduled.unwrap().stage, Stage::Unscheduled("why".into()));
    }

    #[test]
    fn only_the_latest_of_its_own_events_says_what_its_volumes_wait_for() {
        let event = |uid, second, reason| {
            let time = format!("2030-01-01T00:00:0{second}Z");
            let event = json!({"involvedObject": {"uid": uid}, "lastTimestamp": time, "reason": reason, "message": "why"});
            serde_json::from_value::<Event>(event).unwrap()
        };
        let mut events = vec![event("2", 9, "FailedMount"), event("1", 9, "Scheduled")];
        for (second, reason, expected) in [
            (1, "FailedAttachVolume", Stage::NotAttached("why".into())),
            (2, "SuccessfulAttachVolume", Stage::Starting),
            (3, "FailedMount", Stage::NotMounted("why".into())),
        ] {
            events.insert(0, event("1", second, reason));
            let mut pod = pod(json!("n1"), json!({})).unwrap();
            pod.explain_by(&events);
            assert_eq!(pod.stage, expected);
        }
    }
}
