//! Hints that the node's addresses or routes have changed, and so perhaps what Ceph sees.

use futures::StreamExt;
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::AddressScope;
use rtnetlink::MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route};
use rtnetlink::packet_core::NetlinkPayload;
use tokio::sync::Notify;

/// Never returns: without netlink, a change is still seen at the monitors' next regular round.
pub async fn watch(changed: &Notify) {
    match rtnetlink::new_multicast_connection(&[Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route]) {
        Ok((connection, _handle, mut messages)) => {
            tokio::spawn(connection);
            while let Some((message, _)) = messages.next().await {
                if may_change_source(&message.payload) {
                    changed.notify_one();
                }
            }
            tracing::warn!("netlink has closed; address changes will be noticed late");
        }
        Err(error) => tracing::warn!(%error, "no netlink; address changes will be noticed late"),
    }
    std::future::pending().await
}

fn may_change_source(payload: &NetlinkPayload<RouteNetlinkMessage>) -> bool {
    use RouteNetlinkMessage::{DelAddress, NewAddress};
    match payload {
        // Every pod's interface brings a link-local address, which Ceph never sees.
        NetlinkPayload::InnerMessage(NewAddress(address) | DelAddress(address)) => {
            address.header.scope != AddressScope::Link
        }
        // A route, or an overrun in which anything may have been lost.
        _ => true,
    }
}
