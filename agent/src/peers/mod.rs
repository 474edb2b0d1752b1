//! Probes the nodes that this one is a witness of.

mod ticks;
mod witness_report;
mod witnessed;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nix::errno::Errno;
use picket_api::node_health::{MAX_PEERS, PROBE_WINDOW, Peer};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use crate::observation::{Observation, Observations, Orders, Seen};
use ticks::Ticks;
pub use witness_report::WitnessReport;
/// The name that it was released under.
pub use witness_report::WitnessReport as Testimony;
pub(crate) use witnessed::leave_probes_to_kernel;

/// The start of a silence is known to within this, and one lost packet is outvoted three to one.
const PROBE_EVERY: Duration = Duration::from_millis(250);
/// The kubelet logs every connection that ends before TLS, so it is only tried after this.
const KUBELET_AFTER: Duration = Duration::from_millis(200);
/// Twice what the regular probes need, which leaves room for roll calls.
const MAX_IN_FLIGHT: usize = 8 * MAX_PEERS;

/// What came back from a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echo {
    /// An accept or a refusal: the peer's kernel runs, whether or not its agent does.
    Answer,
    Nothing,
    /// The probe never left this node, and says nothing about the peer.
    OwnTrouble,
}

pub async fn observe(agent_port: u16, orders: Orders, observations: Observations) {
    if let Err(error) = keep_probing(agent_port, orders, observations).await {
        tracing::error!(%error, "cannot set a timer for probing other nodes");
    }
}

async fn keep_probing(
    agent_port: u16,
    mut orders: Orders,
    observations: Observations,
) -> io::Result<()> {
    let mut in_flight = FuturesUnordered::new();
    let mut ticks = Ticks::every(PROBE_EVERY)?;
    loop {
        tokio::select! {
            Ok(()) = orders.changed() => ticks.restart(PROBE_EVERY)?,
            tick = ticks.next() => tick?,
            Some(observation) = in_flight.next() => {
                if observations.send(observation).await.is_err() {
                    return Ok(());
                }
                continue;
            }
        }
        let orders = orders.borrow();
        let room = MAX_IN_FLIGHT.saturating_sub(in_flight.len());
        for peer in orders.peers.iter().take(room).cloned() {
            in_flight.push(Observation::make(orders.roll_call, async move {
                Seen::Peer { echo: probe(&peer, agent_port).await, peer }
            }));
        }
    }
}

/// Takes the whole window to return `Nothing`, so that a quick ICMP error counts for no more.
async fn probe(peer: &Peer, agent_port: u16) -> Echo {
    let deadline = Instant::now() + PROBE_WINDOW;
    // A frozen agent's full accept queue drops SYNs, and so would pass for a dead host.
    let ports = [(agent_port, Duration::ZERO), (peer.kubelet_port, KUBELET_AFTER)];
    let mut knocks: FuturesUnordered<_> = ports
        .into_iter()
        .map(|(port, delay)| async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            knock(SocketAddr::new(peer.address, port)).await
        })
        .collect();
    let mut echo = Echo::Nothing;
    while let Ok(Some(knocked)) = timeout_at(deadline, knocks.next()).await {
        match knocked {
            Echo::Answer => return Echo::Answer,
            Echo::OwnTrouble => echo = Echo::OwnTrouble,
            Echo::Nothing => {}
        }
    }
    tokio::time::sleep_until(deadline).await;
    echo
}

async fn knock(target: SocketAddr) -> Echo {
    match TcpStream::connect(target).await {
        Ok(stream) => {
            // A reset leaves no socket in TIME_WAIT.
            let _ = stream.set_zero_linger();
            Echo::Answer
        }
        Err(error) => echo_of(&error),
    }
}

fn echo_of(error: &io::Error) -> Echo {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ECONNREFUSED | Errno::ECONNRESET) => Echo::Answer,
        Some(Errno::EHOSTUNREACH | Errno::EHOSTDOWN | Errno::ETIMEDOUT) => Echo::Nothing,
        _ => Echo::OwnTrouble,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::net::{TcpListener, TcpSocket};

    fn peer(kubelet_port: u16) -> Peer {
        Peer { name: "n2".into(), address: [127, 0, 0, 1].into(), kubelet_port }
    }

    /// A listener that never accepts, with its queue full.
    async fn frozen() -> (u16, TcpListener, TcpStream) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        (address.port(), listener, TcpStream::connect(address).await.unwrap())
    }

    #[tokio::test]
    async fn a_closed_port_is_a_sign_of_life() {
        let bound = TcpSocket::new_v4().unwrap();
        bound.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (silent, _listener, _queued) = frozen().await;
        assert_eq!(probe(&peer(silent), bound.local_addr().unwrap().port()).await, Echo::Answer);
    }

    #[tokio::test]
    async fn a_frozen_agent_is_silence_only_if_the_kubelet_is_silent_too() {
        let (agent, _listener, _queued) = frozen().await;
        let kubelet = TcpListener::bind("127.0.0.1:0").await.unwrap();
        assert_eq!(probe(&peer(kubelet.local_addr().unwrap().port()), agent).await, Echo::Answer);
        assert_eq!(probe(&peer(agent), agent).await, Echo::Nothing);
    }

    #[test]
    fn our_own_trouble_is_not_the_peers() {
        for errno in [Errno::EMFILE, Errno::ENETUNREACH, Errno::EADDRNOTAVAIL, Errno::EPERM] {
            assert_eq!(echo_of(&errno.into()), Echo::OwnTrouble, "{errno}");
        }
    }
}
