//! Follows each moved pod until its replacement is Ready, also after the failover has ended.
//! Nothing else that a failover does depends on it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use picket_api::failover::{Finding, PodOutcome, PodRecord, Replacement, Trigger};
use picket_daemon::clip;

use super::draft::{Draft, api_error};
use super::slow_starts;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Topic};
use crate::plan::reason::{RECOVERED, Reason, finding};
use crate::plan::rules::only_fenced::MAX_WHY;
use crate::plan::timing::{
    NO_REPLACEMENT_FOR, PODS_TO_ACT, PODS_TO_WAIT, READ_REPLACEMENTS_OFTEN,
    READ_REPLACEMENTS_SELDOM, REPLACEMENT_DUE, REPLACEMENT_LATE,
};
use crate::snapshot::{PodState, Stage};

/// A string is what Kubernetes says.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Hold {
    #[error("its {0} has made no new pod; see its events, and whether it was scaled down")]
    NotCreated(String),
    #[error("it has no node yet: {0}")]
    Unschedulable(String),
    #[error("it has come to the fenced node again; check its tolerations and its spec.nodeName")]
    OnFencedNode,
    #[error("a volume is not attached: {0}")]
    NotAttached(String),
    #[error("a volume is not mounted: {0}")]
    NotMounted(String),
    #[error("its node has yet to attach and mount its volumes, or to start its containers")]
    Starting,
    #[error("{0}")]
    NotReady(String),
}

/// The new pods that are spoken for in this pass, each by the UID of the old pod's controller and
/// its own name, with the UID of the failover.
#[derive(Default)]
pub struct Claims(Option<BTreeMap<(String, String), String>>);

impl Claims {
    fn all(&mut self, facts: &Facts) -> &mut BTreeMap<(String, String), String> {
        self.0.get_or_insert_with(|| {
            let each = facts.snapshot.failovers.values().flat_map(|failover| {
                let done = failover.status.iter().flat_map(|status| &status.replacements);
                done.filter(|it| !it.is_followed()).filter_map(|it| {
                    Some(((it.controller.uid.clone(), it.name.clone()?), failover.uid()?))
                })
            });
            each.collect()
        })
    }
}

pub fn follow(draft: &mut Draft, claims: &mut Claims, plan: &mut Plan) {
    let mut followed: Vec<_> = draft.status.followed().collect();
    // A pod that was being deleted anyway may have no replacement, so the others choose first.
    followed.sort_by_key(|(_, it)| it.not_before.is_some());
    let is_yet_to_move = |it: &&Replacement| {
        draft.status.record_of(&it.replaces).is_some_and(|old| old.outcome == PodOutcome::Movable)
    };
    followed.retain(|(_, it)| {
        let mut others = draft.status.replacements.iter().filter(is_yet_to_move);
        it.not_before.is_none() || others.all(|other| other.controller != it.controller)
    });
    let found: Vec<_> = (followed.into_iter())
        .filter_map(|(old, last)| Some((old.clone(), look_for(draft, old, last, claims, plan)?)))
        .collect();
    if found.is_empty() || !draft.is_free_to_change() {
        return;
    }
    for (old, (replacement, pod)) in found {
        if let Some((pod, seconds)) = pod.zip(replacement.ready_after_seconds) {
            let (lost, node) = (draft.node_name(), pod.node.as_deref().unwrap_or_default());
            let start = match draft.failover.spec.evidence {
                Some(_) => format!("{lost} was lost"),
                None => format!("the failover of {lost} began"),
            };
            let message =
                format!("Ready on {node} in place of {}, {seconds} s after {start}", old.name);
            let (about, controller) =
                ([&*old.namespace, &pod.name, &pod.uid], pod.controller.as_ref());
            draft.tell(News::about_pod(about, controller, false, finding(RECOVERED, message)));
        }
        let stored = draft.status.replacements.iter_mut().filter(|it| it.replaces == old.uid);
        stored.for_each(|it| it.clone_from(&replacement));
    }
}

