//! How ceph-csi names its drivers and its monitors.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// Which of ceph-csi's drivers a CSI driver name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DriverKind {
    Rbd,
    CephFs,
}

impl DriverKind {
    pub fn of(driver: &str) -> Option<Self> {
        match driver.strip_suffix(".csi.ceph.com")?.rsplit('.').next()? {
            "rbd" => Some(Self::Rbd),
            "cephfs" => Some(Self::CephFs),
            _ => None,
        }
    }
}

/// The standard port of Ceph's messenger v2.
pub const MONITOR_PORT_V2: u16 = 3300;
/// The standard port of Ceph's messenger v1.
pub const MONITOR_PORT_V1: u16 = 6789;

/// A monitor as ceph-csi's configuration spells it: a name or an IP, with or without a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monitor {
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Monitor {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let invalid = || format!("monitor {entry:?} is not HOST, HOST:PORT or [IPV6]:PORT");
        let text = entry.trim();
        // Ceph's own notation, `v2:10.0.0.1:3300/0`, gets pasted from `ceph mon dump`.
        let text = text.strip_suffix("/0").unwrap_or(text);
        let text = ["v1:", "v2:"]
            .iter()
            .find_map(|version| text.strip_prefix(version).filter(|rest| rest.contains(['.', ':'])))
            .unwrap_or(text);
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self { host: ip.to_string(), port: None });
        }
        if let Ok(socket) = text.parse::<SocketAddr>() {
            return Ok(Self { host: socket.ip().to_string(), port: Some(socket.port()) });
        }
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if host.is_empty() || host.len() > 253 || !host.chars().all(is_name) {
            return Err(invalid());
        }
        Ok(Self { host: host.to_ascii_lowercase(), port })
    }
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.parse::<Ipv6Addr>().is_ok() => {
                write!(f, "[{}]:{port}", self.host)
            }
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drivers_are_known_with_any_prefix() {
        assert_eq!(DriverKind::of("rbd.csi.ceph.com"), Some(DriverKind::Rbd));
        assert_eq!(DriverKind::of("rook-ceph.cephfs.csi.ceph.com"), Some(DriverKind::CephFs));
        for other in ["rook-ceph.nfs.csi.ceph.com", "notrbd.csi.ceph.com", "ebs.csi.aws.com"] {
            assert_eq!(DriverKind::of(other), None, "{other}");
        }
    }

    #[test]
    fn every_spelling_of_a_monitor_has_one_canonical_form() {
        for (entry, canonical) in [
            ("10.0.0.1:6789", "10.0.0.1:6789"),
            (" 10.0.0.1 ", "10.0.0.1"),
            ("[FD00:0::1]:3300", "[fd00::1]:3300"),
            ("[fd00::1]", "fd00::1"),
            ("fd00::1", "fd00::1"),
            ("Mon-A.rook-ceph.svc:3300", "mon-a.rook-ceph.svc:3300"),
            ("v2:10.0.0.1:3300/0", "10.0.0.1:3300"),
            ("v1:6789", "v1:6789"),
        ] {
            assert_eq!(entry.parse::<Monitor>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_bad_monitor_is_refused_by_name() {
        for entry in ["", ":6789", "mon:port", "mon:70000", "a b", "10.0.0.1,10.0.0.2"] {
            let error = entry.parse::<Monitor>().unwrap_err();
            assert!(error.contains(&format!("{entry:?}")), "{error}");
        }
    }
}
