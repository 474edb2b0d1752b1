//! The kernel's RBD mappings. A blocklisted one looks healthy from its filesystem, whose root is cached.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use picket_api::checks::CheckOff;

use super::inventory::Volume;
use crate::finding::check_off;
use crate::host::kernel::Mapping;
use crate::host::mountinfo::Mount;
use crate::host::{Host, files};

/// With an object map, even a read takes the image's lock away from another node.
const OBJECT_MAP: u64 = 1 << 3;

#[derive(Default, PartialEq)]
pub(crate) struct Rbd {
    pub mappings: Vec<State>,
    pub checks_off: Vec<CheckOff>,
}

#[derive(PartialEq)]
pub(crate) struct State {
    pub name: String,
    /// `major:minor`.
    pub device: String,
    /// That device, its partitions, and what is stacked on it, such as LUKS.
    pub stack: BTreeSet<String>,
    pub is_used: bool,
    pub watch_lost: bool,
    /// Its device node, if reading it is allowed and harmless.
    pub readable_at: Option<PathBuf>,
}

pub(crate) fn survey<'a>(
    host: &Host,
    mappings: &[Mapping],
    mounts: impl Iterator<Item = &'a Mount>,
    volumes: &[Volume],
) -> Rbd {
    let debugfs = host.sys.join("kernel/debug");
    let mut checks_off = Vec::new();
    if host.dev.is_none() {
        checks_off.push(check_off("DeviceRead", "RBD devices are not read, which finds a blocklisted one without debugfs; it needs agent.privileged"));
    }
    if debugfs.read_dir().map_or(true, |mut entries| entries.next().is_none()) {
        checks_off.push(check_off("CephDebugfs", "debugfs cannot be read, so an RBD mapping's lost watch goes unseen; mount it on the host"));
    }
    if mappings.is_empty() {
        return Rbd { mappings: Vec::new(), checks_off };
    }
    let mounts: Vec<_> = mounts.collect();
    let state = |mapping: &Mapping| {
        let node = format!("rbd{}", mapping.id);
        let block = host.sys.join("dev/block").join(&mapping.device);
        let stack = stack(&block, 4);
        let is_mounted = mounts.iter().any(|mount| stack.contains(&mount.device));
        let is_raw = volumes
            .iter()
            .flat_map(|volume| &volume.mounts)
            .any(|mount| stack.contains(&mount.device));
        let directory = host.sys.join("bus/rbd/devices").join(&mapping.id);
        let features =
            u64::from_str_radix(attribute(&directory, "features").trim_start_matches("0x"), 16)
                .unwrap_or(OBJECT_MAP);
        State {
            name: mapping.name.clone(),
            device: mapping.device.clone(),
            is_used: is_mounted
                || is_raw
                || files::entries(&block.join("holders")).is_ok_and(|holders| !holders.is_empty()),
            // A read-only mapping has no watch to lose.
            watch_lost: attribute(&block, "ro") == "0" && watch_lost(&debugfs, &directory),
            readable_at: host
                .dev
                .as_ref()
                .filter(|_| is_mounted || features & OBJECT_MAP == 0)
                .map(|dev| dev.join(node)),
            stack,
        }
    };
    Rbd { mappings: mappings.iter().map(state).collect(), checks_off }
}

fn attribute(directory: &Path, name: &str) -> String {
    files::text(&directory.join(name)).ok().flatten().unwrap_or_default()
}

fn stack(block: &Path, depth: usize) -> BTreeSet<String> {
    let mut devices = BTreeSet::from([attribute(block, "dev")]);
    if depth > 0 {
        let partitions = files::entries(block)
            .unwrap_or_default()
            .into_iter()
            .filter(|(name, _)| name.starts_with("rbd"));
        for (_, above) in
            files::entries(&block.join("holders")).unwrap_or_default().into_iter().chain(partitions)
        {
            devices.extend(stack(&above, depth - 1));
        }
    }
    devices
}

fn watch_lost(debugfs: &Path, mapping: &Path) -> bool {
    let client =
        format!("{}.{}", attribute(mapping, "cluster_fsid"), attribute(mapping, "client_id"));
    let image_id = attribute(mapping, "image_id");
    let requests = files::long_text(&debugfs.join("ceph").join(client).join("osdc")).ok().flatten();
    !image_id.is_empty()
        && requests.is_some_and(|requests| has_watch(&requests, &image_id) == Some(false))
}

/// Whether debugfs's `osdc` lists a watch on the image. `None` if the list is not there in full.
pub fn has_watch(osdc: &str, image_id: &str) -> Option<bool> {
    let (watches, _) = osdc.split_once("LINGER REQUESTS")?.1.split_once("BACKOFFS")?;
    let header = format!("rbd_header.{image_id}");
    Some(watches.split_whitespace().any(|word| word.rsplit('/').next() == Some(&header)))
}
