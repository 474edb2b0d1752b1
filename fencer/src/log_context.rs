//! The node and the failover that a line of the log is about.

use kube::ResourceExt;
use tracing::Span;

use crate::plan::{Action, News};
use crate::snapshot::Snapshot;

pub fn of_action(action: &Action, snapshot: &Snapshot) -> Span {
    let failover = match action {
        Action::CreateFailover { failover, .. } | Action::SetFailoverStatus { failover, .. } => {
            return span(Some(&failover.spec.node_name), Some(&failover.name_any()));
        }
        Action::DeleteFailover(failover) => Some(failover),
        _ => action.rests_on().0,
    };
    let node = match action {
        Action::ListPods { node }
        | Action::ReadLease { node }
        | Action::ReadNode { node }
        | Action::ListAttachments { node }
        | Action::ReviewPods { node }
        | Action::SetHealthSummary { node, .. }
        | Action::HealVolumes { node, .. }
        | Action::CloseNode { node, .. }
        | Action::ReopenNode { node, .. }
        | Action::SetHealthConditions { node, .. }
        | Action::SetNodeConditions { node, .. }
        | Action::SetTaints { node, .. } => Some(node.as_str()),
        Action::GiveOrders(health) => health.metadata.name.as_deref(),
        Action::DeleteHealth(health) => Some(health.name.as_str()),
        _ => None,
    };
    match (failover, action.news().first()) {
        (Some(failover), _) => of_failover(&failover.name, snapshot),
        (None, Some(news)) if node.is_none() => of_news(news, snapshot),
        (None, _) => span(node, None),
    }
}

pub fn of_news(news: &News, snapshot: &Snapshot) -> Span {
    match (news.about.kind.as_deref(), news.about.name.as_deref()) {
        (Some("Failover"), Some(name)) => of_failover(name, snapshot),
        (Some("Node" | "NodeHealth"), name) => span(name, None),
        _ => Span::none(),
    }
}

fn of_failover(name: &str, snapshot: &Snapshot) -> Span {
    span(snapshot.failovers.get(name).map(|it| it.spec.node_name.as_str()), Some(name))
}

/// At the level of errors, so that it is there whichever level is set.
fn span(node: Option<&str>, failover: Option<&str>) -> Span {
    if node.is_none() && failover.is_none() {
        return Span::none();
    }
    tracing::error_span!("about", node, failover)
}
