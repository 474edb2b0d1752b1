//! The status, for a person. However large the cluster, it stays about a screen long.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Finding;
use picket_fencer::plan::{count, names};

use super::{Node, Sickness, Status};
use crate::page::{Page, age, joined};
use crate::terminal::Answer;

/// Of each list, without `--all`.
const MOST_SHOWN: usize = 10;

impl Answer for Status {
    fn write(&self, page: &mut Page) {
        for incident in self.shown(&self.incidents) {
            page.heading(&incident.what);
            page.paragraph("  ", &incident.picket);
            page.line(format!("  Run: {}", incident.run));
        }
        self.write_rest(page, &self.incidents);
        page.heading(self.summary());
        if let Some(trouble) = &self.fencer.trouble {
            page.heading("NO FENCER IS WORKING, so nothing is fenced, moved or let back in");
            page.finding("  ", trouble);
        }
        self.write_failovers(page);
        let of_backends = (self.backends.iter())
            .flat_map(|it| it.trouble.iter().map(|why| (format!("CephBackend {}", it.name), why)));
        let of_policies = (self.policies.iter())
            .filter_map(|it| Some((format!("FailoverPolicy {}", it.name), it.trouble.as_ref()?)));
        self.write_grouped(page, "Needs attention", of_backends.chain(of_policies));
        self.write_sick(page, "Sick volumes", &self.sick_volumes);
        self.write_sick(page, "Sick links and paths to Ceph", &self.sick_paths);

        let idle = || self.nodes.iter().filter(|node| node.failover.is_none());
        let gaps = idle().flat_map(|node| node.gaps.iter().map(|gap| (node.name.clone(), gap)));
        let is_new = |(_, gap): &(_, &Finding)| Some(*gap) != self.fencer.trouble.as_ref();
        self.write_grouped(page, "Nodes that are not protected", gaps.filter(is_new));
        let late = idle().filter_map(|node| Some((node.name.clone(), node.unwitnessed.as_ref()?)));
        self.write_grouped(page, "Nodes whose loss would be noticed late", late);
        let staying = self.staying_pods.iter();
        let staying =
            staying.map(|it| (format!("{}/{} on {}", it.namespace, it.name, it.node), &it.why));
        self.write_grouped(page, "Pods with Ceph volumes that would stay", staying);
        self.write_unchecked(page);

        self.write_backends(page);
        self.write_policies(page);
        self.write_nodes(page);
    }
}

impl Status {
    fn summary(&self) -> String {
        let protected = self.nodes.iter().filter(|node| node.protected).count();
        format!(
            "{protected} of {} protected, {} running, {} sick, {} of {} working",
            count(self.nodes.len(), "node"),
            count(self.failovers.len(), "failover"),
            count(self.sick_volumes.len(), "volume"),
            self.fencer.working,
            count(self.fencer.pods, "fencer"),
        )
    }

