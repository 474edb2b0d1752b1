//! Opens a `Failover` for a node that is found lost.

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::draft::api_error;
use super::pod_records::news_of_staying;
use crate::network_fence::MANAGED_BY;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Seen, Topic};
use crate::plan::reason::{finding, names, stem};
use crate::plan::rules::fresh_evidence::lease_renew_time;
use crate::plan::rules::only_fenced::{Classified, classify_unfenced};
use crate::plan::rules::quorum_sample;
use crate::plan::triggers::{self, is_worth_it};
use crate::snapshot::{Node, Pod};

pub fn open_for_lost_nodes(facts: &Facts, plan: &mut Plan) {
    let nodes = facts.snapshot.nodes.values().chain(facts.deleted);
    let mut suspects = Vec::new();
    for node in nodes.filter(|node| facts.is_open_to_failover(&node.name)) {
        let Some(policy) = facts.policy_of(node) else { continue };
        let mut suspicions = triggers::suspicions(facts, node, &policy.object.spec);
        if policy.object.spec.mode == Mode::Observe {
            suspicions.retain(|suspicion| !is_observed(facts, node, suspicion.trigger));
        }
        if suspicions.is_empty() {
            continue;
        }
        let Some(pods) = facts.pods_while_away(&node.name) else { continue };
        let classified = classify_unfenced(facts, node, pods);
        suspicions.retain(|suspicion| is_worth_it(facts, node, &classified, suspicion.trigger));
        let Some(first) = suspicions.first() else {
            report_stranded(facts, plan, node, pods, &classified);
            continue;
        };
        suspects.push((node, policy, first.since));
        if let Some(verdict) = triggers::verdict(facts, node, &suspicions) {
            let spec = FailoverSpec {
                node_name: node.name.clone(),
                trigger: verdict.trigger(),
                evidence: Some(verdict.evidence().clone()),
                override_: None,
            };
            create(facts, plan, spec, Vec::new());
        }
    }
    quorum_sample::ask_ahead(facts, suspects);
}

/// Whether this very loss is on record.
fn is_observed(facts: &Facts, node: &Node, trigger: Trigger) -> bool {
    if matches!(
        trigger,
        Trigger::StorageLoss | Trigger::NodeDeleted | Trigger::OutOfService | Trigger::Remediation
    ) {
        return facts.recall(&node.name, Topic::Observed(trigger)).is_some();
    }
    let last_heard = lease_renew_time(facts, &node.name);
    let observed =
        facts.snapshot.failovers.values().filter(|failover| failover.phase() == Phase::Observed);
    let mut evidence = observed
        .filter(|failover| failover.spec.node_name == node.name)
        .flat_map(|failover| &failover.spec.evidence);
    evidence.any(|evidence| evidence.lease_renew_time == last_heard)
}

/// A lost node with no movable pod is left alone, but pods that are stuck on it are named once.
fn report_stranded(
    facts: &Facts,
    plan: &mut Plan,
    node: &Node,
    pods: &[Pod],
    classified: &[Classified],
) {
    if node.ready.is_some()
        || !facts.is_due(&node.name, Topic::NothingMovable, std::time::Duration::MAX)
    {
        return;
    }
    for pod in pods {
        let why =
            classified.iter().find(|it| it.pod.uid == pod.uid).and_then(|it| it.stays.as_ref());
        plan.news.extend(news_of_staying(&node.name, pod, why.map(ToString::to_string)));
    }
    if classified.is_empty() {
        return;
    }
    let each = classified.iter().filter_map(|Classified { pod, stays, .. }| {
        Some(format!("{}/{} ({})", pod.namespace, pod.name, stays.as_ref()?))
    });
    let why = finding(
        "NothingMovable",
        format!("not fenced, because no pod with a Ceph volume could move: {}", names(each)),
    );
    plan.news.push(News::about_node(node, true, why));
}

pub fn create(facts: &Facts, plan: &mut Plan, spec: FailoverSpec, adopting: Vec<Seen>) {
    let name = format!("{}-{}", stem(&spec.node_name), facts.now.wall.strftime("%Y%m%d-%H%M%S"));
    let mut failover = Box::new(Failover::new(&name, spec));
    failover.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    let node = facts.node(&failover.spec.node_name);
    let create = Action::CreateFailover { failover, adopting };
    // There is no Failover to say so on.
    if let Some((why, node)) = api_error(facts, &create.key()).zip(node)
        && facts.is_due(&node.name, Topic::Announced(why.reason.clone()), News::LIFETIME)
    {
        plan.news.push(News::about_node(node, true, why));
    }
    plan.act(create);
}
