//! Finds a monitor that is reached through a balancer, a proxy or a forwarded port.
//!
//! Such a monitor answers the handshake. But it then names another address as its own than the one
//! that was dialled, and so Ceph's clients hang up.

use std::net::SocketAddr;

use futures::future::join_all;
use picket_api::ceph_csi::{MONITOR_PORT_V1, MONITOR_PORT_V2};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{DEADLINE, handshake};

/// What shows it, if anything does.
pub async fn probe(targets: Vec<SocketAddr>) -> Option<String> {
    join_all(targets.into_iter().map(probe_at)).await.into_iter().flatten().min()
}

async fn probe_at(target: SocketAddr) -> Option<String> {
    let is_v2 = target.port() == MONITOR_PORT_V2;
    let v1 = if is_v2 { SocketAddr::new(target.ip(), MONITOR_PORT_V1) } else { target };
    let own = async { handshake::own_address(&mut TcpStream::connect(v1).await.ok()?).await.ok()? };
    if let Ok(Some(own)) = timeout(DEADLINE, own).await {
        // One with both kinds of address names only the first.
        let is_other =
            own.is_ipv4() == v1.is_ipv4() && (own.ip(), own.port()) != (v1.ip(), v1.port());
        return is_other.then(|| format!("it calls itself {}", own.ip()));
    }
    // With v2 alone, a proxy shows by passing the connection on from its own address.
    let is_proxied = async {
        let mut stream = TcpStream::connect(target).await.ok()?;
        let (local, seen) =
            (stream.local_addr().ok()?, handshake::seen_as(&mut stream).await.ok()?);
        Some(seen == target.ip() && seen != local.ip())
    };
    (timeout(DEADLINE, is_proxied).await == Ok(Some(true)))
        .then(|| format!("it sees this node as {}, the address that was dialled", target.ip()))
}
