//! Finds a path that passes small packets and silently drops full-size ones.
//!
//! A monitor accepts a v2 banner that is padded to fill a segment. Ceph does not document that, so
//! only a padded one that hangs twice, around a plain one that works, counts as a black hole.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use nix::sys::socket::{getsockopt, sockopt};
use picket_api::ceph_csi::{MONITOR_PORT_V1, MONITOR_PORT_V2};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::handshake::{self, Version};

/// Several retransmissions of a segment that was lost by chance.
const DEADLINE: Duration = Duration::from_secs(2);
/// Above any jumbo frame. Only loopback has larger segments.
const MAX_SEGMENT: usize = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    /// No v2 port has answered.
    Untested,
    Clear,
    /// With the size of the segment that was lost.
    BlackHole(usize),
}

enum Attempt {
    Answered,
    Hung(usize),
    Inconclusive,
}

pub async fn probe(targets: Vec<SocketAddr>) -> Passage {
    // ceph-csi often lists the v1 port of a monitor that speaks both.
    let v2 = |target: SocketAddr| {
        if target.port() == MONITOR_PORT_V1 {
            SocketAddr::new(target.ip(), MONITOR_PORT_V2)
        } else {
            target
        }
    };
    let targets: BTreeSet<_> = targets.into_iter().map(v2).collect();
    join_all(targets.into_iter().map(probe_at)).await.into_iter().max().unwrap_or(Passage::Untested)
}

async fn probe_at(target: SocketAddr) -> Passage {
    match attempt(target, true).await {
        Attempt::Answered => return Passage::Clear,
        Attempt::Hung(_) if matches!(attempt(target, false).await, Attempt::Answered) => {}
        _ => return Passage::Untested,
    }
    match attempt(target, true).await {
        Attempt::Answered => Passage::Clear,
        Attempt::Hung(size) => Passage::BlackHole(size),
        Attempt::Inconclusive => Passage::Untested,
    }
}

async fn attempt(target: SocketAddr, padded: bool) -> Attempt {
    let mut sent = None;
    let conversation = async {
        let mut stream = TcpStream::connect(target).await.ok()?;
        (handshake::version(&mut stream).await.ok()? == Version::Two).then_some(())?;
        let segment = (getsockopt(&stream, sockopt::TcpMaxSeg).ok()? as usize).min(MAX_SEGMENT);
        handshake::v2(&mut stream, *sent.insert(if padded { segment } else { 0 })).await.ok()
    };
    match (timeout(DEADLINE, conversation).await, sent) {
        (Ok(Some(_)), _) => Attempt::Answered,
        (Err(_), Some(size)) => Attempt::Hung(size),
        _ => Attempt::Inconclusive,
    }
}
