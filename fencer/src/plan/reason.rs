//! How a typed reason becomes status, an event and a metric's label.

use std::fmt::Display;
use std::hash::Hasher;

use fnv::FnvHasher;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Finding;
use picket_daemon::clip;

/// Messages quote other programs, which may say any amount.
const MAX_MESSAGE: usize = 1024;
/// How many names a message spells out.
const MAX_NAMES: usize = 5;

/// Leaves room for the suffixes of the objects that are named after another.
const MAX_STEM: usize = 100;

pub const FENCE_GONE: &str = "FenceGone";
pub const FENCE_RESTORED: &str = "FenceRestored";
pub const EARLIER_ENTRY: &str = "EarlierEntry";
pub const LATE_ENTRY: &str = "LateEntry";
/// The reasons of the events about Ceph's blocklist that a metric counts.
pub const BLOCKLIST_EVENTS: [&str; 4] = [FENCE_GONE, FENCE_RESTORED, EARLIER_ENTRY, LATE_ENTRY];

/// The reason of the event on a moved pod's replacement when it is Ready, which a histogram counts.
pub const RECOVERED: &str = "Recovered";

/// How every message that suggests the override says so.
pub const OVERRIDE: &str =
    "set spec.override to NodeIsOff, which can corrupt data if that machine still runs";

/// An enum whose variants' names are the reasons, and whose `Display` is the message.
pub trait Reason {
    fn finding(&self) -> Finding;
}

impl<T: Display> Reason for T
where
    for<'a> &'a T: Into<&'static str>,
{
    fn finding(&self) -> Finding {
        finding(self.into(), self.to_string())
    }
}

pub fn finding(reason: &str, message: impl AsRef<str>) -> Finding {
    Finding { reason: reason.to_owned(), message: clip(message.as_ref(), MAX_MESSAGE).to_owned() }
}

/// `a, b, c, d, e and 2 more`.
pub fn names(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MAX_NAMES).map(|item| item.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The same in every process and release, so that a restart changes nobody's orders.
pub fn hash(name: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// Ranks other nodes for one, by their hashes. The mixing keeps similar names from ranking alike.
pub fn weight(node: u64, other: u64) -> u64 {
    let mixed = (node.rotate_left(32) ^ other).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// `name`, or a shorter stand-in that is as unique, to build other names on.
pub fn stem(name: &str) -> String {
    if name.len() <= MAX_STEM {
        return name.to_owned();
    }
    let start = clip(name, MAX_STEM - 17).trim_end_matches(['.', '-']);
    format!("{start}-{:016x}", hash(name))
}

/// `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns whether the condition's status or reason has changed.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    type_: &str,
    holds: bool,
    Finding { reason, message }: Finding,
    observed_generation: Option<i64>,
    now: Timestamp,
) -> bool {
    let status = if holds { "True" } else { "False" }.to_owned();
    let mut new = Condition {
        type_: type_.to_owned(),
        status,
        reason,
        message,
        observed_generation,
        last_transition_time: Time(now),
    };
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == type_) else {
        conditions.push(new);
        return true;
    };
    let changed = old.status != new.status || old.reason != new.reason;
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    *old = new;
    changed
}
