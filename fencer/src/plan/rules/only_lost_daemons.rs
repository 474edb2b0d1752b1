//! Ceph is told that a daemon is lost only if its host is silent, and its own address is too.
//!
//! No promise about data rests on this: an OSD that is alive comes back, and an MDS becomes a standby.
//! But each costs every client a pause, and an OSD that is marked down again and again exits.

use picket_api::Failover;

use crate::ceph_daemons::{Daemon, Probed, Role};
use crate::plan::facts::{Facts, majority};

/// The failover's node is silent to its witnesses.
pub struct SilentHost(());

/// These daemons may be marked. They are all OSDs, or one MDS.
#[derive(Clone, Debug, PartialEq)]
pub struct Lost(Vec<Daemon>);

impl Lost {
    pub fn daemons(&self) -> &[Daemon] {
        &self.0
    }
}

/// Why a daemon of the node is left to Ceph.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Spared {
    #[error("it still answers")]
    Answers,
    #[error("the fencer could not probe it")]
    NotProbed,
    #[error("the flag nodown is set")]
    NoDown,
    #[error(
        "no other OSD answers either, so a NetworkPolicy or a firewall may keep the fencer from them"
    )]
    NoOtherOsd,
    #[error("no standby answers that could take its place")]
    NoStandby,
}

pub fn silent_host(facts: &Facts, failover: &Failover) -> Option<SilentHost> {
    let node = facts.snapshot.nodes.get(&failover.spec.node_name)?;
    let is_silent = facts.silent_to(&node.name).count()
        >= majority(facts.witnesses_of(&node.name).len())
        && facts.vouching_for(node).next().is_none()
        && facts.is_doubted(node);
    (is_silent && !facts.is_superseded(failover)).then_some(SilentHost(()))
}

/// Each of the node's OSDs and each MDS of its that holds a rank, with why it is not to be marked.
pub fn judge(list: &[Probed]) -> Vec<(&Daemon, Option<Spared>)> {
    let answering = list.iter().filter(|it| !it.is_on_node && it.answers == Some(true));
    let mut others: Vec<_> = answering.map(|it| it.daemon.role).collect();
    let reaches_osds = others.iter().any(|role| matches!(role, Role::Osd { .. }));
    let judge = |Probed { daemon, answers, .. }: &Probed| match (daemon.role, answers) {
        (Role::ReplayingMds(_) | Role::StandbyMds, _) => None,
        (_, Some(true)) => Some(Some(Spared::Answers)),
        (_, None) => Some(Some(Spared::NotProbed)),
        (Role::Osd { no_down: true, .. }, _) => Some(Some(Spared::NoDown)),
        (Role::Osd { .. }, _) => Some((!reaches_osds).then_some(Spared::NoOtherOsd)),
        (Role::ActiveMds(rank), _) => {
            let place_of = |role| others.iter().position(|other| *other == role);
            let standby = place_of(Role::ReplayingMds(rank)).or(place_of(Role::StandbyMds));
            Some(standby.map(|place| others.remove(place)).is_none().then_some(Spared::NoStandby))
        }
    };
    let own = || list.iter().filter(|it| it.is_on_node);
    own().zip(own().map(judge)).filter_map(|(it, why)| Some((&it.daemon, why?))).collect()
}

/// The commands for those of the lost daemons that `is_chosen` picks. The OSDs share one, so that
/// their placement groups peer once.
pub fn lost(_: &SilentHost, list: &[Probed], is_chosen: impl Fn(&Daemon) -> bool) -> Vec<Lost> {
    let lost = judge(list).into_iter().filter(|(it, why)| why.is_none() && is_chosen(it));
    let (osds, mdss): (Vec<_>, Vec<_>) =
        lost.map(|(it, _)| it.clone()).partition(|it| matches!(it.role, Role::Osd { .. }));
    let commands = [osds].into_iter().chain(mdss.into_iter().map(|mds| vec![mds]));
    commands.filter(|daemons| !daemons.is_empty()).map(Lost).collect()
}
