//! What the observers tell the judgement.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use picket_api::node_health::{NodeHealthSpec, Peer};
use tokio::sync::{mpsc, watch};

use crate::clients::Census;
use crate::monitors::{Passage, Reply};
use crate::peers::Echo;
use crate::{mounts, network};

/// The orders in force. They are empty until the fencer has written some.
pub type Orders = watch::Receiver<NodeHealthSpec>;
pub type Observations = mpsc::Sender<Observation>;

pub struct Observation {
    /// The roll call that had been seen before the observation began.
    pub roll_call: i64,
    pub began: Instant,
    pub ended: Instant,
    pub seen: Seen,
}

pub enum Seen {
    Peer {
        peer: Peer,
        echo: Echo,
    },
    Monitor {
        backend: String,
        monitor: String,
        reply: Reply,
    },
    Mtu {
        backend: String,
        monitor: String,
        passage: Passage,
    },
    /// Why a Ceph client would refuse the monitor at that address, if it would.
    Balancer {
        backend: String,
        monitor: String,
        sign: Option<String>,
    },
    /// Why none of the OSDs can be reached, if none can.
    Osds {
        backend: String,
        error: Option<String>,
    },
    /// The addresses on the node's own interfaces. None, while they cannot be listed.
    Interfaces(BTreeSet<IpAddr>),
    Clients(Result<Census, String>),
    Network(Result<network::Outcome, String>),
    Mounts(Result<mounts::Outcome, String>),
    /// Why it cannot be reached, if it cannot.
    ApiServer(Option<String>),
    /// Why the order to clean up cannot be carried out, if there is one and it cannot.
    Cleanup(Option<String>),
}

impl Observation {
    /// For what has no part in roll calls.
    pub fn now(seen: Seen) -> Self {
        Self { roll_call: 0, began: Instant::now(), ended: Instant::now(), seen }
    }

    pub async fn make(roll_call: i64, look: impl Future<Output = Seen>) -> Self {
        let began = Instant::now();
        let seen = look.await;
        Self { roll_call, began, ended: Instant::now(), seen }
    }
}
