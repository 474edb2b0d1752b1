//! What a pod's tolerations let it do.

use k8s_openapi::api::core::v1::{PodSpec, Taint, Toleration};
use picket_api::failover::FENCED_TAINT;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let is_blank_or = |field, value: &str| ["", value].contains(&&*text(field));
    is_blank_or(&toleration.key, &taint.key)
        && is_blank_or(&toleration.effect, &taint.effect)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

fn first_for<'s>(spec: &'s PodSpec, key: &str, effect: &str) -> Option<&'s Toleration> {
    let taint = Taint { key: key.into(), effect: effect.into(), ..Default::default() };
    spec.tolerations.iter().flatten().find(|it| tolerates(it, &taint))
}

pub(super) fn tolerates_fence(spec: &PodSpec) -> bool {
    first_for(spec, FENCED_TAINT, "NoSchedule").is_some()
}

/// `None` for ever. Kubernetes goes by the first toleration that matches.
pub(super) fn seconds_on_unreachable(spec: &PodSpec) -> Option<u64> {
    let seconds =
        first_for(spec, UNREACHABLE, "NoExecute").map_or(Some(0), |it| it.toleration_seconds);
    seconds.map(|seconds| seconds.try_into().unwrap_or(0))
}
