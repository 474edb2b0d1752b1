//! Checks of Picket itself, and of the conditions that it has published.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use picket_api::CephBackend;
use picket_api::ceph_backend::{BLOCKLIST_READABLE, DRILLED, DRIVER_LEFT_OUT, EXCLUSIVE};
use picket_api::failover_policy::AGENT_NOT_PRIVILEGED;
use picket_fencer::plan::{count, names};

use super::nodes::by_finding;
use super::{Facts, Judgement, Level, Remark, ok, or_ok, problem, split_fix, unknown, warning};
use crate::inventory::{OWN_KINDS, condition};

const UPGRADE: &str = "install or upgrade the chart, which has the CRDs and the permissions";

pub fn fencer(facts: &Facts) -> Judgement {
    let unread = &facts.inventory.unread;
    let is_missing = |kind: &&str| unread.get(kind).is_some_and(|it| it.is_not_found());
    let missing: Vec<_> = OWN_KINDS.into_iter().filter(is_missing).collect();
    if !missing.is_empty() {
        return Ok(vec![problem(
            format!("the cluster has no CRD for {}", names(missing)),
            UPGRADE,
        )]);
    }
    facts.need("Picket's pods")?;
    let trouble = facts.inventory.fencer_trouble().map(|it| {
        let (what, fix) = split_fix(&it.message, UPGRADE);
        problem(format!("{}: {what}", it.reason), fix)
    });
    or_ok(trouble, "a fencer is ready, and reports no missing CRD or permission")
}

pub fn fencer_standby(facts: &Facts) -> Judgement {
    facts.need("Picket's pods")?;
    let pods = facts.inventory.working_fencers();
    match &super::fence_path::nodes_of(pods)[..] {
        [] => Err("no fencer is working".into()),
        [node] => Ok(vec![warning(
            format!(
                "the only working fencer is on {node}; if that node is lost, nothing fails over until Kubernetes evicts its pod"
            ),
            "set the Helm value fencer.replicas to 2, and see that both pods get a node",
        )]),
        nodes => Ok(vec![ok(format!("fencers run on {}", names(nodes)))]),
    }
}

pub fn policies(facts: &Facts) -> Judgement {
    facts.need("failoverpolicies")?;
    let policies = &facts.inventory.snapshot.policies;
    if policies.values().next().is_none() {
        return Ok(vec![problem(
            "there is no FailoverPolicy, so no node fails over",
            "create one",
        )]);
    }
    facts.inventory.lack().map_or(Ok(()), Err)?;
    let mut remarks = Vec::new();
    for policy in policies.values() {
        let ready = policy.status.as_ref().and_then(|it| condition(&it.conditions, "Ready"));
        if let Some(invalid) = ready.filter(|it| it.reason == "InvalidSelector") {
            let message = format!("FailoverPolicy {}: {}", policy.name_any(), invalid.message);
            remarks.push(problem(message, "correct the selector"));
        }
        let is_doubtful = |it: &&Condition| {
            [AGENT_NOT_PRIVILEGED, "NoNodes", "NoNodesLeft"].contains(&&*it.reason)
        };
        if let Some(doubt) = ready.filter(is_doubtful) {
            let (what, fix) = split_fix(&doubt.message, "correct the policy");
            remarks.push(warning(format!("FailoverPolicy {}: {what}", policy.name_any()), fix));
        }
    }
    let idle = facts.outlooks.iter().filter(|it| it.failover.is_none());
    let gaps = idle.flat_map(|outlook| {
        let of_policy = outlook.gaps.iter().filter(|gap| {
            Some(*gap) != outlook.unfenceable.as_ref() && !outlook.stalls.contains(gap)
        });
        of_policy.map(|gap| (&outlook.node, gap))
    });
    remarks.extend(by_finding(gaps, "change that, unless it is what you want", warning));
    or_ok(remarks, format!("{} in mode Enforce, none paused", count(facts.outlooks.len(), "node")))
}

pub fn backends(facts: &Facts) -> Judgement {
    facts.need("cephbackends")?;
    if facts.backends().is_err() {
        return Ok(vec![problem(
            "there is no CephBackend, so no node can be fenced",
            "create one",
        )]);
    }
    each_backend(facts, "Ready", |name, ready| match ready.status.as_str() {
        "True" if ready.reason != DRIVER_LEFT_OUT => ok(format!("CephBackend {name} is ready")),
        _ => failed(name, ready, "correct the CephBackend"),
    })
}

pub fn read_back(facts: &Facts) -> Judgement {
    let judge = |backend: &CephBackend| match backend.spec.monitor_secret {
        None => warning(
            format!(
                "CephBackend {} has no key, so its fences cannot be checked, and one that someone has cleared still counts",
                backend.name_any()
            ),
            "set spec.monitorSecret, as the example for Rook does",
        ),
        Some(_) => one_backend(backend, BLOCKLIST_READABLE, |name, it| match it.status.as_str() {
            "True" => ok(format!("CephBackend {name}: {}", it.message)),
            _ => failed(name, it, "check the Secret and the monitors"),
        }),
    };
    Ok(facts.backends()?.map(judge).collect())
}

pub fn drill(facts: &Facts) -> Judgement {
    each_backend(facts, DRILLED, |name, drill| match drill.reason.as_str() {
        _ if drill.status == "True" => ok(format!("CephBackend {name} {}", drill.message)),
        "Running" | "Off" | "NotReady" | "NoFreeAddress" | "BlocklistUnreadable" => {
            unknown(format!("CephBackend {name}: {}", drill.message))
        }
        "CsiAddonsFailed" => {
            Remark { result: Level::Warning, ..failed(name, drill, "check csi-addons") }
        }
        reason => {
            let fix = match reason {
                "FenceFailed" => "check that Secret, and that Ceph's monitors have a quorum",
                "CannotUnfence" => "give its Ceph user that permission, or set spec.fenceSecret",
                _ => return failed(name, drill, "see the runbook"),
            };
            problem(format!("CephBackend {name}: {}", drill.message), fix)
        }
    })
}

pub fn exclusive(facts: &Facts) -> Judgement {
    each_backend(facts, EXCLUSIVE, |name, exclusive| match exclusive.status.as_str() {
        "True" => ok(format!("CephBackend {name}: {}", exclusive.message)),
        _ => failed(name, exclusive, "set spec.monitorSecret"),
    })
}

fn failed(backend: &str, condition: &Condition, otherwise: &str) -> Remark {
    let (what, fix) = split_fix(&condition.message, otherwise);
    problem(format!("CephBackend {backend}: {what}"), fix)
}

fn each_backend(facts: &Facts, kind: &str, judge: fn(&str, &Condition) -> Remark) -> Judgement {
    Ok(facts.backends()?.map(|backend| one_backend(backend, kind, judge)).collect())
}

fn one_backend(backend: &CephBackend, kind: &str, judge: fn(&str, &Condition) -> Remark) -> Remark {
    let name = backend.name_any();
    let found = backend.status.as_ref().and_then(|it| condition(&it.conditions, kind));
    match found.filter(|it| it.observed_generation == backend.metadata.generation) {
        Some(condition) => judge(&name, condition),
        None => unknown(format!("the fencer has not judged CephBackend {name} as it is now")),
    }
}
