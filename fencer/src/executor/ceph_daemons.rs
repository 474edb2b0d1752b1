//! Lists, probes and marks Ceph's daemons.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::stream::{FuturesUnordered, StreamExt};
use picket_api::ceph_backend::MonitorRoute;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use super::Executor;
use crate::answer::{self, Answer};
use crate::ceph_daemons::{Daemon, Probed, Role, Search};
use crate::monitors::MonitorError;

/// Every client waits meanwhile. The host has been silent for seconds, and a wrong mark loses nothing.
const PROBE_DEADLINE: Duration = Duration::from_millis(500);
/// TCP would send a lost SYN again only after a second.
const TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

/// Whether something accepts a connection there. A daemon that is gone with its pod may leave its
/// address refusing, or with no route. `None` for an error that is the fencer's own.
async fn answers(address: SocketAddr) -> Option<bool> {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    let deadline = Instant::now() + PROBE_DEADLINE;
    let connect = async |number| {
        sleep(BETWEEN_TRIES * number).await;
        TcpStream::connect(address).await.map_err(|error| error.kind())
    };
    let mut tries: FuturesUnordered<_> = (0..TRIES).map(connect).collect();
    let mut answers = Some(false);
    while let Ok(Some(result)) = timeout_at(deadline, tries.next()).await {
        match result {
            Ok(_) => return Some(true),
            Err(ConnectionRefused | HostUnreachable | NetworkUnreachable) => {}
            Err(_) => answers = None,
        }
    }
    answers
}

impl Executor {
    pub(super) async fn read_daemons(&self, search: &Search) -> Answer {
        let asked = self.clock.moment();
        let result = async {
            let daemons = self.ceph_client(&search.route).await?.daemons().await;
            let daemons =
                daemons.map_err(|it| MonitorError::of_marking(it, &search.route.secret))?;
            let probe =
                async |it: Probed| Probed { answers: answers(it.daemon.address).await, ..it };
            Ok(join_all(search.to_probe(daemons).into_iter().map(probe)).await)
        };
        answer::daemons(search, asked, result.await)
    }

    pub(super) async fn list_osds(
        &self,
        route: &MonitorRoute,
    ) -> Result<Vec<SocketAddr>, MonitorError> {
        let addresses = self.ceph_client(route).await?.osd_addresses().await;
        addresses.map_err(|error| MonitorError::of(error, &route.secret, None))
    }

    pub(super) async fn mark(
        &self,
        route: &MonitorRoute,
        daemons: &[Daemon],
    ) -> Result<(), MonitorError> {
        let client = self.ceph_client(route).await?;
        let (mut osds, mut mdss) = (Vec::new(), Vec::new());
        for daemon in daemons {
            match daemon.role {
                Role::Osd { id, .. } => osds.push(id),
                Role::ActiveMds(_) | Role::ReplayingMds(_) | Role::StandbyMds => {
                    mdss.push(client.fail_mds(daemon.instance));
                }
            }
        }
        let osds = async { if osds.is_empty() { Ok(()) } else { client.mark_down(&osds).await } };
        let marked = futures::try_join!(osds, try_join_all(mdss));
        marked.map(drop).map_err(|error| MonitorError::of_marking(error, &route.secret))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn only_an_accepted_connection_is_an_answer() {
        let (listener, closed) = (TcpListener::bind("127.0.0.1:0").await, TcpSocket::new_v4());
        let (listener, closed) = (listener.unwrap(), closed.unwrap());
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        assert_eq!(answers(listener.local_addr().unwrap()).await, Some(true));
        assert_eq!(answers(closed.local_addr().unwrap()).await, Some(false));
    }
}
