//! One network interface, as netlink describes it.

use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{
    BondAdInfo, BondMode, InfoBond, InfoBondPort, InfoData, InfoPortData, InfoVlan, LacpState,
    LinkAttribute, LinkFlags, LinkHeader, LinkInfo, MiiStatus,
};
use nix::libc;
use rtnetlink::packet_core::ParseableParametrized;

use super::netlink::attributes;
use crate::finding;

/// The size of `ifinfomsg`.
const HEADER: usize = 16;
/// The attributes that are decoded. The others are most of a message, and of the time to decode it.
const WANTED: [u16; 7] = [
    libc::IFLA_MTU,
    libc::IFLA_LINK,
    libc::IFLA_MASTER,
    libc::IFLA_LINKINFO,
    libc::IFLA_STATS64,
    libc::IFLA_CARRIER_CHANGES,
    libc::IFLA_LINK_NETNSID,
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Such as `vlan` or `bond`. Empty for hardware.
    pub kind: String,
    pub is_loopback: bool,
    pub is_enabled: bool,
    pub has_carrier: bool,
    pub mtu: u32,
    /// The link that it is stacked on or paired with, if that is in the same namespace.
    pub parent: Option<u32>,
    /// The bond or bridge that it is a port of.
    pub controller: Option<u32>,
    pub vlan_id: Option<u16>,
    pub errors: u64,
    pub carrier_changes: u32,
    pub bonding: Bonding,
    /// The one that its hardware came with, whichever it uses now. Empty if it has none.
    pub permanent_address: Vec<u8>,
    /// The one that it uses now.
    pub address: Vec<u8>,
}

/// What a bond says of itself, or of one of its ports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bonding {
    pub uses_lacp: bool,
    /// A bond's active aggregator, or the one that a port is in.
    pub aggregator: Option<u16>,
    /// A port can have carrier and still fail the bond's own monitoring.
    pub port_failed: bool,
    /// Whether a port has agreed with a partner to carry traffic.
    pub port_negotiated: Option<bool>,
}

impl Link {
    /// An attribute that cannot be decoded costs only itself.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(payload).ok()?;
        let mut link = Self {
            index: header.index,
            is_loopback: header.flags.contains(LinkFlags::Loopback),
            is_enabled: header.flags.contains(LinkFlags::Up),
            has_carrier: header.flags.contains(LinkFlags::LowerUp),
            ..Self::default()
        };
        let mut parent_is_elsewhere = false;
        for raw in attributes(payload, HEADER) {
            match raw.kind() {
                libc::IFLA_IFNAME => link.name = text(raw.value()),
                libc::IFLA_ADDRESS => link.address = raw.value().to_vec(),
                libc::IFLA_PERM_ADDRESS => link.permanent_address = raw.value().to_vec(),
                libc::IFLA_LINKINFO => {
                    link.kind = attributes(raw.value(), 0)
                        .find(|info| info.kind() == libc::IFLA_INFO_KIND)
                        .map(|kind| text(kind.value()))
                        .unwrap_or_default()
                }
                _ => {}
            }
            match WANTED
                .contains(&raw.kind())
                .then(|| LinkAttribute::parse_with_param(&raw, AddressFamily::Unspec))
            {
                Some(Ok(LinkAttribute::Mtu(mtu))) => link.mtu = mtu,
                Some(Ok(LinkAttribute::Link(parent))) => link.parent = Some(parent),
                Some(Ok(LinkAttribute::LinkNetNsId(_))) => parent_is_elsewhere = true,
                Some(Ok(LinkAttribute::Controller(controller))) => {
                    link.controller = Some(controller)
                }
                Some(Ok(LinkAttribute::CarrierChanges(changes))) => link.carrier_changes = changes,
                Some(Ok(LinkAttribute::Stats64(stats))) => {
                    // Some drivers count a bad frame under its own heading alone.
                    let received = stats
                        .rx_errors
                        .max(stats.rx_crc_errors.saturating_add(stats.rx_frame_errors));
                    link.errors = received.saturating_add(stats.tx_errors);
                }
                Some(Ok(LinkAttribute::LinkInfo(infos))) => {
                    infos.into_iter().for_each(|info| link.take_in(info))
                }
                _ => {}
            }
        }
        link.parent = link.parent.filter(|_| !parent_is_elsewhere);
        Some(link)
    }

    fn take_in(&mut self, info: LinkInfo) {
        match info {
            LinkInfo::Data(InfoData::Vlan(settings)) => {
                self.vlan_id = settings.iter().find_map(|setting| {
                    if let InfoVlan::Id(id) = setting { Some(*id) } else { None }
                });
            }
            LinkInfo::Data(InfoData::Bond(settings)) => {
                settings.into_iter().for_each(|setting| self.bonding.take_in_bond(setting))
            }
            LinkInfo::PortData(InfoPortData::BondPort(settings)) => {
                settings.into_iter().for_each(|setting| self.bonding.take_in_port(setting))
            }
            _ => {}
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_enabled && self.has_carrier
    }

    pub fn is_bond(&self) -> bool {
        ["bond", "team"].contains(&self.kind.as_str())
    }
}

impl Bonding {
    fn take_in_bond(&mut self, setting: InfoBond) {
        match setting {
            InfoBond::Mode(mode) => self.uses_lacp = mode == BondMode::Ieee8023Ad,
            InfoBond::AdInfo(infos) => {
                self.aggregator = infos.iter().find_map(|info| {
                    if let BondAdInfo::Aggregator(id) = info { Some(*id) } else { None }
                })
            }
            _ => {}
        }
    }

    fn take_in_port(&mut self, setting: InfoBondPort) {
        match setting {
            InfoBondPort::MiiStatus(status) => self.port_failed = status != MiiStatus::Up,
            InfoBondPort::AdAggregatorId(id) => self.aggregator = Some(id),
            // With no partner a port distributes all the same, but on defaults.
            InfoBondPort::AdActorOperPortState(state) => {
                self.port_negotiated = Some(
                    state.contains(LacpState::DISTRIBUTING)
                        && !state.contains(LacpState::DEFAULTED),
                )
            }
            _ => {}
        }
    }
}

/// The kernel allows names that are not UTF-8.
fn text(value: &[u8]) -> String {
    finding::name(&String::from_utf8_lossy(value.strip_suffix(&[0]).unwrap_or(value)))
}
