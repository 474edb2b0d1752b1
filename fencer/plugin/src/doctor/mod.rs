//! `doctor`: all that would slow or stop a failover. Facts are read first, and judged without I/O.

mod attacher;
mod ceph_fuse;
mod facts;
mod fence_path;
mod hyperconverged;
mod kubernetes;
mod nodes;
mod picket;
mod protection;

use anyhow::Result;
use picket_fencer::plan::count;
use serde::Serialize;

use crate::api::Server;
use crate::page::Page;
use crate::terminal::Answer;
pub use facts::Facts;

/// An error is the reason for which the check cannot tell.
type Judgement = Result<Vec<Remark>, String>;
type Judge = fn(&Facts) -> Judgement;

const CHECKS: [(&str, Judge); 29] = [
    ("fencer", picket::fencer),
    ("pods", protection::pods),
    ("labels", protection::keys),
    ("fencer-standby", picket::fencer_standby),
    ("policies", picket::policies),
    ("backends", picket::backends),
    ("read-back", picket::read_back),
    ("csi-addons", fence_path::csi_addons),
    ("sidecar-standby", fence_path::sidecar_standby),
    ("attacher", attacher::attacher),
    ("ceph-csi-version", fence_path::ceph_csi_version),
    ("drill", picket::drill),
    ("exclusive", picket::exclusive),
    ("ceph-fuse", ceph_fuse::cache),
    ("fenceable", nodes::fenceable),
    ("blocklisted", nodes::blocklisted),
    ("witnesses", nodes::witnesses),
    ("pod-cidr", nodes::pod_cidr),
    ("own-address", nodes::own_address),
    ("system-uuid", nodes::system_uuid),
    ("room", nodes::room),
    ("ceph-quorum", hyperconverged::ceph_quorum),
    ("mds-standby", hyperconverged::mds_standby),
    ("etcd-majority", hyperconverged::etcd_majority),
    ("mark-lost-daemons", hyperconverged::marking),
    ("ceph-settings", hyperconverged::ceph_settings),
    ("ceph-tolerations", kubernetes::ceph_tolerations),
    ("force-detach", kubernetes::force_detach),
    ("kubelet-status-period", kubernetes::kubelet_status_period),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Level {
    /// A failover would not happen, or would do harm.
    Problem,
    /// It would be slower, or less safe.
    Warning,
    Unknown,
    Ok,
}

#[derive(Debug, Serialize)]
struct Remark {
    result: Level,
    message: String,
    fix: Option<String>,
}

fn ok(message: impl Into<String>) -> Remark {
    Remark { result: Level::Ok, message: message.into(), fix: None }
}

fn unknown(message: impl Into<String>) -> Remark {
    Remark { result: Level::Unknown, ..ok(message) }
}

fn warning(message: impl Into<String>, fix: impl Into<String>) -> Remark {
    Remark { result: Level::Warning, fix: Some(fix.into()), ..ok(message) }
}

fn problem(message: impl Into<String>, fix: impl Into<String>) -> Remark {
    Remark { result: Level::Problem, ..warning(message, fix) }
}

/// The remarks, or `all_well` if there are none.
fn or_ok(remarks: impl IntoIterator<Item = Remark>, all_well: impl Into<String>) -> Judgement {
    let remarks: Vec<_> = remarks.into_iter().collect();
    Ok(if remarks.is_empty() { vec![ok(all_well)] } else { remarks })
}

/// The fencer's messages say what is wrong, a semicolon, and what to do.
fn split_fix<'m>(message: &'m str, otherwise: &'m str) -> (&'m str, &'m str) {
    message.rsplit_once("; ").unwrap_or((message, otherwise))
}

#[derive(Serialize)]
pub struct Diagnosis {
    /// The worst come first.
    checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
struct Check {
    check: &'static str,
    #[serde(flatten)]
    remark: Remark,
}

pub async fn run(server: &Server) -> Result<Diagnosis> {
    Ok(Diagnosis::of(&Facts::gather(server).await?))
}

/// The settings that would make a failover faster, each with what it risks.
pub fn faster_settings(facts: &Facts) -> Vec<String> {
    let judges: [Judge; 3] =
        [hyperconverged::marking, hyperconverged::ceph_settings, kubernetes::kubelet_status_period];
    judges.into_iter().flat_map(|judge| judge(facts)).flatten().filter_map(|it| it.fix).collect()
}

impl Diagnosis {
    pub fn of(facts: &Facts) -> Self {
        let mut checks = Vec::new();
        for (check, judge) in CHECKS {
            let remarks = judge(facts).unwrap_or_else(|why| vec![unknown(why)]);
            checks.extend(remarks.into_iter().map(|remark| Check { check, remark }));
        }
        checks.sort_by_key(|it| it.remark.result);
        Self { checks }
    }

    fn count(&self, level: Level) -> usize {
        self.checks.iter().filter(|it| it.remark.result == level).count()
    }

    pub fn has_problem(&self) -> bool {
        self.count(Level::Problem) > 0
    }
}

impl Answer for Diagnosis {
    fn write(&self, page: &mut Page) {
        page.heading(format!(
            "{}, {}, {} that cannot tell, {} in order",
            count(self.count(Level::Problem), "problem"),
            count(self.count(Level::Warning), "warning"),
            count(self.count(Level::Unknown), "check"),
            self.count(Level::Ok),
        ));
        let width = CHECKS.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for checks in self.checks.chunk_by(|a, b| a.remark.result == b.remark.result) {
            page.heading(match checks[0].remark.result {
                Level::Problem => "Problems: a failover would not happen, or would do harm",
                Level::Warning => "Warnings: it would be slower, or less safe",
                Level::Unknown => "Cannot tell",
                Level::Ok => "In order",
            });
            for Check { check, remark } in checks {
                page.paragraph(&format!("  {check:width$}  "), &remark.message);
                if let Some(fix) = &remark.fix {
                    page.paragraph(&format!("  {:width$}  Fix: ", ""), fix);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