/// What is to be stored about the replacement, if that has changed, and its pod.
fn look_for<'a>(
    draft: &Draft<'a>,
    old: &PodRecord,
    last: &Replacement,
    claims: &mut Claims,
    plan: &mut Plan,
) -> Option<(Replacement, Option<&'a PodState>)> {
    let (facts, key) = (draft.facts, draft.key());
    let since = facts.since(&key, Topic::Following(old.uid.clone()));
    let is_late = facts.reached(since + REPLACEMENT_LATE);
    let period = if is_late { READ_REPLACEMENTS_SELDOM } else { READ_REPLACEMENTS_OFTEN };
    let pods = facts.pod_states(&old.namespace, since, period);
    let list = Action::ListPodStates { namespace: old.namespace.clone() };
    let (mut new, mut pod) = (last.clone(), None);
    if let Some(error) = api_error(facts, &list.key()) {
        facts.recall(&key, Topic::NoReplacement(old.uid.clone()));
        new.waiting = Some(error);
    } else {
        let claims = claims.all(facts);
        let named = |pod: &PodState| (last.controller.uid.clone(), pod.name.clone());
        pod = likeliest(draft, old, last, pods?, |pod| claims.get(&named(pod)).cloned());
        if let Some(pod) = pod {
            claims.entry(named(pod)).or_insert(key.clone());
            plan.actions.extend(slow_starts::retry(draft, &old.namespace, pod));
        }
        (new.name, new.node) = (pod.map(|it| it.name.clone()), pod.and_then(|it| it.node.clone()));
        let patience =
            if last.not_before.is_some() { REPLACEMENT_LATE } else { NO_REPLACEMENT_FOR };
        new.given_up = pod.is_none()
            && facts.has_lasted(&key, Topic::NoReplacement(old.uid.clone()), patience);
        match pod.map_or(Err(Hold::NotCreated(last.controller.kind.clone()).finding()), |pod| {
            ready_since(draft, &old.namespace, pod)
        }) {
            Ok(ready) => {
                (new.waiting, new.ready_after_seconds) = (None, Some(since_loss(draft, ready)))
            }
            Err(why) => new.waiting = Some(why),
        }
    }
    new.waiting.iter_mut().for_each(|why| why.message = clip(&why.message, MAX_WHY).to_owned());
    let is_worth_a_write = !new.is_followed() || facts.reached(since + REPLACEMENT_DUE);
    (new != *last && is_worth_a_write).then_some((new, pod))
}

/// No replacement is older. Someone else may have removed a pod since the loss, or after our list was
/// made.
pub fn earliest_creation(draft: &Draft) -> Option<Timestamp> {
    let longest = (silence(draft) + PODS_TO_ACT).max(PODS_TO_WAIT);
    draft.failover.creation_timestamp().map(|it| before(it.0, longest))
}

/// A pod of the same name, or else a new one of the same controller. That goes by its name, because
/// KubeVirt makes a VM's instance anew. Two failovers share one only if there is no other, as when the
/// second has moved the first one's replacement.
fn likeliest<'p>(
    draft: &Draft,
    old: &PodRecord,
    last: &Replacement,
    pods: &'p [PodState],
    claimant: impl Fn(&PodState) -> Option<String>,
) -> Option<&'p PodState> {
    let not_before = last.not_before.as_ref().map(|it| it.0);
    let earliest = earliest_creation(draft).into_iter().chain(not_before).min();
    let is_sibling = |pod: &PodState| {
        Some(pod.created) >= earliest
            && claimant(pod) != draft.failover.uid()
            && pod.controller.as_ref().is_some_and(|it| {
                (&it.kind, &it.name) == (&last.controller.kind, &last.controller.name)
                    && it.kind != "StatefulSet"
            })
    };
    let candidates =
        pods.iter().filter(|it| it.uid != old.uid && (it.name == old.name || is_sibling(it)));
    candidates.max_by_key(|it| {
        let is_ready = matches!(it.stage, Stage::Ready(_));
        (
            it.name == old.name,
            claimant(it).is_none(),
            is_ready,
            Some(&it.name) == last.name.as_ref(),
        )
    })
}

fn ready_since(draft: &Draft, namespace: &str, pod: &PodState) -> Result<Timestamp, Finding> {
    let (facts, now) = (draft.facts, draft.facts.now.wall);
    let is_on_lost_node = pod.node.as_deref() == Some(draft.node_name());
    let held = || {
        let node = draft.node().filter(|_| !is_on_lost_node)?;
        facts.held_attachment(node, (namespace, &pod.volumes), &draft.coverage())
    };
    Err(match pod.stage.clone() {
        Stage::Ready(since) => {
            return Ok(since.map_or(now, |since| since.max(pod.created).min(now)));
        }
        Stage::Unscheduled(why) => Hold::Unschedulable(why).finding(),
        _ if is_on_lost_node && draft.status.phase.needs_fence() => Hold::OnFencedNode.finding(),
        Stage::NotReady(why) => Hold::NotReady(why).finding(),
        _ if let Some(held) = held() => held,
        Stage::NotAttached(why) => Hold::NotAttached(why).finding(),
        Stage::NotMounted(why) => Hold::NotMounted(why).finding(),
        Stage::Starting => Hold::Starting.finding(),
    })
}

/// In seconds, which is as exact as a pod's conditions are.
fn since_loss(draft: &Draft, time: Timestamp) -> u64 {
    let began = draft.status.timeline.first().map_or(time, |entry| entry.time.0);
    // These two count their silence from Ready=Unknown, which comes most of a minute after the loss.
    let is_slow =
        matches!(draft.failover.spec.trigger, Trigger::Unwitnessed | Trigger::KubeletSilence);
    let evidence = draft.failover.spec.evidence.as_ref().filter(|_| is_slow);
    let last_heard = evidence.and_then(|it| Some(it.lease_renew_time.as_ref()?.0));
    let lost = before(began, silence(draft)).min(last_heard.unwrap_or(began));
    time.as_second().saturating_sub(lost.as_second()).try_into().unwrap_or(0)
}

/// From the loss until the failover began.
fn silence(draft: &Draft) -> Duration {
    Duration::from_millis(draft.failover.spec.evidence.as_ref().map_or(0, |it| it.silent_for_ms))
}

/// Anyone who may create a `Failover` can put any number into its evidence.
fn before(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_sub(duration).unwrap_or(time)
}
