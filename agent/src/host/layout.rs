//! The mount tables and the kubelet's folders, which are decoded again only when they have changed.
//!
//! The kernel says when a table has changed. For the folders, a look at the times of their files does.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Host;
use super::kubelet::{self, CSI_PLUGINS, Kubelet, Role};
use super::mountinfo::{self, Mount, Table};
use super::open_table::OpenTable;

/// For a change that shows nowhere else, such as a new folder with no mount in an old pod's.
const LIST_AT_LEAST_EVERY: Duration = Duration::from_secs(60);
/// OpenShift can hide the kubelet's mounts from PID 1, but they still propagate to the agent.
const OWN_TABLE: &str = "/proc/self/mountinfo";

pub(crate) struct Layout {
    pub kubelet: Kubelet,
    pub hosts: Table,
    /// The agent's own mounts.
    pub own: Table,
}

impl Layout {
    /// The host's, then the agent's own.
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.hosts.mounts.iter().chain(&self.own.mounts)
    }
}

/// A file's inode, and when that last changed.
type Stamp = Option<(u64, i64, i64)>;

struct Last {
    layout: Arc<Layout>,
    hosts: OpenTable,
    own: OpenTable,
    /// The files and folders whose times show a change.
    watched: Vec<PathBuf>,
    /// Taken before the folders were listed, so that no change falls between the two.
    stamps: Vec<Stamp>,
    listed: Instant,
}

#[derive(Default)]
pub(crate) struct LayoutCache(Option<Last>);

fn watched(kubelet: &Kubelet) -> Vec<PathBuf> {
    let directories = &kubelet.directories;
    let staged = directories.iter().filter(|it| matches!(it.role, Role::Staged { .. }));
    let drivers = BTreeSet::from_iter(staged.filter_map(|it| Some(it.path.parent()?.as_os_str())));
    let folders = ["pods", CSI_PLUGINS].map(|it| kubelet.root.join(it)).into_iter();
    let files = directories.iter().map(|it| it.path.join("vol_data.json"));
    folders.chain(drivers.into_iter().map(Into::into)).chain(files).collect()
}

fn stamp(path: &Path) -> Stamp {
    path.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
}

impl LayoutCache {
    /// The very same one as last time, if nothing has been mounted, unmounted or remounted.
    pub fn read(&mut self, host: &Host) -> anyhow::Result<Arc<Layout>> {
        let last = self.0.take();
        let stamps = Vec::from_iter(last.iter().flat_map(|it| &it.watched).map(|it| stamp(it)));
        if let Some(last) = last.filter(|it| it.may_stand(&stamps)) {
            return Ok(self.0.insert(last).layout.clone());
        }
        let (listed, kubelet) = (Instant::now(), kubelet::read(&host.kubelet)?);
        let hosts = OpenTable::read(&host.proc.join("1/mountinfo"))?;
        let own = OpenTable::read(Path::new(OWN_TABLE))?;
        let watched = watched(&kubelet);
        let layout = Arc::new(Layout { kubelet, hosts: hosts.parse(), own: own.parse() });
        Ok(self.0.insert(Last { layout, hosts, own, watched, stamps, listed }).layout.clone())
    }

    /// The same, and it also shows a filesystem that has turned read-only or shut down by itself.
    /// The kernel does not announce that, so it takes a reading of the agent's own table.
    pub fn read_with_states(&mut self, host: &Host) -> anyhow::Result<Arc<Layout>> {
        let now = || mountinfo::text(Path::new(OWN_TABLE)).ok();
        self.0.take_if(|last| now().as_deref() != Some(last.own.text()));
        self.read(host)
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
            && !self.hosts.take_change()
            && !self.own.take_change()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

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
        // The host's first process, in a mount namespace of its own. It mounts when it is told to.
        let script = r#"echo; read _; mount -t tmpfs x "$0"; echo; read _"#;
        let mut first = Command::new("unshare");
        first.args(["--map-root-user", "--mount", "sh", "-ec", script]).arg(root.path());
        let mut first = first.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut steps = BufReader::new(first.stdout.take().unwrap()).lines();
        steps.next().unwrap().unwrap();
        std::os::unix::fs::symlink(format!("/proc/{}", first.id()), root.path().join("1")).unwrap();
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
            let is_mounted = changed.hosts.mounts.iter().any(|it| it.mount_point == root.path());
            (Vec::from_iter(handles), is_mounted)
        };
        assert_eq!(settled(), (vec!["first".to_owned()], false));
        write(file, &data("second"));
        assert_eq!(settled(), (vec!["second".to_owned()], false));
        writeln!(first.stdin.as_ref().unwrap()).unwrap();
        steps.next().unwrap().unwrap();
        assert!(settled().1);
        fs::remove_dir_all(root.path().join("pods/a")).unwrap();
        assert_eq!(settled().0.len(), 0);
        first.wait().unwrap();
    }
}
