//! The OSDs and MDSs that Ceph takes to be up, and telling it that one is not.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Client, Error};

#[derive(Clone, Debug, PartialEq)]
pub struct Daemon {
    /// As Ceph spells it: `osd.3`, `mds.myfs-a`.
    pub name: String,
    /// Tells this run from the next: the epoch since which an OSD is up, or an MDS's gid.
    pub instance: u64,
    /// As the daemon reported it. Under Rook that is the Node's name.
    pub host: Option<String>,
    pub address: SocketAddr,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Osd {
        id: u32,
        /// An administrator has set `nodown`, which a command would overrule.
        no_down: bool,
    },
    /// It holds the rank, whether it is active or on its way there.
    ActiveMds(Rank),
    /// It follows that rank's journal, and can take over no other.
    ReplayingMds(Rank),
    StandbyMds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rank {
    pub filesystem: i64,
    pub rank: i64,
}

impl Client {
    pub async fn daemons(&self) -> Result<Vec<Daemon>, Error> {
        let read = |prefix| self.command(prefix, json!({"format": "json"}), 0);
        let (hosts, osds, filesystems) =
            futures::try_join!(read("node ls"), read("osd dump"), read("fs dump"))?;
        parse(&hosts.output, &osds.output, &filesystems.output)
    }

    /// Where the OSDs that are up listen, in the order of their numbers.
    pub async fn osd_addresses(&self) -> Result<Vec<SocketAddr>, Error> {
        let reply = self.command("osd dump", json!({"format": "json"}), 0).await?;
        let OsdMap { osds, .. } = decode("osd dump", &reply.output)?;
        Ok(osds.iter().filter(|it| it.up != 0).filter_map(|it| it.public_addrs.first()).collect())
    }

    /// An OSD that is alive comes back by itself, but exits after the sixth time in ten minutes.
    pub async fn mark_down(&self, osds: &[u32]) -> Result<(), Error> {
        let ids = Vec::from_iter(osds.iter().map(u32::to_string));
        self.command_once("osd down", json!({"ids": ids})).await.map(drop)
    }

