//! `status`: the whole cluster, with trouble first.

mod incidents;
mod text;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use picket_api::ceph_backend::{BLOCKLIST_READABLE, DRILLED, DRIVER_LEFT_OUT, EXCLUSIVE};
use picket_api::checks::{Checks, Problem};
use picket_api::failover::{Finding, Phase, Trigger};
use picket_api::failover_policy::Mode;
use picket_api::{CephBackend, Failover, FailoverPolicy};
use picket_fencer::plan::what_if::{Addresses, Outlook, PodProtection};
use serde::Serialize;

use crate::api::Server;
use crate::inventory::{Inventory, Pods, condition, finding_of};
use incidents::Incident;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    incidents: Vec<Incident>,
    fencer: Fencer,
    failovers: Vec<Running>,
    sick_volumes: Vec<Sickness>,
    /// Of links and of paths to Ceph.
    sick_paths: Vec<Sickness>,
    staying_pods: Vec<StayingPod>,
    backends: Vec<Backend>,
    policies: Vec<Policy>,
    nodes: Vec<Node>,
    #[serde(skip)]
    shows_all: bool,
}

#[derive(Serialize)]
struct Fencer {
    pods: usize,
    working: usize,
    trouble: Option<Finding>,
}

#[derive(Serialize)]
struct Running {
    name: String,
    node: String,
    trigger: Trigger,
    phase: Phase,
    created: Option<Time>,
    waiting: Option<Finding>,
}

#[derive(Serialize)]
struct Sickness {
    node: String,
    #[serde(flatten)]
    problem: Problem,
}

#[derive(Serialize)]
struct StayingPod {
    node: String,
    namespace: String,
    name: String,
    why: Finding,
}

#[derive(Serialize)]
struct Backend {
    name: String,
    ready: bool,
    drill: Option<String>,
    driver: Option<String>,
    #[serde(rename = "atMonitors")]
    at_monitors: bool,
    monitors: Vec<String>,
    trouble: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Policy {
    name: String,
    mode: Mode,
    ready: bool,
    nodes: usize,
    fenced: usize,
    max_fenced: usize,
    paused_until: Option<Time>,
    trouble: Option<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    name: String,
    /// `Ready`, `NotReady` or `Unknown`, as its Node says, or else `Silent` or `Deleted`.
    state: &'static str,
    /// Whether its loss would lead to a fence, and all its pods with Ceph volumes would come back.
    protected: bool,
    protection: Vec<PodProtection>,
    /// The phase of its failover.
    failover: Option<Phase>,
    gaps: Vec<Finding>,
    unwitnessed: Option<Finding>,
    policy: Option<String>,
    fences: Vec<Addresses>,
    movable_pods: usize,
    staying_pods: usize,
    /// How many its agent has made, also those that are not listed. `None` while it is not heard.
    findings: Option<usize>,
}

pub async fn run(server: &Server, shows_all: bool) -> Result<Status> {
    Ok(Status::of(&Inventory::take_whole(server, Pods::All).await?, shows_all))
}

impl Status {
    fn of(inventory: &Inventory, shows_all: bool) -> Self {
        let (snapshot, outlooks) = (&inventory.snapshot, inventory.outlooks());
        let unfinished = snapshot.failovers.values().filter(|it| !it.phase().is_finished());
        let mut failovers: Vec<_> = unfinished.map(Running::of).collect();
        // The earlier the phase, the more pods are still stuck.
        failovers.sort_by_key(|failover| failover.phase);
        let (sick_volumes, sick_paths) = sicknesses(inventory, &outlooks)
            .partition(|sickness| sickness.problem.volume.is_some());
        // One that was evicted from a lost node stays there, beside its replacement.
        let is_wanted = |pod: &&Pod| pod.metadata.deletion_timestamp.is_none();
        Self {
            incidents: outlooks.iter().filter_map(|it| Incident::of(inventory, it)).collect(),
            fencer: Fencer {
                pods: inventory.fencers.iter().filter(is_wanted).count(),
                working: inventory.working_fencers().filter(is_wanted).count(),
                trouble: inventory.fencer_trouble(),
            },
            failovers,
            sick_volumes,
            sick_paths,
            staying_pods: outlooks.iter().flat_map(staying_pods).collect(),
            backends: snapshot.backends.values().map(Backend::of).collect(),
            policies: snapshot.policies.values().map(Policy::of).collect(),
            nodes: outlooks.into_iter().map(|outlook| Node::of(inventory, outlook)).collect(),
            shows_all,
        }
    }
}

/// The last word of an agent that has gone says nothing about now.
fn checks<'i>(inventory: &'i Inventory, outlook: &Outlook) -> Option<&'i Checks> {
    let status = inventory.snapshot.healths.get(&outlook.node)?.status.as_ref()?;
    status.checks.as_ref().filter(|_| outlook.agent_works && !outlook.is_silent())
}

