//! Asks Ceph's monitors which address they see this node at.

mod handshake;

use std::collections::{BTreeSet, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use picket_api::ceph_csi::{MONITOR_PORT_V1, MONITOR_PORT_V2, Monitor};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

use crate::observation::{Observation, Observations, Orders, Seen};

/// A NAT can change with no event on this node, and goes unnoticed for at most this long.
const ROUND_EVERY: Duration = Duration::from_secs(5);
/// Pods that come and go change routes in bursts, which should not reach the monitors.
const LEAST_GAP: Duration = Duration::from_secs(1);
/// Leaves room for one lost SYN.
const DEADLINE: Duration = Duration::from_secs(3);
/// One name can stand for all of a cluster's monitors.
const MAX_ADDRESSES_PER_NAME: usize = 16;

pub async fn observe(mut orders: Orders, network_changed: &Notify, observations: Observations) {
    let mut in_flight = FuturesUnordered::new();
    let mut busy = HashSet::new();
    let mut last_round = Instant::now();
    let mut next_round = last_round;
    loop {
        tokio::select! {
            Ok(()) = orders.changed() => next_round = Instant::now(),
            () = network_changed.notified() => next_round = next_round.min(last_round + LEAST_GAP),
            Some((key, observation)) = in_flight.next() => {
                busy.remove(&key);
                if observations.send(observation).await.is_err() {
                    return;
                }
            }
            () = sleep_until(next_round) => {
                last_round = Instant::now();
                next_round = last_round + ROUND_EVERY;
                let orders = orders.borrow();
                for backend in &orders.backends {
                    for monitor in &backend.monitors {
                        let key = (backend.name.clone(), monitor.clone());
                        if busy.insert(key.clone()) {
                            in_flight.push(observe_one(orders.roll_call, key));
                        }
                    }
                }
            }
        }
    }
}

async fn observe_one(roll_call: i64, key: (String, String)) -> ((String, String), Observation) {
    let (backend, monitor) = key.clone();
    let look = async {
        let seen_as = ask(&monitor).await;
        Seen::Monitor { backend, monitor, seen_as }
    };
    (key, Observation::make(roll_call, look).await)
}

/// Asks at every address and port that a Ceph client might use for this entry.
async fn ask(entry: &str) -> Result<BTreeSet<IpAddr>, String> {
    let monitor: Monitor = entry.parse()?;
    let resolved = timeout(DEADLINE, lookup_host((monitor.host.as_str(), 0)))
        .await
        .map_err(|_| "the name did not resolve in time".to_owned())?
        .map_err(|error| error.to_string())?;
    let ports = monitor.port.map_or(vec![MONITOR_PORT_V2, MONITOR_PORT_V1], |port| vec![port]);
    let targets = resolved
        .take(MAX_ADDRESSES_PER_NAME)
        .flat_map(|host| ports.iter().map(move |port| SocketAddr::new(host.ip(), *port)));
    let answers = join_all(targets.map(ask_at)).await;
    let seen_as: BTreeSet<IpAddr> = answers.iter().flatten().copied().collect();
    if seen_as.is_empty() {
        // The least, so that the order in which names resolve makes no news.
        let error = answers.into_iter().filter_map(Result::err).min();
        return Err(error.unwrap_or_else(|| "the name has no address".to_owned()));
    }
    Ok(seen_as)
}

async fn ask_at(target: SocketAddr) -> Result<IpAddr, String> {
    let conversation = async { handshake::seen_as(&mut TcpStream::connect(target).await?).await };
    match timeout(DEADLINE, conversation).await {
        Ok(answer) => answer.map_err(|error| error.to_string()),
        Err(_) => Err(format!("no handshake within {DEADLINE:?}")),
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
        let entry = stand_in.local_addr().unwrap().to_string();
        let stall = async {
            let (mut stream, _) = stand_in.accept().await.unwrap();
            stream.write_all(b"ceph v").await.unwrap();
            stream
        };
        let (answer, _stream) = tokio::join!(ask(&entry), stall);
        assert_eq!(answer.unwrap_err(), "no handshake within 3s");
    }
}
