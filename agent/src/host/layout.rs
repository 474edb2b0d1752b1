//! The mount tables and the kubelet's folders, which are decoded again only when they have changed.
//!
//! The tables are read every time, as a filesystem that turns read-only raises no event. Listing the
//! folders costs far more than that, so a look at the times of their files decides whether to.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Host;
use super::kubelet::{self, CSI_PLUGINS, Kubelet, Role};
use super::mountinfo::{self, Table};

/// For a change that shows nowhere else, such as a new folder with no mount in an old pod's.
const LIST_AT_LEAST_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Layout {
    pub kubelet: Kubelet,
    pub hosts: Table,
    /// The agent's own mounts.
    pub own: Table,
}

/// A file's inode, and when that last changed.
type Stamp = Option<(u64, i64, i64)>;

struct Last {
    layout: Arc<Layout>,
    tables: [Vec<u8>; 2],
    /// Taken before the folders were listed, so that no change falls between the two.
    stamps: Vec<Stamp>,
    listed: Instant,
}

#[derive(Default)]
pub(crate) struct LayoutCache(Option<Last>);

fn stamps(kubelet: &Kubelet) -> Vec<Stamp> {
    let directories = &kubelet.directories;
    let staged = directories.iter().filter(|it| matches!(it.role, Role::Staged { .. }));
    let drivers = BTreeSet::from_iter(staged.filter_map(|it| Some(it.path.parent()?.as_os_str())));
    let folders = ["pods", CSI_PLUGINS].map(|it| kubelet.root.join(it)).into_iter();
    let files = directories.iter().map(|it| it.path.join("vol_data.json"));
    let stamp =
        |path: &Path| path.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
    folders.chain(drivers.into_iter().map(Into::into)).chain(files).map(|it| stamp(&it)).collect()
}

impl LayoutCache {
    /// The very same one as last time, if nothing has changed.
    pub fn read(&mut self, host: &Host) -> anyhow::Result<Arc<Layout>> {
        let last = self.0.take();
        let stamps = last.as_ref().map(|it| stamps(&it.layout.kubelet)).unwrap_or_default();
        if let Some(last) = last.filter(|it| it.may_stand(&stamps))
            && host.mount_table_texts()? == last.tables
        {
            return Ok(self.0.insert(last).layout.clone());
        }
        let (listed, kubelet) = (Instant::now(), kubelet::read(&host.kubelet)?);
        let tables = host.mount_table_texts()?;
        let [hosts, own] = tables.each_ref().map(|text| mountinfo::parse(text));
        let layout = Arc::new(Layout { kubelet, hosts, own });
        Ok(self.0.insert(Last { layout, tables, stamps, listed }).layout.clone())
    }
}

impl Last {
    /// A folder can go with no change of a stamp if it has no sound `vol_data.json` of its own, as a
    /// pod's folder for a raw block volume has not.
    fn may_stand(&self, stamps: &[Stamp]) -> bool {
        let Kubelet { directories, unlisted, .. } = &self.layout.kubelet;
        self.stamps == stamps
            && self.listed.elapsed() < LIST_AT_LEAST_EVERY
            && unlisted.is_empty()
            && directories.iter().all(|it| it.id.is_ok() && !matches!(it.role, Role::Block { .. }))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn it_is_kept_until_a_table_a_folder_or_a_volumes_data_changes() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // A new file, as two writes can fall in one tick of the filesystem's clock.
            fs::write(root.path().join("new"), text).unwrap();
            fs::rename(root.path().join("new"), path).unwrap();
        };
        let data = |handle| format!(r#"{{"driverName":"d","volumeHandle":"{handle}"}}"#);
        let file = "pods/a/volumes/kubernetes.io~csi/v/vol_data.json";
        write(file, &data("first"));
        write("1/mountinfo", "");
        let host = Host {
            kubelet: root.path().into(),
            proc: root.path().into(),
            sys: "/".into(),
            dev: None,
        };
        let mut cache = LayoutCache::default();
        let mut settled = || {
            let [changed, again, kept] = [(); 3].map(|()| cache.read(&host).unwrap());
            assert!(Arc::ptr_eq(&again, &kept));
            let handles =
                changed.kubelet.directories.iter().map(|it| it.id.clone().unwrap().handle);
            (Vec::from_iter(handles), changed.hosts.malformed)
        };
        assert_eq!(settled(), (vec!["first".to_owned()], 0));
        write(file, &data("second"));
        assert_eq!(settled(), (vec!["second".to_owned()], 0));
        write("1/mountinfo", "junk");
        assert_eq!(settled().1, 1);
        fs::remove_dir_all(root.path().join("pods/a")).unwrap();
        assert_eq!(settled().0.len(), 0);
    }
}