fn sicknesses(inventory: &Inventory, outlooks: &[Outlook]) -> impl Iterator<Item = Sickness> {
    outlooks.iter().flat_map(|outlook| {
        let problems = checks(inventory, outlook).into_iter().flat_map(|it| &it.findings);
        problems.map(|problem| Sickness { node: outlook.node.clone(), problem: problem.clone() })
    })
}

fn staying_pods(outlook: &Outlook) -> impl Iterator<Item = StayingPod> {
    let left = outlook.staying().map(|pod| (&pod.namespace, &pod.name, &pod.why));
    // Such as one that would be removed, but whose replacement could not start.
    let others = outlook.protection.iter().filter(|pod| {
        pod.why.as_ref().is_some_and(|why| !outlook.gaps.contains(why))
            && outlook.staying().all(|it| (&it.namespace, &it.name) != (&pod.namespace, &pod.name))
    });
    left.chain(others.map(|pod| (&pod.namespace, &pod.name, &pod.why))).filter_map(
        |(namespace, name, why)| {
            Some(StayingPod {
                node: outlook.node.clone(),
                namespace: namespace.clone(),
                name: name.clone(),
                why: why.clone()?,
            })
        },
    )
}

fn failed(conditions: &[Condition], kind: &str) -> Option<Finding> {
    condition(conditions, kind).filter(|it| it.status == "False").map(finding_of)
}

impl Running {
    fn of(failover: &Failover) -> Self {
        Self {
            name: failover.name_any(),
            node: failover.spec.node_name.clone(),
            trigger: failover.spec.trigger,
            phase: failover.phase(),
            created: failover.creation_timestamp(),
            waiting: failover.waiting().map(finding_of),
        }
    }
}

impl Backend {
    fn of(backend: &CephBackend) -> Self {
        let status = backend.status.clone().unwrap_or_default();
        // With no other way to fence, `Ready` says the same.
        let unreadable = failed(&status.conditions, BLOCKLIST_READABLE).filter(|_| status.ready);
        let failures = ["Ready", DRILLED, EXCLUSIVE].map(|kind| failed(&status.conditions, kind));
        let left_out =
            condition(&status.conditions, "Ready").filter(|it| it.reason == DRIVER_LEFT_OUT);
        let has_key =
            condition(&status.conditions, BLOCKLIST_READABLE).is_some_and(|it| it.status == "True");
        let is_trouble = |it: &Finding| {
            !["Running", "Off", "NotReady", "BlocklistUnreadable"].contains(&&*it.reason)
        };
        Self {
            name: backend.name_any(),
            ready: status.ready,
            drill: condition(&status.conditions, DRILLED).map(|it| it.reason.clone()),
            driver: status.fence_via.map(|route| route.driver),
            at_monitors: has_key,
            monitors: status.monitors,
            trouble: failures
                .into_iter()
                .chain([unreadable, left_out.map(finding_of)])
                .flatten()
                .filter(is_trouble)
                .collect(),
        }
    }
}

impl Policy {
    fn of(policy: &FailoverPolicy) -> Self {
        let status = policy.status.clone().unwrap_or_default();
        Self {
            name: policy.name_any(),
            mode: policy.spec.mode,
            ready: status.ready,
            nodes: status.nodes,
            fenced: status.slots.len(),
            max_fenced: policy.spec.max_fenced(status.nodes),
            paused_until: policy.spec.paused_until.clone(),
            trouble: failed(&status.conditions, "Ready"),
        }
    }
}

impl Node {
    fn of(inventory: &Inventory, outlook: Outlook) -> Self {
        let snapshot = &inventory.snapshot;
        let failover = outlook.failover.as_ref().and_then(|name| snapshot.failovers.get(name));
        Self {
            state: match snapshot.nodes.get(&outlook.node).map(|node| node.ready) {
                Some(_) if outlook.is_silent() => "Silent",
                Some(Some(true)) => "Ready",
                Some(Some(false)) => "NotReady",
                Some(None) => "Unknown",
                None => "Deleted",
            },
            protected: outlook.protected,
            failover: failover.map(Failover::phase),
            movable_pods: outlook.movable().count(),
            staying_pods: outlook.staying().count(),
            findings: checks(inventory, &outlook).map(|it| it.counts.findings),
            name: outlook.node,
            gaps: outlook.gaps,
            protection: outlook.protection,
            unwitnessed: outlook.unwitnessed,
            policy: outlook.policy,
            fences: outlook.fences,
        }
    }
}
