//! What the observers tell the judgement.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use picket_api::node_health::{NodeHealthSpec, Peer};
use tokio::sync::{mpsc, watch};

use crate::clients::Census;
use crate::peers::Echo;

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
    Peer { peer: Peer, echo: Echo },
    Monitor { backend: String, monitor: String, seen_as: Result<BTreeSet<IpAddr>, String> },
    Clients(Result<Census, String>),
}

impl Observation {
    pub async fn make(roll_call: i64, look: impl Future<Output = Seen>) -> Self {
        let began = Instant::now();
        let seen = look.await;
        Self { roll_call, began, ended: Instant::now(), seen }
    }
}
