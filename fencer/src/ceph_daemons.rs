//! Ceph's daemons as plain values: which are on a node, and which to probe in order to tell that
//! those are lost.

use std::collections::BTreeSet;
use std::net::IpAddr;

use picket_api::ceph_backend::MonitorRoute;
pub use picket_ceph::daemons::{Daemon, Rank, Role};

/// Bounds the sockets of one probe, and the status. Ceph finds any more by itself.
const MOST_ON_A_NODE: usize = 64;
/// One that answers is enough, and a second node may be down.
const OTHER_OSDS: usize = 3;
const OTHER_MDSS: usize = 32;

/// The daemons of one node in one Ceph cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub route: MonitorRoute,
    pub node: String,
    /// The node's. A daemon on the host's network has one of them.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probed {
    pub daemon: Daemon,
    pub is_on_node: bool,
    /// Whether it accepted a connection. `None` if the fencer could not try.
    pub answers: Option<bool>,
}

/// Ceph or Kubernetes may know a host by its short name alone.
fn is_same_host(one: &str, other: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        short.eq_ignore_ascii_case(long.split_once('.').map_or(long, |(first, _)| first))
    };
    one.eq_ignore_ascii_case(other) || is_short_for(one, other) || is_short_for(other, one)
}

impl Search {
    fn finds(&self, daemon: &Daemon) -> bool {
        self.addresses.contains(&daemon.address.ip())
            || daemon.host.as_ref().is_some_and(|host| is_same_host(host, &self.node))
    }

    /// The node's daemons and, if it has any, some on other hosts: the standby MDSs, and OSDs whose
    /// answer shows that the fencer can reach an OSD at all.
    pub fn to_probe(&self, daemons: Vec<Daemon>) -> Vec<Probed> {
        let (own, others): (Vec<_>, Vec<_>) = daemons.into_iter().partition(|it| self.finds(it));
        if own.is_empty() {
            return Vec::new();
        }
        let mut hosts = BTreeSet::new();
        let osds = others.iter().filter(|it| matches!(it.role, Role::Osd { .. }));
        let osds = osds.filter(|it| hosts.insert(&it.host)).take(OTHER_OSDS);
        let is_standby = |it: &&Daemon| matches!(it.role, Role::ReplayingMds(_) | Role::StandbyMds);
        let standbys = others.iter().filter(is_standby).take(OTHER_MDSS);
        let unprobed = |is_on_node| {
            move |daemon: &Daemon| Probed { daemon: daemon.clone(), is_on_node, answers: None }
        };
        let own = own.iter().take(MOST_ON_A_NODE).map(unprobed(true));
        own.chain(osds.chain(standbys).map(unprobed(false))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_known_by_its_whole_name_or_its_short_one() {
        for (ceph, node) in [("n2", "n2"), ("N2", "n2.example.com"), ("n2.example.com", "n2")] {
            assert!(is_same_host(ceph, node), "{ceph} {node}");
        }
        for (ceph, node) in [("n2", "n20"), ("n2.a.example", "n2.b.example"), ("", "n2")] {
            assert!(!is_same_host(ceph, node), "{ceph} {node}");
        }
    }
}
