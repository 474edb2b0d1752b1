//! Whether Ceph blocklists a node that no failover has fenced. Picket does not lift such an entry.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use picket_api::failover::{FenceState, Finding};

use crate::monitors::{Entry, Key};
use crate::plan::facts::{Backend, Facts, Topic};
use crate::plan::reason::finding;
use crate::plan::timing::{BLOCKLISTED_FOR, READ_BLOCKLIST_OFTEN, READ_BLOCKLIST_SELDOM};
use crate::snapshot::Node;

/// What the condition `Blocklisted` is to say, if the node is to have it.
pub fn check(facts: &Facts, node: &Node, stored: Option<&Condition>) -> Option<Finding> {
    let mut is_unknown = false;
    for backend in facts.backends_of(node) {
        let Some(route) = backend.key.as_ref() else { continue };
        let Some(Ok(read)) = facts.blocklist(route, READ_BLOCKLIST_SELDOM) else {
            is_unknown = true;
            continue;
        };
        let addresses = facts.last_addresses(&node.name, &backend.name);
        let hits = |entry: &&Entry| {
            addresses.iter().any(|&it| entry.key.covers(it) && !is_fenced(facts, it))
        };
        let Some(entry) = read.list.entries.iter().find(hits) else { continue };
        // The list may be from before an unfence, or have an entry of ours that has landed late.
        if stored.is_some()
            || read.asked >= facts.since(&node.name, Topic::Blocklisted) + BLOCKLISTED_FOR
        {
            return Some(describe(backend, entry));
        }
        facts.blocklist(route, READ_BLOCKLIST_OFTEN);
    }
    stored.filter(|_| is_unknown).map(|it| finding(&it.reason, &it.message))
}

fn is_fenced(facts: &Facts, address: IpAddr) -> bool {
    let statuses = facts.unfinished().flat_map(|failover| &failover.status);
    let mut fences = statuses.flat_map(|status| status.fences.iter().chain(&status.ceded));
    fences.any(|it| it.state != FenceState::Lifted && it.cidrs.contains(&address.into()))
}

fn describe(backend: &Backend, Entry { key, until }: &Entry) -> Finding {
    let range = if matches!(key, Key::Range(_)) { "range " } else { "" };
    let message = format!(
        "the blocklist of {} has {key} until {until:.0}, so this node cannot use that Ceph, and no Failover explains it; find out who added it and, once the node has no old Ceph client, run `ceph osd blocklist {range}rm {key}`",
        backend.name
    );
    finding("UnexplainedEntry", message)
}
