//! What the monitors have answered.

use std::net::SocketAddr;

use crate::ceph_daemons::Probed;
use crate::monitors::{Blocklist, MonitorError};
use crate::time::Moment;

/// What is known of one cluster's blocklist.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// When the last read ended, well or not.
    pub tried: Moment,
    /// Why that one failed.
    pub error: Option<MonitorError>,
    /// The newest that has been read.
    pub newest: Option<ReadBack>,
}

#[derive(Clone, Debug)]
pub struct ReadBack {
    pub asked: Moment,
    pub received: Moment,
    pub list: Blocklist,
}

/// A node's daemons, and those that they are compared with.
#[derive(Clone, Debug)]
pub struct DaemonList {
    pub asked: Moment,
    pub received: Moment,
    pub daemons: Result<Vec<Probed>, MonitorError>,
}

#[derive(Clone, Debug, Default)]
pub struct OsdList {
    /// When the last read ended, well or not.
    pub tried: Moment,
    /// Whether the key may not list them.
    pub is_forbidden: bool,
    /// The first OSD at each address, from the last read that told.
    pub addresses: Option<Vec<SocketAddr>>,
}

/// How the last try at a command ended.
#[derive(Clone, Debug)]
pub struct CommandResult {
    pub received: Moment,
    pub error: Option<MonitorError>,
}

impl Reading {
    /// The epoch that the next read has to have at least.
    pub fn epoch(&self) -> u64 {
        self.newest.as_ref().map_or(0, |read| read.list.epoch)
    }

    /// A read that a write has overtaken must not undo what that one has read back.
    pub fn take(&mut self, read: ReadBack) {
        (self.tried, self.error) = (read.received, None);
        let order = |it: &ReadBack| (it.list.epoch, it.asked);
        if self.newest.as_ref().is_none_or(|newest| order(&read) >= order(newest)) {
            self.newest = Some(read);
        }
    }
}