    fn shown<'i, T>(&self, items: &'i [T]) -> &'i [T] {
        if self.shows_all { items } else { &items[..items.len().min(MOST_SHOWN)] }
    }

    fn write_rest<T>(&self, page: &mut Page, items: &[T]) {
        match items.len() - self.shown(items).len() {
            0 => {}
            rest => page.line(format!("  and {rest} more; --all shows them")),
        }
    }

    fn write_failovers(&self, page: &mut Page) {
        if !self.failovers.is_empty() {
            page.heading("Running failovers (for more: kubectl picket explain NODE)");
        }
        for it in self.shown(&self.failovers) {
            let began = it.created.as_ref().map(|time| age(time.0, Timestamp::now()));
            let (node, phase, trigger, began) = (&it.node, it.phase, it.trigger, joined(began));
            page.line(format!("  {node} is {phase} (trigger {trigger}, {began} ago)"));
            it.waiting.iter().for_each(|waiting| page.finding("    ", waiting));
        }
        self.write_rest(page, &self.failovers);
    }

    fn write_sick(&self, page: &mut Page, heading: &str, sick: &[Sickness]) {
        if !sick.is_empty() {
            page.heading(heading);
        }
        for Sickness { node, problem } in self.shown(sick) {
            page.line(format!("  {} on {node}", problem.subject));
            page.paragraph("    ", format!("{}: {}", problem.reason, problem.message));
        }
        self.write_rest(page, sick);
    }

    /// Says each finding once, under all that it is true of.
    fn write_grouped<'f>(
        &self,
        page: &mut Page,
        heading: &str,
        findings: impl Iterator<Item = (String, &'f Finding)>,
    ) {
        let mut groups = BTreeMap::<_, (&Finding, Vec<_>)>::new();
        for (subject, it) in findings {
            groups.entry((&it.reason, &it.message)).or_insert((it, Vec::new())).1.push(subject);
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|(_, subjects)| Reverse(subjects.len()));
        if !groups.is_empty() {
            page.heading(heading);
        }
        for (finding, subjects) in self.shown(&groups) {
            page.paragraph("  ", if self.shows_all { joined(subjects) } else { names(subjects) });
            page.finding("    ", finding);
        }
        self.write_rest(page, &groups);
    }

    fn write_unchecked(&self, page: &mut Page) {
        let unchecked =
            self.nodes.iter().filter(|it| it.findings.is_none() && it.failover.is_none());
        let unchecked: Vec<_> = unchecked.map(|node| &node.name).collect();
        if !unchecked.is_empty() {
            page.heading("Nodes whose agent is not heard from, so that their links and volumes are not checked");
            page.paragraph("  ", if self.shows_all { joined(unchecked) } else { names(unchecked) });
        }
    }

    fn write_backends(&self, page: &mut Page) {
        if self.backends.is_empty() {
            return page.heading("There is no CephBackend.");
        }
        let rows = self.backends.iter().map(|it| {
            let monitors = it.monitors.len().to_string();
            let ways = it
                .at_monitors
                .then(|| "the monitors".to_owned())
                .into_iter()
                .chain(it.driver.clone());
            [
                it.name.clone(),
                yes_or_no(it.ready),
                joined(&it.drill),
                monitors,
                joined(Vec::from_iter(ways)),
            ]
        });
        page.heading("Backends");
        page.table(["NAME", "READY", "DRILL", "MONITORS", "FENCES THROUGH"], rows.collect());
    }

    fn write_policies(&self, page: &mut Page) {
        if self.policies.is_empty() {
            return page.heading("There is no FailoverPolicy.");
        }
        let rows = self.policies.iter().map(|it| {
            let pause = it.paused_until.iter().map(|time| time.0);
            [
                it.name.clone(),
                format!("{:?}", it.mode),
                yes_or_no(it.ready),
                it.nodes.to_string(),
                format!("{} of {}", it.fenced, it.max_fenced),
                joined(pause.filter(|until| *until > Timestamp::now())),
            ]
        });
        page.heading("Policies");
        page.table(
            ["NAME", "MODE", "READY", "NODES", "SLOTS USED", "PAUSED UNTIL"],
            rows.collect(),
        );
    }

    fn write_nodes(&self, page: &mut Page) {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        nodes.sort_by_key(|it| {
            (it.failover.is_none(), it.state == "Ready", it.findings == Some(0), it.protected)
        });
        page.heading("Nodes");
        page.table(
            ["NAME", "STATE", "PROTECTED", "MOVABLE", "STAYING", "FINDINGS", "ADDRESSES"],
            self.shown(&nodes).iter().map(|node| row(node)).collect(),
        );
        self.write_rest(page, &nodes);
    }
}

fn row(node: &Node) -> [String; 7] {
    let why = node.gaps.first().or_else(|| node.protection.iter().find_map(|pod| pod.why.as_ref()));
    let protected = match (node.failover, why) {
        (Some(phase), _) => format!("({phase})"),
        (None, Some(why)) => format!("no: {}", why.reason),
        (None, None) if node.protected => "yes".to_owned(),
        (None, None) => "no: NodeDown".to_owned(),
    };
    [
        node.name.clone(),
        node.state.to_owned(),
        protected,
        node.movable_pods.to_string(),
        node.staying_pods.to_string(),
        node.findings.map_or("unknown".to_owned(), |findings| findings.to_string()),
        joined(node.fences.iter().flat_map(|fence| &fence.cidrs).map(|cidr| cidr.addr())),
    ]
}

fn yes_or_no(holds: bool) -> String {
    if holds { "yes" } else { "no" }.to_owned()
}
