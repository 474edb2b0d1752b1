//! What has been read past the caches. Asking for something that is missing or old has it read.

use std::net::SocketAddr;
use std::time::Duration;

use picket_api::ceph_backend::MonitorRoute;

use super::{Facts, Topic};
use crate::ceph_daemons::Search;
use crate::monitors::MonitorError;
use crate::plan::timing::{
    BLOCKLIST_TO_ACT, BLOCKLIST_TO_WAIT, DAEMONS_TO_ACT, LIST_OSDS, LIST_OSDS_FORBIDDEN,
    PODS_TO_WAIT, READ_BLOCKLIST_OFTEN,
};
use crate::snapshot::{
    Attachment, DaemonList, FencePath, OsdList, PinnedPod, Pod, PodState, ReadBack,
};
use crate::time::Moment;

/// A string is the name of a node or of a namespace, or the key of a `FailoverRemediation`.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Pods(String),
    Lease(String),
    Node(String),
    Attachments(String),
    FencePath(Vec<String>),
    FencingFlag(String),
    /// With the epoch that it has to have at least.
    Blocklist(MonitorRoute, u64),
    Daemons(Search),
    PinnedPods,
    PodStates(String),
    Remediation(String),
    PodsToReview(String),
    /// By its namespace and its name.
    ConfigMap(String, String),
    Osds(MonitorRoute),
}

impl<'a> Facts<'a> {
    pub fn ask_for(&self, read: Read) {
        self.notes.borrow_mut().reads.push(read);
    }

    /// Those that have been asked for since the last call.
    pub fn take_reads(&self) -> Vec<Read> {
        std::mem::take(&mut self.notes.borrow_mut().reads)
    }

    fn is_read(&self, asked: Option<&Moment>, since: Moment, read: Read) -> bool {
        let is_fresh = asked >= Some(&since);
        if !is_fresh {
            self.ask_for(read);
        }
        is_fresh
    }

    /// Whether the node's Lease has been read since then.
    pub fn has_read_lease(&self, node: &str, since: Moment) -> bool {
        self.is_read(self.snapshot.lease_reads.get(node), since, Read::Lease(node.to_owned()))
    }

    /// The same for the Node and its `NodeHealth`.
    pub fn has_read_node(&self, node: &str, since: Moment) -> bool {
        self.is_read(self.snapshot.node_reads.get(node), since, Read::Node(node.to_owned()))
    }

    /// Whether the `FailoverRemediation` with this key has been read since then, and was there.
    pub fn has_read_remediation(&self, key: String, since: Moment) -> bool {
        self.is_read(self.snapshot.remediation_reads.get(&key), since, Read::Remediation(key))
    }

    /// Whether the node's pod list was asked for after this topic came up.
    pub fn has_listed_since(&self, node: &str, topic: Topic) -> bool {
        let asked = self.snapshot.pods.get(node).map(|list| &list.asked);
        self.is_read(asked, self.since(node, topic), Read::Pods(node.to_owned()))
    }

