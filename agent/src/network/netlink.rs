//! Asks the kernel for its links, addresses and routes.
//!
//! It frames the answers itself, because rtnetlink's requests overlook an interrupted dump and
//! drop a message that they cannot decode. Either would make something that exists look absent.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;

use anyhow::Context;
use ipnet::IpNet;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::LinkMessage;
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::errno::Errno;
use nix::libc;
use rtnetlink::packet_core::{
    NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer,
    NetlinkMessage, NlaBuffer, NlasIterator, Parseable,
};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, Socket, SocketAddr, TokioSocket};

use super::link::Link;

/// A dump is interrupted when links change during it, as they do while pods start.
const DUMP_TRIES: usize = 8;
/// The sizes of `ifaddrmsg` and `rtmsg`.
const ADDRESS_HEADER: usize = 8;
const ROUTE_HEADER: usize = 12;

#[derive(Debug, Default)]
pub(crate) struct Scan {
    pub links: BTreeMap<u32, Link>,
    pub addresses: Vec<Address>,
    /// For each destination that has one.
    pub routes: BTreeMap<IpAddr, Route>,
    /// For each destination whose route has several next hops: the link of each.
    pub legs: BTreeMap<IpAddr, Vec<u32>>,
}

impl Scan {
    /// One for each leg, as any of them may carry the next connection.
    pub fn routes_to(&self, destination: &IpAddr) -> Vec<Route> {
        let Some(&chosen) = self.routes.get(destination) else { return Vec::new() };
        let others = self.legs.get(destination).into_iter().flatten();
        let others = others.filter(|link| **link != chosen.link);
        [chosen].into_iter().chain(others.map(|&link| Route { link, ..chosen })).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub link: u32,
    pub net: IpNet,
    /// Seconds, with `u32::MAX` for ever.
    pub valid_for: u32,
    /// An IPv4 address that was added to a link which had one in the same network.
    pub is_secondary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub link: u32,
    pub source: Option<IpAddr>,
    pub is_default: bool,
}

/// Listing the links is most of the cost, so a caller that knows them to be unchanged passes them.
pub(crate) fn scan(
    destinations: &[IpAddr],
    unchanged: Option<BTreeMap<u32, Link>>,
) -> anyhow::Result<Scan> {
    let socket = Socket::new(NETLINK_ROUTE).context("cannot open a netlink socket")?;
    let mut scan = Scan::default();
    for destination in destinations {
        if let Some((route, legs)) = route(&socket, *destination)? {
            scan.routes.insert(*destination, route);
            scan.legs.insert(*destination, legs);
        }
    }
    scan.addresses =
        dump(&socket, RouteNetlinkMessage::GetAddress(AddressMessage::default()), decode_address)?;
    scan.links = match unchanged {
        Some(links) => links,
        None => {
            let request = RouteNetlinkMessage::GetLink(LinkMessage::default());
            let links = dump(&socket, request, Link::decode)?;
            links.into_iter().rev().map(|link| (link.index, link)).collect()
        }
    };
    Ok(scan)
}

/// Looks at these links after each `pause`, until one is no longer as it was or `pause` returns false.
/// Unlike a scan, it costs nothing per pod.
pub(crate) fn while_unchanged(links: &[Link], pause: impl Fn() -> bool) -> io::Result<()> {
    let socket = Socket::new(NETLINK_ROUTE)?;
    while pause() {
        for known in links {
            let (mut request, mut now) = (LinkMessage::default(), None);
            request.header.index = known.index;
            ask(&socket, RouteNetlinkMessage::GetLink(request), 0, |payload| {
                now = Link::decode(payload)
            })?;
            if now.as_ref() != Some(known) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// If every try is interrupted, only what all of them lack counts as absent. The latest comes first.
fn dump<T>(
    socket: &Socket,
    request: RouteNetlinkMessage,
    decode: fn(&[u8]) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    let mut items = Vec::new();
    for _ in 0..DUMP_TRIES {
        let mut latest = Vec::new();
        let whole =
            ask(socket, request.clone(), NLM_F_DUMP, |payload| latest.extend(decode(payload)));
        if whole.context("cannot list the node's links and addresses")? {
            return Ok(latest);
        }
        items.splice(..0, latest);
    }
    Ok(items)
}

fn route(socket: &Socket, destination: IpAddr) -> anyhow::Result<Option<(Route, Vec<u32>)>> {
    let look_up = |flags| {
        let mut request = RouteMessage::default();
        request.header.address_family =
            if destination.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        request.header.destination_prefix_length = IpNet::from(destination).prefix_len();
        request.header.flags = flags;
        request.attributes.push(RouteAttribute::Destination(destination.into()));
        let mut found = None;
        match ask(socket, RouteNetlinkMessage::GetRoute(request), 0, |payload| {
            found = Some(payload.to_vec())
        }) {
            Ok(_) => Ok(found),
            // No route, or one of the kinds unreachable, prohibit and blackhole, or no IPv6 at all.
            Err(error)
                if [
                    Errno::ENETUNREACH,
                    Errno::EHOSTUNREACH,
                    Errno::EACCES,
                    Errno::EINVAL,
                    Errno::EOPNOTSUPP,
                ]
                .iter()
                .any(|errno| error.raw_os_error() == Some(*errno as i32)) =>
            {
                Ok(None)
            }
            Err(error) => {
                Err(error).with_context(|| format!("cannot look up the route to {destination}"))
            }
        }
    };
    // Only the first names the source, and only the second the entry that matched.
    let (chosen, entry) = (look_up(RouteFlags::empty())?, look_up(RouteFlags::FibMatch)?);
    let is_default = entry
        .as_deref()
        .and_then(|entry| RouteHeader::parse(entry).ok())
        .is_some_and(|header| header.destination_prefix_length == 0);
    let legs = entry.as_deref().map(decode_legs).unwrap_or_default();
    Ok(chosen.as_deref().and_then(decode_route).map(|route| (Route { is_default, ..route }, legs)))
}

/// The link of each `rtnexthop`, which begins with its length, two bytes and the link's index.
pub fn decode_legs(payload: &[u8]) -> Vec<u32> {
    let hops = attributes(payload, ROUTE_HEADER).find(|raw| raw.kind() == libc::RTA_MULTIPATH);
    let (mut rest, mut legs) = (hops.as_ref().map_or(&[][..], NlaBuffer::value), Vec::new());
    while let Some(&[low, high, _, _, index @ ..]) = rest.first_chunk::<8>() {
        legs.push(u32::from_ne_bytes(index));
        let length = usize::from(u16::from_ne_bytes([low, high])).max(8);
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    legs
}

/// Hands each answer's payload to `take`, and returns whether they are all of one moment.
fn ask(
    socket: &Socket,
    request: RouteNetlinkMessage,
    flags: u16,
    mut take: impl FnMut(&[u8]),
) -> io::Result<bool> {
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    socket.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;
    let mut whole = true;
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            whole &= message.flags() & NLM_F_DUMP_INTR == 0;
            if [NLMSG_DONE, NLMSG_ERROR].contains(&message.message_type()) {
                let code =
                    message.payload().first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
                return if code < 0 {
                    Err(io::Error::from_raw_os_error(code.saturating_neg()))
                } else {
                    Ok(whole)
                };
            }
            take(message.payload());
            if flags & NLM_F_DUMP == 0 {
                return Ok(whole);
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The attributes after a header, so that each can be decoded or passed over by itself.
pub(crate) fn attributes(payload: &[u8], header: usize) -> impl Iterator<Item = NlaBuffer<&[u8]>> {
    NlasIterator::new(payload.get(header..).unwrap_or_default()).map_while(Result::ok)
}

/// `None` too for an address that another host has won.
pub fn decode_address(payload: &[u8]) -> Option<Address> {
    let header = AddressMessage::parse(payload.get(..ADDRESS_HEADER)?).ok()?.header;
    let (mut own, mut peer, mut valid_for) = (None, None, u32::MAX);
    for attribute in
        attributes(payload, ADDRESS_HEADER).filter_map(|raw| AddressAttribute::parse(&raw).ok())
    {
        match attribute {
            AddressAttribute::Local(address) => own = Some(address),
            AddressAttribute::Address(address) => peer = Some(address),
            AddressAttribute::CacheInfo(times) => valid_for = times.ifa_valid,
            _ => {}
        }
    }
    let net = IpNet::new(own.or(peer)?, header.prefix_len).ok()?;
    (!header.flags.contains(AddressHeaderFlags::Dadfailed)).then_some(Address {
        link: header.index,
        net,
        valid_for,
        // For IPv6 this flag marks a temporary address.
        is_secondary: net.addr().is_ipv4() && header.flags.contains(AddressHeaderFlags::Secondary),
    })
}

pub fn decode_route(payload: &[u8]) -> Option<Route> {
    let value = |kind| {
        attributes(payload, ROUTE_HEADER)
            .find(|raw| raw.kind() == kind)
            .map(|raw| raw.value().to_vec())
    };
    let source = value(libc::RTA_PREFSRC).and_then(|bytes| match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => Some(v4.into()),
        Err(bytes) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
    });
    Some(Route {
        link: u32::from_ne_bytes(*value(libc::RTA_OIF)?.first_chunk()?),
        source,
        is_default: false,
    })
}

/// Signs that a link, an address or a route has changed.
pub(crate) struct Hints(Option<TokioSocket>);

impl Hints {
    pub fn subscribe() -> Self {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE
            | libc::RTMGRP_IPV4_RULE;
        let socket = TokioSocket::new(NETLINK_ROUTE).and_then(|mut socket| {
            socket.socket_mut().bind(&SocketAddr::new(0, groups.cast_unsigned())).map(|()| socket)
        });
        Self(socket.inspect_err(|error| tracing::warn!(%error, "no netlink events; faults of links will be noticed late")).ok())
    }

    pub fn is_subscribed(&self) -> bool {
        self.0.is_some()
    }

    /// Waits for an event or an overrun, and drops all that have queued up: the next scan covers them.
    pub async fn next(&mut self) {
        let Some(socket) = &mut self.0 else { return std::future::pending().await };
        let _ = socket.recv(&mut &mut [0u8; 16][..]).await;
        let is_overrun = |error: io::Error| error.raw_os_error() == Some(libc::ENOBUFS);
        // Bounded, in case events come as fast as they are dropped.
        for _ in 0..10_000 {
            if !socket
                .socket_ref()
                .recv(&mut &mut [0u8; 16][..], 0)
                .map_or_else(is_overrun, |_| true)
            {
                break;
            }
        }
    }
}
