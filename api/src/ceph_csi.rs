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

impl Monitor {
    /// Takes whatever Ceph's `mon_host` does: one or several, each also as a vector of addresses
    /// such as `[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]`.
    pub fn list(entry: &str) -> Result<Vec<Self>, String> {
        let words = entry.split(|c: char| c.is_whitespace() || ",;".contains(c));
        let words: Vec<_> = words.map(without_vector).filter(|it| !it.is_empty()).collect();
        words.first().ok_or_else(|| invalid(entry))?;
        words.into_iter().map(str::parse).collect()
    }
}

fn invalid(entry: &str) -> String {
    format!("monitor {entry:?} is not HOST, HOST:PORT or [IPV6]:PORT")
}

/// Drops the brackets of a vector, and keeps those of an IPv6 address.
fn without_vector(word: &str) -> &str {
    let is_ipv6 =
        |rest: &str| rest.split(']').next().is_some_and(|it| it.parse::<Ipv6Addr>().is_ok());
    let word = word.strip_prefix('[').filter(|rest| !is_ipv6(rest)).unwrap_or(word);
    let is_unmatched = word.matches(']').count() > word.matches('[').count();
    word.strip_suffix(']').filter(|_| is_unmatched).unwrap_or(word)
}

impl FromStr for Monitor {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        // Rook puts the monitor's name in front, and Ceph a nonce behind.
        let text = entry.trim();
        let text = text.split_once('=').map_or(text, |(_, address)| address);
        let has_nonce = |(_, nonce): &(&str, &str)| nonce.parse::<u32>().is_ok();
        let text = text.rsplit_once('/').filter(has_nonce).map_or(text, |(address, _)| address);
        let kinds =
            [("v1:", Some(MONITOR_PORT_V1)), ("v2:", Some(MONITOR_PORT_V2)), ("any:", None)];
        let of_kind = |(kind, port)| {
            Some((text.strip_prefix(kind).filter(|rest| rest.contains(['.', ':']))?, port))
        };
        let (text, default_port) = kinds.into_iter().find_map(of_kind).unwrap_or((text, None));
        let (host, port) = host_and_port(text).ok_or_else(|| invalid(entry))?;
        Ok(Self { host, port: port.filter(|port| *port != 0).or(default_port) })
    }
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
        return Some((ip.to_string(), None));
    }
    if let Ok(socket) = text.parse::<SocketAddr>() {
        return Some((socket.ip().to_string(), Some(socket.port())));
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (text, None),
    };
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    ((1..=253).contains(&host.len()) && host.chars().all(is_name))
        .then(|| (host.to_ascii_lowercase(), port))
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
    fn a_list_is_read_as_cephs_own_tools_read_it() {
        for (entry, expected) in [
            ("[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]", "10.0.0.1:3300 10.0.0.1:6789"),
            ("[v2:[fd00::1]:3300/0,v1:[fd00::1]:6789/0]", "[fd00::1]:3300 [fd00::1]:6789"),
            ("[v2:10.0.0.1:3300] [v2:[fd00::2]],[fd00::3]", "10.0.0.1:3300 [fd00::2]:3300 fd00::3"),
            ("[[fd00::1]:3300,[fd00::1]:6789]", "[fd00::1]:3300 [fd00::1]:6789"),
            ("10.0.0.1, mon-b;[fd00::1]:6789\n", "10.0.0.1 mon-b [fd00::1]:6789"),
            ("v1:10.0.0.1 any:10.0.0.2:0/7", "10.0.0.1:6789 10.0.0.2"),
            ("a=10.0.0.1:6789,b=10.0.0.2:6789", "10.0.0.1:6789 10.0.0.2:6789"),
        ] {
            let found =
                Vec::from_iter(Monitor::list(entry).unwrap().iter().map(Monitor::to_string));
            assert_eq!(found.join(" "), expected);
        }
        assert!(["", " , ", "[]", "10.0.0.1,mon:port"].iter().all(|it| Monitor::list(it).is_err()));
    }

    #[test]
    fn a_bad_monitor_is_refused_by_name() {
        for entry in ["", ":6789", "mon:port", "mon:70000", "a b", "10.0.0.1,10.0.0.2"] {
            let error = entry.parse::<Monitor>().unwrap_err();
            assert!(error.contains(&format!("{entry:?}")), "{error}");
        }
    }
}