    /// By its gid, a command that is carried out late or twice cannot hit the MDS's successor.
    pub async fn fail_mds(&self, gid: u64) -> Result<(), Error> {
        self.command("mds fail", json!({"role_or_gid": gid.to_string()}), 0).await.map(drop)
    }
}

#[derive(Deserialize)]
struct Hosts {
    #[serde(default)]
    osd: BTreeMap<String, Vec<u32>>,
    #[serde(default)]
    mds: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct OsdMap {
    flags_set: Vec<String>,
    osds: Vec<Osd>,
}

#[derive(Deserialize)]
struct Osd {
    osd: u32,
    up: u8,
    up_from: u64,
    public_addrs: Addresses,
    state: Vec<String>,
}

#[derive(Deserialize)]
struct Addresses {
    addrvec: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    addr: String,
}

#[derive(Deserialize)]
struct FsMap {
    standbys: Vec<Mds>,
    filesystems: Vec<Filesystem>,
}

#[derive(Deserialize)]
struct Filesystem {
    id: i64,
    mdsmap: MdsMap,
}

#[derive(Deserialize)]
struct MdsMap {
    info: BTreeMap<String, Mds>,
}

#[derive(Deserialize)]
struct Mds {
    gid: u64,
    name: String,
    rank: i64,
    state: String,
    addrs: Addresses,
}

impl Addresses {
    fn first(&self) -> Option<SocketAddr> {
        self.addrvec.first()?.addr.parse().ok()
    }
}

fn decode<T: DeserializeOwned>(command: &str, output: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(output).map_err(|why| {
        let why: String = why.to_string().chars().take(128).collect();
        Error::Malformed(format!("the monitor's answer to `{command}` cannot be read: {why}"))
    })
}

fn by_daemon<T: Ord>(hosts: &BTreeMap<String, Vec<T>>) -> BTreeMap<&T, &String> {
    hosts.iter().flat_map(|(host, daemons)| daemons.iter().map(move |it| (it, host))).collect()
}

/// Takes the outputs of `node ls`, `osd dump` and `fs dump`. A daemon with no address is left out.
pub fn parse(hosts: &[u8], osds: &[u8], filesystems: &[u8]) -> Result<Vec<Daemon>, Error> {
    let hosts: Hosts = decode("node ls", hosts)?;
    let OsdMap { flags_set, osds } = decode("osd dump", osds)?;
    let FsMap { standbys, filesystems } = decode("fs dump", filesystems)?;
    let (osd_hosts, mds_hosts) = (by_daemon(&hosts.osd), by_daemon(&hosts.mds));

    let osds = osds.iter().filter(|osd| osd.up != 0).filter_map(|osd| {
        let no_down = flags_set.iter().chain(&osd.state).any(|flag| flag == "nodown");
        Some(Daemon {
            name: format!("osd.{}", osd.osd),
            instance: osd.up_from,
            host: osd_hosts.get(&osd.osd).map(ToString::to_string),
            address: osd.public_addrs.first()?,
            role: Role::Osd { id: osd.osd, no_down },
        })
    });
    let ranked = filesystems.iter().flat_map(|Filesystem { id, mdsmap }| {
        mdsmap.info.values().map(|mds| {
            let rank = Rank { filesystem: *id, rank: mds.rank };
            let is_replaying = mds.state == "up:standby-replay";
            (mds, if is_replaying { Role::ReplayingMds(rank) } else { Role::ActiveMds(rank) })
        })
    });
    let all_mds = ranked.chain(standbys.iter().map(|mds| (mds, Role::StandbyMds)));
    let all_mds = all_mds.filter_map(|(mds, role)| {
        Some(Daemon {
            name: format!("mds.{}", mds.name),
            instance: mds.gid,
            host: mds_hosts.get(&mds.name).map(ToString::to_string),
            address: mds.addrs.first()?,
            role,
        })
    });
    Ok(osds.chain(all_mds).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn at(address: &str) -> Value {
        json!({"addrvec": [{"type": "v2", "addr": address, "nonce": 7}]})
    }

    fn outputs(flags: &[&str]) -> [Vec<u8>; 3] {
        let osd = |id, up, state| {
            let addresses = at(&format!("[fd00::{id}]:6800"));
            json!({"osd": id, "up": up, "up_from": 11, "public_addrs": addresses, "state": [state]})
        };
        let mds = |gid, name, state| json!({"gid": gid, "name": name, "rank": 0, "state": state, "addrs": at("10.0.0.1:6800")});
        let info =
            json!({"gid_4": mds(4, "a", "up:rejoin"), "gid_5": mds(5, "b", "up:standby-replay")});
        [
            json!({"mon": {"n1": ["a"]}, "osd": {"n1": [1, 2], "n2": [3]}, "mds": {"n2": ["a"]}}),
            json!({"flags_set": flags, "osds": [osd(1, 1, "up"), osd(2, 0, ""), osd(3, 1, "nodown")]}),
            json!({
                "standbys": [mds(6, "c", "up:standby")],
                "filesystems": [{"id": 9, "mdsmap": {"info": info}}],
            }),
        ]
        .map(|it| it.to_string().into_bytes())
    }

    #[test]
    fn the_daemons_that_are_up_have_their_hosts_and_roles() {
        let [hosts, osds, filesystems] = outputs(&[]);
        let daemons = parse(&hosts, &osds, &filesystems).unwrap();
        let found = daemons.iter().map(|it| (&*it.name, it.instance, it.host.as_deref(), it.role));
        let rank = Rank { filesystem: 9, rank: 0 };
        assert_eq!(
            Vec::from_iter(found),
            [
                ("osd.1", 11, Some("n1"), Role::Osd { id: 1, no_down: false }),
                ("osd.3", 11, Some("n2"), Role::Osd { id: 3, no_down: true }),
                ("mds.a", 4, Some("n2"), Role::ActiveMds(rank)),
                ("mds.b", 5, None, Role::ReplayingMds(rank)),
                ("mds.c", 6, None, Role::StandbyMds),
            ]
        );
        assert_eq!(daemons[0].address.to_string(), "[fd00::1]:6800");
    }

    #[test]
    fn the_clusters_nodown_counts_for_every_osd() {
        let [hosts, osds, filesystems] = outputs(&["sortbitwise", "nodown"]);
        let daemons = parse(&hosts, &osds, &filesystems).unwrap();
        assert_eq!(daemons[0].role, Role::Osd { id: 1, no_down: true });
    }

    #[test]
    fn a_map_that_is_cut_short_is_an_error_that_names_its_command() {
        let [hosts, osds, filesystems] = outputs(&[]);
        for end in 0..osds.len() {
            let error = parse(&hosts, &osds[..end], &filesystems).unwrap_err();
            assert!(error.to_string().contains("`osd dump`"), "{error}");
        }
    }
}