    /// The node's pods, from a list no older than `max_age`. A new one is fetched in good time.
    pub fn pods(&self, node: &str, max_age: Duration) -> Option<&'a [Pod]> {
        let list = self.snapshot.pods.get(node);
        if list.is_none_or(|list| self.reached(list.received + max_age / 2)) {
            self.ask_for(Read::Pods(node.to_owned()));
        }
        list.filter(|list| self.now.moment <= list.received + max_age).map(|list| &list.pods[..])
    }

    /// The same for a node that is away. With many of those, an older list will do if the Lease has
    /// not been renewed since, as then the node has started no pod. Nothing is removed on such a list.
    pub fn pods_while_away(&self, node: &str) -> Option<&'a [Pod]> {
        let renewed = self.snapshot.leases.get(node).map(|lease| lease.unchanged_since);
        let is_still_away = self.snapshot.pods.get(node).map(|list| list.asked) > renewed;
        let longer = is_still_away.then(|| self.snapshot.lifetime_of_lists());
        self.pods(node, PODS_TO_WAIT.max(longer.unwrap_or_default()))
    }

    /// The node's VolumeAttachments, if they have been listed since then. They are listed again
    /// every `period`.
    pub fn attachments(
        &self,
        node: &str,
        since: Moment,
        period: Duration,
    ) -> Option<&'a [Attachment]> {
        let listed = self.snapshot.attachments.get(node).filter(|(asked, _)| *asked >= since);
        if listed.is_none_or(|(asked, _)| self.reached(*asked + period)) {
            self.ask_for(Read::Attachments(node.to_owned()));
        }
        listed.map(|(_, attachments)| &attachments[..])
    }

    /// `None` until they are known. They are listed again now and then.
    pub fn osds(&self, route: &MonitorRoute) -> Option<&'a [SocketAddr]> {
        let list = self.snapshot.osds.get(route);
        let period =
            |list: &OsdList| if list.is_forbidden { LIST_OSDS_FORBIDDEN } else { LIST_OSDS };
        if list.is_none_or(|list| list.tried + period(list) <= self.now.moment) {
            self.ask_for(Read::Osds(route.clone()));
        }
        list?.addresses.as_deref()
    }

    /// The blocklist, or why the last read of it failed. `None` until one has ended, and while the
    /// last is too old to say anything. It is read again every `period`.
    pub fn blocklist(
        &self,
        route: &MonitorRoute,
        period: Duration,
    ) -> Option<Result<&'a ReadBack, &'a MonitorError>> {
        let reading = self.snapshot.blocklists.get(route);
        if reading.is_none_or(|reading| self.reached(reading.tried + period)) {
            self.ask_for(Read::Blocklist(route.clone(), reading.map_or(0, |it| it.epoch())));
        }
        let is_recent = |read: &&ReadBack| self.now.moment <= read.received + BLOCKLIST_TO_WAIT;
        let reading = reading?;
        reading.error.as_ref().map(Err).or(reading.newest.as_ref().filter(is_recent).map(Ok))
    }

    /// The blocklist, if it was asked for since then and is recent enough to act on.
    pub fn blocklist_since(&self, route: &MonitorRoute, since: Moment) -> Option<&'a ReadBack> {
        let read = self.blocklist(route, READ_BLOCKLIST_OFTEN)?.ok()?;
        let again = Read::Blocklist(route.clone(), read.list.epoch);
        let is_recent = self.now.moment <= read.received + BLOCKLIST_TO_ACT;
        (self.is_read(Some(&read.asked), since, again) && is_recent).then_some(read)
    }

    /// A list that is recent enough to act on. A new one is fetched in good time.
    pub fn daemons(&self, search: &Search) -> Option<&'a DaemonList> {
        let list = self.snapshot.daemons.get(&(search.route.clone(), search.node.clone()));
        if list.is_none_or(|list| self.reached(list.received + DAEMONS_TO_ACT / 2)) {
            self.ask_for(Read::Daemons(search.clone()));
        }
        list.filter(|list| self.now.moment <= list.received + DAEMONS_TO_ACT)
    }

    /// Rook's monitors and OSDs that are on no node. They are read again every `period`.
    pub fn pinned_pods(&self, period: Duration) -> &'a [PinnedPod] {
        let list = self.snapshot.pinned_pods.as_ref();
        if list.is_none_or(|(received, _)| self.reached(*received + period)) {
            self.ask_for(Read::PinnedPods);
        }
        list.map_or(&[], |(_, pods)| pods)
    }

    /// A namespace's pods, if they have been listed since then. They are listed again every `period`.
    pub fn pod_states(
        &self,
        namespace: &str,
        since: Moment,
        period: Duration,
    ) -> Option<&'a [PodState]> {
        let list = self.snapshot.pod_states.get(namespace).filter(|(asked, _)| *asked >= since);
        if list.is_none_or(|(asked, _)| self.reached(*asked + period)) {
            self.ask_for(Read::PodStates(namespace.to_owned()));
        }
        list.map(|(_, pods)| &pods[..])
    }

    pub fn fence_path_read(&self) -> Read {
        let namespaces = self.backends.iter().map(|backend| backend.object.spec.namespace.clone());
        Read::FencePath(Vec::from_iter(std::collections::BTreeSet::from_iter(namespaces)))
    }

    /// `None` until it has been read. It is read again every `period`.
    pub fn fence_path(&self, period: Duration) -> Option<&'a FencePath> {
        let path = self.snapshot.fence_path.as_ref();
        if path.is_none_or(|path| self.reached(path.received + period)) {
            self.ask_for(self.fence_path_read());
        }
        path.filter(|path| self.now.moment <= path.received + period * 2)
    }
}
