use std::collections::BTreeSet;
use std::time::Duration;

use picket_api::failover::{FailoverSpec, Phase};
use picket_api::node_health::NodeHealthSpec;
use picket_api::{Failover, NodeHealth};

use super::*;
use crate::answer::{self, Error};
use crate::plan::Seen;

#[derive(Default)]
struct Loop {
    lanes: Lanes,
    snapshot: Snapshot,
    now: Moment,
}

impl Loop {
    /// Returns what starts.
    fn pass(&mut self, plan: impl IntoIterator<Item = Action>) -> Vec<Action> {
        self.now = self.now + Duration::from_millis(10);
        self.lanes.offer(plan.into_iter().collect(), &self.snapshot, self.now);
        self.start(true)
    }

    fn start(&mut self, leads: bool) -> Vec<Action> {
        self.lanes.start(leads).into_iter().map(|(action, _)| action).collect()
    }

    fn answer(&mut self, action: &Action, answer: Answer) {
        self.lanes.finish(action, answer, &mut self.snapshot, self.now);
    }

    fn succeed(&mut self, action: &Action) {
        self.answer(action, answer::nothing().into());
    }
}

fn nodes(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("n{n}"))
}

fn list(node: impl Into<String>) -> Action {
    Action::ListPods { node: node.into() }
}

fn stop(node: impl Into<String>) -> Action {
    let failover = Seen { name: "f".into(), resource_version: "1".into() };
    Action::StopPods { failover, node: node.into(), pods: Vec::new() }
}

fn taint(node: impl Into<String>, version: &str) -> Action {
    let (node, resource_version) = (node.into(), version.into());
    Action::SetTaints { failover: None, node, resource_version, taints: Vec::new() }
}

fn status(name: &str, node: &str) -> Action {
    let spec = FailoverSpec { node_name: node.into(), ..Default::default() };
    let failover = Box::new(Failover::new(name, spec));
    Action::SetFailoverStatus { failover, from: Phase::Pending, news: Vec::new() }
}

fn orders(node: &str, roll_call: i64) -> Action {
    let spec = NodeHealthSpec { roll_call, ..Default::default() };
    Action::GiveOrders(Box::new(NodeHealth::new(node, spec)))
}

#[test]
fn an_action_planned_while_its_key_was_running_never_starts() {
    let mut it = Loop::default();
    assert_eq!(it.pass([taint("n1", "1"), taint("n1", "2")]), [taint("n1", "1")]);
    assert_eq!(it.pass([taint("n1", "2")]), []);
    it.succeed(&taint("n1", "1"));
    assert_eq!(it.start(true), []);
    assert_eq!(it.pass([taint("n1", "1")]), [], "the cache has not shown its effect yet");
    assert_eq!(it.pass([taint("n1", "2")]), [taint("n1", "2")]);
}

#[test]
fn a_hung_deletion_holds_up_neither_its_own_failover_nor_another() {
    let mut it = Loop::default();
    it.pass([stop("n1")]);
    let others = [list("n1"), status("f", "n1"), taint("n1", "1"), stop("n2")];
    assert_eq!(it.pass([stop("n1")].into_iter().chain(others.clone())), others);
}

#[test]
fn reads_and_records_go_on_when_all_other_pools_are_full() {
    let mut it = Loop::default();
    let hung = nodes(500).flat_map(|node| [stop(&node), taint(&node, "1"), orders(&node, 0)]);
    let bounds = [Pool::Deletions, Pool::Writes, Pool::UpkeepWrites].map(Pool::bound);
    assert_eq!(it.pass(hung).len(), bounds.iter().sum::<usize>());
    let urgent = [list("n1"), status("f", "n1"), orders("witness", 7)];
    assert_eq!(it.pass([orders("new", 0)].into_iter().chain(urgent.clone())), urgent);
}

#[test]
fn one_node_cannot_fill_a_pool() {
    let mut it = Loop::default();
    assert_eq!(it.pass(nodes(100).map(|name| status(&name, "n1"))).len(), PER_NODE);
    assert_eq!(it.pass([status("f", "n2")]).len(), 1);
}

#[test]
fn each_of_500_nodes_is_served_before_any_is_served_twice() {
    let (mut it, mut served) = (Loop::default(), Vec::new());
    while served.len() < 500 {
        for action in it.pass(nodes(500).map(list)) {
            it.succeed(&action);
            served.push(action.key());
        }
    }
    assert_eq!(BTreeSet::from_iter(&served[..500]).len(), 500);
}

#[test]
fn an_answer_makes_room_without_a_new_plan_and_a_new_plan_replaces_what_waits() {
    let mut it = Loop::default();
    let running = it.pass(nodes(100).map(list));
    it.succeed(&running[0]);
    assert_eq!(it.start(true), [list(format!("n{}", running.len()))]);
    it.succeed(&running[1]);
    assert_eq!(it.pass([]), []);
}

#[test]
fn a_standby_only_reads() {
    let mut it = Loop::default();
    it.lanes.offer(vec![taint("n1", "1"), list("n1"), orders("n1", 1)], &it.snapshot, it.now);
    assert_eq!(it.start(false), [list("n1")]);
}

#[test]
fn a_list_that_a_deletion_has_overtaken_is_not_believed() {
    let mut it = Loop::default();
    it.pass([list("n1"), list("n2"), stop("n1")]);
    it.succeed(&stop("n1"));
    for node in ["n1", "n2"] {
        it.answer(&list(node), answer::pods(node, it.now, Vec::new()).into());
    }
    assert_eq!(Vec::from_iter(it.snapshot.pods.keys()), ["n2"]);
    assert_eq!(it.pass([list("n1")]), [list("n1")]);
}

#[test]
fn a_failure_stands_for_as_long_as_the_next_try_hangs() {
    let (mut it, action) = (Loop::default(), stop("n1"));
    it.pass([action.clone()]);
    it.answer(&action, Answer::to(&action, Err(Error::Refused("denied".into()))));
    it.now = it.now + Duration::from_secs(1);
    assert_eq!(it.pass([action.clone()]).len(), 1);
    assert_eq!(it.lanes.failures(it.now + Duration::from_secs(70))[&action.key()], "denied");
}

#[test]
fn hundreds_of_pod_lists_hold_up_no_lease_read_and_a_node_is_read_only_with_its_list() {
    let mut it = Loop::default();
    assert_eq!(it.pass(nodes(500).map(list)).len(), Pool::PodLists.bound());
    let reads = [
        Action::ReadNode { node: "n499".into() },
        Action::ReadLease { node: "n499".into() },
        Action::ReadNode { node: "n0".into() },
    ];
    let started = it.pass(nodes(500).map(list).chain(reads.clone()));
    let keys = |actions: &[Action]| Vec::from_iter(actions.iter().map(Action::key));
    assert_eq!(keys(&started), keys(&reads[1..]));
}
