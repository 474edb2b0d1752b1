//! Whether the fencer can read a backend's blocklist with its key.

use picket_api::ceph_backend::{BLOCKLIST_READABLE, CephBackendStatus};
use picket_api::failover::Finding;

use crate::plan::facts::{Backend, Facts, Topic};
use crate::plan::reason::{Reason, finding};
use crate::plan::timing::{MONITORS_OVERDUE, READ_BLOCKLIST_FAILING, READ_BLOCKLIST_SELDOM};

/// `None` if the stored condition is to stay. The first answer's fsid is written to the status.
pub fn check(
    facts: &Facts,
    backend: &Backend,
    status: &mut CephBackendStatus,
) -> Option<(bool, Finding)> {
    if backend.object.spec.monitor_secret.is_none() {
        status.conditions.retain(|condition| condition.type_ != BLOCKLIST_READABLE);
        (status.fsid, status.monitor_drill) = (None, None);
    }
    let route = backend.key.as_ref()?;
    let was_readable =
        status.conditions.iter().any(|it| it.type_ == BLOCKLIST_READABLE && it.status == "True");
    let period = if was_readable { READ_BLOCKLIST_SELDOM } else { READ_BLOCKLIST_FAILING };
    match facts.blocklist(route, period)? {
        Ok(read) => {
            let fsid = status.fsid.get_or_insert_with(|| read.list.fsid.to_string());
            let message = format!("Secret {} reads the blocklist of Ceph {fsid}", route.secret);
            Some((true, finding("Readable", message)))
        }
        Err(error) => {
            facts.blocklist(route, READ_BLOCKLIST_FAILING);
            // The monitors hold an election just when a node is lost, and that must not stop its failover.
            let is_news = !(was_readable && error.may_pass())
                || facts.has_lasted(&backend.name, Topic::MonitorsFailing, MONITORS_OVERDUE);
            is_news.then(|| (false, error.finding()))
        }
    }
}
