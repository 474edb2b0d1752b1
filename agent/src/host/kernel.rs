//! The kernel's own Ceph clients, from sysfs and debugfs.
//!
//! Only the files named here may be read: rbd's `config_info` holds a key, and CephFS's `mdsc`
//! holds users' file names.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, ensure};

use super::files;
use super::mountinfo::{KERNEL_CEPHFS, Mount};

#[derive(Default)]
pub struct KernelClients {
    pub mappings: Vec<Mapping>,
    /// One name for each CephFS superblock, including those that were lazily unmounted.
    pub filesystems: Vec<String>,
    pub addresses: BTreeSet<IpAddr>,
}

pub struct Mapping {
    /// The N of `/dev/rbdN`.
    pub id: String,
    pub name: String,
    /// `major:minor`.
    pub device: String,
}

impl KernelClients {
    /// Nothing ties a superblock to its mounts, so the ones without any can only be counted.
    pub(crate) fn detached<'a>(&self, mounts: impl IntoIterator<Item = &'a Mount>) -> usize {
        let visible = mounts.into_iter().filter(|mount| mount.fs_type == KERNEL_CEPHFS);
        self.filesystems
            .len()
            .saturating_sub(visible.map(|mount| &mount.device).collect::<BTreeSet<_>>().len())
    }
}

pub(crate) fn clients(sys: &Path) -> anyhow::Result<KernelClients> {
    ensure!(sys.join("class").is_dir(), "{} is not sysfs; check --sys-dir", sys.display());
    let mut clients = KernelClients::default();
    for (id, directory) in files::entries(&sys.join("bus/rbd/devices"))? {
        let attribute = |name| files::text(&directory.join(name)).map(Option::unwrap_or_default);
        clients.mappings.push(Mapping {
            name: format!("/dev/rbd{id} ({}/{})", attribute("pool")?, attribute("name")?),
            device: format!("{}:{}", attribute("major")?, attribute("minor")?),
            id: id.clone(),
        });
        let address = attribute("client_addr")?;
        if !address.is_empty() {
            let ip = entity_ip(&address)
                .with_context(|| format!("rbd{id} has the address {address:?}"))?;
            clients.addresses.insert(ip);
        }
    }
    let of_ceph = files::entries_where(&sys.join("class/bdi"), |name| name.starts_with("ceph-"))?;
    clients.filesystems = of_ceph.into_iter().map(|(name, _)| name).collect();
    // Many hosts do not mount debugfs, or lock it down. The handshakes cover for it there.
    for (_, directory) in files::entries(&sys.join("kernel/debug/ceph")).unwrap_or_default() {
        let status = files::text(&directory.join("status")).ok().flatten().unwrap_or_default();
        let instance = status.lines().find(|line| line.starts_with("instance:"));
        clients.addresses.extend(instance.and_then(|line| entity_ip(line.rsplit(' ').next()?)));
    }
    // A client that is still connecting has not learnt its address.
    clients.addresses.retain(|address| !address.is_unspecified());
    Ok(clients)
}

/// Reads `IP:PORT/NONCE`, which may have a `(TYPE)` before it.
pub fn entity_ip(entity: &str) -> Option<IpAddr> {
    let untyped = entity.rsplit(')').next()?;
    let socket: SocketAddr = untyped.split('/').next()?.parse().ok()?;
    Some(socket.ip().to_canonical())
}
