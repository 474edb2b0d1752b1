//! Adding to Ceph's blocklist, removing from it, and reading it back.
//!
//! The answer to a write proves little. It may be applied again later, and an entry that was there
//! before keeps its expiry, whatever the answer says. Only a list from that epoch on counts.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Client, Error, Fsid};

/// Ceph removes only by the very key, and counts no references. So an address can be covered twice,
/// once under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// The kind that ceph-csi adds. Its host bits are part of the key, but do not narrow what it blocks.
    Range(IpNet),
    /// Every client at one address.
    Address(IpAddr),
}

impl Key {
    pub fn covers(&self, address: IpAddr) -> bool {
        match self {
            Self::Range(network) => network.contains(&address),
            Self::Address(own) => *own == address,
        }
    }

    fn arguments(&self, operation: &str) -> Value {
        let mut arguments = json!({"blocklistop": operation, "addr": self.to_string()});
        if matches!(self, Self::Range(_)) {
            arguments["range"] = "range".into();
        }
        arguments
    }
}

impl fmt::Display for Key {
    /// As `ceph osd blocklist ls` prints it.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (address, suffix) = match *self {
            Self::Range(network) => (network.addr(), network.prefix_len()),
            Self::Address(address) => (address, 0),
        };
        write!(formatter, "{}/{suffix}", SocketAddr::new(address, 0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    /// By the monitors' clock.
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocklist {
    pub fsid: Fsid,
    pub epoch: u64,
    /// Without those for a single client, which Ceph and its clients make all the time.
    pub entries: Vec<Entry>,
}

impl Blocklist {
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }
}

impl Client {
    /// Returns the epoch from which on the list has it. Read the list first: a Ceph that has no
    /// ranges takes one for a single client, and reports success.
    pub async fn block(&self, key: Key, lasting: Duration) -> Result<u64, Error> {
        let mut arguments = key.arguments("add");
        // Ceph refuses an integer.
        arguments["expire"] = lasting.as_secs_f64().into();
        Ok(self.command("osd blocklist", arguments, 0).await?.epoch)
    }

    /// Returns the epoch from which on the list lacks it. An absent key is no error.
    pub async fn unblock(&self, key: Key) -> Result<u64, Error> {
        Ok(self.command("osd blocklist", key.arguments("rm"), 0).await?.epoch)
    }

    /// The list at `epoch` or later.
    pub async fn blocklist(&self, epoch: u64) -> Result<Blocklist, Error> {
        let reply = self.command("osd blocklist ls", json!({"format": "json"}), epoch).await?;
        if reply.epoch < epoch {
            let why = format!("the monitor's list is of epoch {}, before {epoch}", reply.epoch);
            return Err(Error::Malformed(why));
        }
        Ok(Blocklist { fsid: reply.fsid, epoch: reply.epoch, entries: parse(&reply.output)? })
    }
}

#[derive(Deserialize)]
struct Line {
    #[serde(alias = "range")]
    addr: String,
    until: String,
}

#[derive(Deserialize)]
struct Lists {
    blocklist: Vec<Line>,
    range_blocklist: Vec<Line>,
}

fn malformed(why: impl fmt::Display) -> Error {
    let why: String = why.to_string().chars().take(128).collect();
    Error::Malformed(format!("the monitor's blocklist cannot be read: {why}"))
}

/// Ceph prints the plain entries and the ranges as two arrays in a row or, after 20.2, as one object.
pub fn parse(output: &[u8]) -> Result<Vec<Entry>, Error> {
    let Lists { blocklist, range_blocklist } = if output.trim_ascii_start().starts_with(b"{") {
        serde_json::from_slice(output).map_err(malformed)?
    } else {
        let mut arrays = serde_json::Deserializer::from_slice(output).into_iter();
        let blocklist =
            arrays.next().ok_or_else(|| malformed("it is empty"))?.map_err(malformed)?;
        Lists {
            blocklist,
            range_blocklist: arrays.next().ok_or(Error::NoRanges)?.map_err(malformed)?,
        }
    };
    let lines =
        blocklist.iter().map(|it| (it, false)).chain(range_blocklist.iter().map(|it| (it, true)));
    lines.filter_map(|(line, is_range)| entry(line, is_range).transpose()).collect()
}

/// `None` for one that blocks no whole address, such as a single client's.
fn entry(line: &Line, is_range: bool) -> Result<Option<Entry>, Error> {
    let Some(key) = key(&line.addr, is_range) else { return Ok(None) };
    Ok(Some(Entry { key, until: line.until.parse().map_err(malformed)? }))
}

/// The number after the slash is a range's prefix length, and otherwise tells one client from another.
fn key(text: &str, is_range: bool) -> Option<Key> {
    let (socket, number) = text.split_once('/')?;
    let (socket, number) = (socket.parse::<SocketAddr>().ok()?, number.parse().ok()?);
    if is_range {
        IpNet::new(socket.ip(), number).ok().map(Key::Range)
    } else {
        ((socket.port(), number) == (0, 0)).then_some(Key::Address(socket.ip()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = r#"[{"addr":"10.0.0.1:0/0","until":"2031-01-02T03:04:05.000006+0100"},
        {"addr":"10.0.0.2:0/32","until":"2031-01-02T03:04:05.000006+0000"},
        {"addr":"10.0.0.3:6800/3025913766","until":"2031-01-02T03:04:05.000006+0000"}]"#;
    const RANGES: &str =
        r#"[{"range":"[fd00::7]:0/64","until":"2031-01-02T03:04:05.000006+0000"}]"#;

    #[test]
    fn both_forms_of_the_list_give_the_entries_that_block_whole_addresses() {
        let object = format!(r#" {{"blocklist":{PLAIN},"range_blocklist":{RANGES}}}"#);
        for output in [format!("{PLAIN}{RANGES}\n"), object] {
            let entries = parse(output.as_bytes()).unwrap();
            let shown = Vec::from_iter(entries.iter().map(|it| format!("{} {}", it.key, it.until)));
            assert_eq!(
                shown,
                [
                    "10.0.0.1:0/0 2031-01-02T02:04:05.000006Z",
                    "[fd00::7]:0/64 2031-01-02T03:04:05.000006Z"
                ]
            );
            let covering =
                |ip: &str| entries.iter().filter(|it| it.key.covers(ip.parse().unwrap())).count();
            assert_eq!(["10.0.0.1", "10.0.0.2", "fd00::9"].map(covering), [1, 0, 1]);
        }
    }

    #[test]
    fn a_ceph_with_no_list_of_ranges_is_too_old() {
        assert_eq!(parse(PLAIN.as_bytes()), Err(Error::NoRanges));
    }

    #[test]
    fn a_list_that_is_cut_short_is_never_taken_for_a_shorter_one() {
        let whole = format!("{PLAIN}{RANGES}");
        assert!((0..whole.len()).all(|end| parse(&whole.as_bytes()[..end]).is_err()));
    }
}
