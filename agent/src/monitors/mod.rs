//! Asks Ceph's monitors which address they see this node at, and tries the paths to them and to
//! some OSDs.

mod balancer;
mod mtu;

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use picket_api::ceph_csi::{MONITOR_PORT_V1, MONITOR_PORT_V2, Monitor};
use picket_api::node_health::BackendOrders;
pub use picket_ceph::handshake;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::observation::{Observation, Observations, Orders, Seen};
pub use mtu::Passage;

/// A NAT can change with no event on this node, and goes unnoticed for at most this long.
const ROUND_EVERY: Duration = Duration::from_secs(5);
/// All but the address is asked in every third round, to spare the Ceph of a large cluster.
const PROBE_EVERY: Duration = Duration::from_secs(14);
/// A link that flaps should not turn into a flood of handshakes.
const LEAST_GAP: Duration = Duration::from_secs(1);
/// Leaves room for one lost SYN.
const DEADLINE: Duration = Duration::from_secs(3);
/// One name can stand for all of a cluster's monitors.
const MAX_ADDRESSES_PER_NAME: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Address,
    Mtu,
    Balancer,
}

pub struct Reply {
    /// The monitor's addresses. Empty if its name does not resolve.
    pub resolved: BTreeSet<IpAddr>,
    pub seen_as: Result<BTreeSet<IpAddr>, String>,
    /// Of the quickest handshake.
    pub latency: Option<Duration>,
}

pub(crate) async fn observe(mut orders: Orders, path_changed: &Notify, observations: Observations) {
    let mut in_flight = FuturesUnordered::new();
    let mut busy = HashSet::new();
    let mut last_round = Instant::now();
    let (mut next_round, mut next_probe) = (last_round, last_round);
    loop {
        tokio::select! {
            Ok(()) = orders.changed() => next_round = Instant::now(),
            () = path_changed.notified() => {
                next_round = next_round.min(last_round + LEAST_GAP);
                next_probe = next_round;
            }
            Some((key, observation)) = in_flight.next() => {
                busy.remove(&key);
                if observations.send(observation).await.is_err() {
                    return;
                }
            }
            () = sleep_until(next_round) => {
                last_round = Instant::now();
                next_round = last_round + ROUND_EVERY;
                let is_thorough = next_probe <= last_round;
                if is_thorough {
                    next_probe = last_round + PROBE_EVERY;
                }
                let orders = orders.borrow();
                let roll_call = orders.roll_call;
                for (key, look) in orders.backends.iter().flat_map(|it| round(it, is_thorough)) {
                    if busy.insert(key.clone()) {
                        in_flight.push(async move { (key, Observation::make(roll_call, look).await) });
                    }
                }
            }
        }
    }
}

/// The backend, and the monitor with its question. `None` stands for the OSDs.
type Key = (String, Option<(String, Question)>);

/// What one round asks of a backend.
pub(crate) fn round(
    orders: &BackendOrders,
    is_thorough: bool,
) -> Vec<(Key, LocalBoxFuture<'static, Seen>)> {
    let questions = [Question::Address, Question::Mtu, Question::Balancer];
    let (backend, mut looks) = (&orders.name, Vec::new());
    for monitor in &orders.monitors {
        for question in questions.into_iter().filter(|it| is_thorough || *it == Question::Address) {
            let look = ask(backend.clone(), monitor.clone(), question).boxed_local();
            looks.push(((backend.clone(), Some((monitor.clone(), question))), look));
        }
    }
    if is_thorough && !orders.osds.is_empty() {
        let look = try_osds(backend.clone(), orders.osds.clone()).boxed_local();
        looks.push(((backend.clone(), None), look));
    }
    looks
}

async fn ask(backend: String, monitor: String, question: Question) -> Seen {
    let targets = resolve(&monitor).await;
    match question {
        Question::Address => Seen::Monitor { backend, monitor, reply: greet(targets).await },
        Question::Mtu => {
            Seen::Mtu { backend, monitor, passage: mtu::probe(targets.unwrap_or_default()).await }
        }
        Question::Balancer => {
            let sign = balancer::probe(targets.unwrap_or_default()).await;
            Seen::Balancer { backend, monitor, sign }
        }
    }
}

/// One that accepts a connection is enough.
pub(crate) async fn try_osds(backend: String, osds: Vec<SocketAddr>) -> Seen {
    let mut error = None;
    // Each leaves room for one lost SYN, and all of them fit into `picket-agent check`.
    for osd in osds {
        match connect(osd, Instant::now() + DEADLINE * 2 / 3).await {
            Ok(_) => return Seen::Osds { backend, error: None },
            Err(why) => error.get_or_insert(format!("{osd}: {why}")),
        };
    }
    Seen::Osds { backend, error }
}

/// Every address and port that a Ceph client might use for this entry.
async fn resolve(entry: &str) -> Result<Vec<SocketAddr>, String> {
    let monitor: Monitor = entry.parse()?;
    let resolved = timeout(DEADLINE, lookup_host((monitor.host.as_str(), 0)))
        .await
        .map_err(|_| "the name did not resolve in time".to_owned())?
        .map_err(|error| error.to_string())?;
    let ports = monitor.port.map_or(vec![MONITOR_PORT_V2, MONITOR_PORT_V1], |port| vec![port]);
    let hosts = resolved.take(MAX_ADDRESSES_PER_NAME);
    Ok(hosts
        .flat_map(|host| ports.iter().map(move |port| SocketAddr::new(host.ip(), *port)))
        .collect())
}

async fn greet(targets: Result<Vec<SocketAddr>, String>) -> Reply {
    let resolved = targets.iter().flatten().map(SocketAddr::ip).collect();
    let answers = match targets {
        Ok(targets) => join_all(targets.into_iter().map(greet_at)).await,
        Err(error) => vec![Err(error)],
    };
    let latency = answers.iter().flatten().map(|(_, latency)| *latency).min();
    let seen_as = match latency {
        Some(_) => Ok(answers.iter().flatten().map(|(address, _)| *address).collect()),
        // The least, so that the order in which names resolve makes no news.
        None => Err(answers
            .into_iter()
            .filter_map(Result::err)
            .min()
            .unwrap_or_else(|| "the name has no address".to_owned())),
    };
    Reply { resolved, seen_as, latency }
}

async fn connect(target: SocketAddr, deadline: Instant) -> Result<TcpStream, String> {
    match timeout_at(deadline, TcpStream::connect(target)).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error)) if error.kind() != ErrorKind::HostUnreachable => Err(error.to_string()),
        // A dead host gives now the one and now the other, which is no news.
        _ => Err("no answer".to_owned()),
    }
}

async fn greet_at(target: SocketAddr) -> Result<(IpAddr, Duration), String> {
    let began = Instant::now();
    let mut stream = connect(target, began + DEADLINE).await?;
    match timeout_at(began + DEADLINE, handshake::seen_as(&mut stream)).await {
        Ok(answer) => {
            answer.map(|address| (address, began.elapsed())).map_err(|error| error.to_string())
        }
        Err(_) => {
            Err(format!("it accepts, but has not finished its handshake within {DEADLINE:?}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    #[tokio::test]
    async fn a_monitor_that_stalls_costs_only_the_deadline() {
        let stand_in = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = stand_in.local_addr().unwrap();
        let stall = async {
            let (mut stream, _) = stand_in.accept().await.unwrap();
            stream.write_all(b"ceph v").await.unwrap();
            stream
        };
        let (reply, _stream) = tokio::join!(greet(Ok(vec![target])), stall);
        assert!(reply.seen_as.unwrap_err().contains("has not finished its handshake"));
    }
}
