//! Real monitors on loopback, with no other daemon.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use picket_ceph::{Client, Monitor, User};
use tempfile::TempDir;

/// Only a test that fails waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// The users, with their mon caps. `elder` has an `aes` key in every release.
const USERS: [(&str, &str); 5] = [
    ("admin", "allow *"),
    ("picket", r#"allow command "osd blocklist", allow command "osd blocklist ls""#),
    ("elder", r#"allow command "osd blocklist ls""#),
    ("reader", r#"allow command "osd blocklist ls""#),
    ("writer", r#"allow command "osd blocklist""#),
];

#[derive(Clone, Copy, Debug)]
pub enum Release {
    /// The machine's, with `aes` keys.
    Installed,
    /// The one that `make setup` unpacks, with `aes256k` keys.
    Current,
}

impl Release {
    fn root() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/lab-ceph/usr")
    }

    fn command(self, program: &str) -> Command {
        let root = Self::root();
        let libraries = root.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
        let Self::Current = self else { return Command::new(program) };
        let files = fs::read_dir(&libraries).expect("`make setup` unpacks a current Ceph");
        let mut files = files.map(|file| file.unwrap().path());
        let loader =
            files.find(|it| it.file_name().unwrap().to_string_lossy().starts_with("ld-linux"));
        let mut command = Command::new(loader.unwrap());
        command.arg("--library-path").arg(format!("{0}:{0}/ceph", libraries.display()));
        if program == "ceph" {
            command.env("PYTHONHOME", &root).arg(root.join("bin/python3"));
        }
        command.arg(root.join("bin").join(program));
        command
    }
}

/// Where one monitor listens.
#[derive(Clone, Copy)]
pub struct Place {
    pub v2: Option<SocketAddr>,
    pub v1: Option<SocketAddr>,
}

impl Place {
    /// Ceph's own ports, at a loopback address that no other test has.
    pub fn usual() -> Self {
        static TAKEN: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high | 0x80, low, TAKEN.fetch_add(1, Ordering::Relaxed));
        Self { v2: Some((ip, 3300).into()), v1: Some((ip, 6789).into()) }
    }

    pub fn any_port_at(ip: IpAddr) -> Self {
        Self { v2: TcpListener::bind((ip, 0)).unwrap().local_addr().ok(), v1: None }
    }

    pub fn first(self) -> SocketAddr {
        self.v2.or(self.v1).unwrap()
    }

    fn spelt(self) -> String {
        let each = [self.v2.map(|it| format!("v2:{it}")), self.v1.map(|it| format!("v1:{it}"))];
        format!("[{}]", Vec::from_iter(each.into_iter().flatten()).join(","))
    }
}

pub struct Cluster {
    release: Release,
    folder: TempDir,
    pub fsid: String,
    pub places: Vec<Place>,
    monitors: Vec<Child>,
}

impl Cluster {
    /// Returns once they have a quorum. `mode` is the only one that they allow clients.
    pub fn start(release: Release, mode: &str, places: &[Place]) -> Self {
        let fsid = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim().to_owned();
        let (folder, places) = (TempDir::new().unwrap(), places.to_vec());
        let mut cluster = Self { release, folder, fsid, places, monitors: Vec::new() };
        cluster.configure(mode);
        for (number, place) in cluster.places.clone().into_iter().enumerate() {
            let own = ["--id", &format!("m{number}"), "--public-addrv", &place.spelt()];
            cluster.run("ceph-mon", &[&own[..], &["--mkfs"]].concat());
            let mut monitor = cluster.command("ceph-mon");
            monitor.args(own).arg("--foreground").stderr(Stdio::null());
            cluster.monitors.push(monitor.spawn().unwrap());
        }
        cluster.ceph(&["osd", "stat"]);
        cluster
    }

    fn configure(&self, mode: &str) {
        let folder = self.folder.path().display();
        let hosts = Vec::from_iter(self.places.iter().map(|it| it.spelt())).join(",");
        let is_v6 = self.places[0].first().is_ipv6();
        let settings = format!(
            "[global]
            fsid = {}
            mon host = {hosts}
            keyring = {folder}/keyring
            mon data = {folder}/$id
            run dir = {folder}
            admin socket = \"\"
            log file = {folder}/$name.log
            mon cluster log to file = false
            mon data avail crit = 0
            osd erasure code plugins = \"\"
            ms mon service mode = {mode}
            ms bind ipv4 = {}
            ms bind ipv6 = {is_v6}
            ms bind msgr2 = {}
            ",
            self.fsid,
            !is_v6,
            self.places[0].v2.is_some(),
        );
        fs::write(self.folder.path().join("ceph.conf"), settings.trim_end_matches(' ')).unwrap();
        let users = USERS.map(|(id, caps)| (format!("client.{id}"), caps));
        let keyring = users.into_iter().chain([("mon.".into(), "allow *")]).map(|(name, caps)| {
            let caps = caps.replace('"', "'");
            let key = match (self.release, name.as_str()) {
                (Release::Current, "client.elder") => {
                    self.run("ceph-authtool", &["--gen-print-key", "--key-type", "aes"])
                }
                _ => self.new_key(),
            };
            format!("[{name}]\nkey = {key}\ncaps mon = \"{caps}\"\n")
        });
        fs::write(self.folder.path().join("keyring"), String::from_iter(keyring)).unwrap();
    }

    pub fn new_key(&self) -> String {
        self.run("ceph-authtool", &["--gen-print-key"])
    }

    pub fn key_of(&self, id: &str) -> String {
        self.run("ceph-authtool", &["keyring", "--print-key", "--name", &format!("client.{id}")])
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.release.command(program);
        command.current_dir(&self.folder).env("CEPH_CONF", self.folder.path().join("ceph.conf"));
        command
    }

    fn run(&self, program: &str, args: &[&str]) -> String {
        let ran = self.command(program).args(args).output().unwrap();
        assert!(ran.status.success(), "{program} {args:?}: {}", ran.stderr.escape_ascii());
        String::from_utf8(ran.stdout).unwrap()
    }

    /// Ceph's own client, as the administrator.
    pub fn ceph(&self, args: &[&str]) -> String {
        self.run("ceph", &[&["--connect-timeout", &DEADLINE.as_secs().to_string()], args].concat())
    }

    pub fn client(&self, id: &str) -> Client {
        let monitor = |place: &Place| Monitor {
            host: place.first().ip().to_string(),
            port: Some(place.first().port()),
        };
        Client {
            monitors: self.places.iter().map(monitor).collect(),
            user: User::new(id, &self.key_of(id)).unwrap(),
            fsid: None,
            deadline: DEADLINE,
        }
    }

    /// Its sockets stay open, as those of a machine that has lost power seem to.
    pub fn freeze(&self, number: usize) {
        kill(Pid::from_raw(self.monitors[number].id() as i32), Signal::SIGSTOP).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for monitor in &mut self.monitors {
            let _ = monitor.kill();
            let _ = monitor.wait();
        }
    }
}
