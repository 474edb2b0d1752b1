//! A virtual machine with Debian's kernel, which has what the host's may lack: krbd, kernel CephFS,
//! VLANs and bonds. QEMU runs in a machine of the lab, and so ends with it.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::machine::{CEPH, CONTROL, SWITCH};
use crate::wait::check_interrupt;
use crate::{Lab, MONITOR_ADDRESS, Network, Run, credentials, diagnostics};

const GUEST: &str = "guest";
/// The switch's end of the guest's link.
const TAP: &str = "guest-storage";
/// On the storage network, above every node's.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 100);

/// Ten times what a boot takes, and no script takes longer unless it hangs.
const DEADLINE: Duration = Duration::from_secs(120);
/// How long Ctrl-C can go unnoticed.
const READ_TIMEOUT: Duration = Duration::from_millis(250);

/// A guest that has booted. Its links are down, and have no address.
pub struct Guest<'a> {
    lab: &'a Lab,
    shell: UnixStream,
}

impl Lab {
    /// Boots the guest with this build of the agent, and waits for Ceph, which boots meanwhile.
    pub(crate) fn start_guest(&self, agent: &Path) -> Result<Guest<'_>> {
        let files = picket_image::checkout().join("target/lab-guest");
        ensure!(files.is_dir(), "the guest needs its kernel; `make setup` unpacks it");
        let settings = [
            ("AGENT", agent.display().to_string()),
            ("GUEST_FILES", files.display().to_string()),
            ("TAP", TAP.to_owned()),
        ];
        let machine = self.machine(GUEST);
        machine.start(GUEST, &settings)?.boot()?;
        machine.wait_until_booted()?;
        let switch = self.machine(SWITCH).pid()?.to_string();
        machine.network_command("ip")?.args(["link", "set", TAP, "netns", &switch]).run()?;
        self.on(SWITCH, &["ip", "link", "set", TAP, "master", "storage", "up"])?;

        let guest = Guest { lab: self, shell: self.connect_to_qemu("shell")? };
        guest.reply().with_context(|| format!("the guest did not boot:\n{}", guest.console()))?;
        self.machine(CEPH).wait_until_booted()?;
        let fsid = self.ceph(&["fsid"])?;
        let key = |user| self.ceph_key(user);
        guest.run(&format!(
            "echo MONITOR={MONITOR_ADDRESS} FSID={} RBD_KEY={} CEPHFS_KEY={} >/run/settings",
            fsid.trim(),
            key("csi-rbd-node")?,
            key("csi-cephfs-node")?,
        ))?;
        Ok(guest)
    }

    fn connect_to_qemu(&self, socket: &str) -> Result<UnixStream> {
        let path = format!("/proc/{}/root/run/{socket}", self.machine(GUEST).pid()?);
        let stream = UnixStream::connect(path).context("cannot reach QEMU")?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        stream.set_write_timeout(Some(DEADLINE))?;
        Ok(stream)
    }
}

impl Guest<'_> {
    /// Runs a script with `set -e` and the functions of `tests/machines/guest`. Returns its output.
    pub fn run(&self, script: &str) -> Result<String> {
        ensure!(!script.contains('\0'), "a script cannot hold a NUL");
        let ask = || {
            (&self.shell).write_all(format!("{script}\0").as_bytes())?;
            self.reply()
        };
        ask().with_context(|| format!("in the guest, `{script}` failed"))
    }

    fn reply(&self) -> Result<String> {
        let mut reader = Patient::reader(&self.shell);
        let mut line = String::new();
        reader.read_line(&mut line)?;
        let numbers: Vec<usize> = line.split_whitespace().flat_map(str::parse).collect();
        let [status, output, errors] = numbers[..] else {
            bail!("the guest has stopped, or its reply begins with {line:?}");
        };
        let mut text = |length| -> Result<String> {
            let mut bytes = vec![0; length];
            reader.read_exact(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (output, errors) = (text(output)?, text(errors)?);
        ensure!(status == 0, "status {status}: {}", errors.trim());
        Ok(output)
    }

    /// Starts a control plane, and gives the guest an administrator's kubeconfig, `/run/api/config`.
    /// The guest has one link to the lab, so the control plane joins the storage network.
    pub fn start_control_plane(&self) -> Result<()> {
        let (lab, credentials) = (self.lab, self.lab.folder.join("credentials"));
        credentials::issue(&credentials, &[])?;
        lab.start_control_plane()?;
        lab.machine(CONTROL).wait_until_booted()?;
        lab.on(
            SWITCH,
            &["ip", "link", "set", &Network::Cluster.port(CONTROL), "master", "storage"],
        )?;
        let read = |name| fs::read_to_string(credentials.join(name));
        self.run(&format!(
            "ip address add {}/24 dev storage; mkdir /run/api
            echo '{}' >/run/api/config; echo '{}' >/run/api/ca.crt",
            Network::Cluster.node_address(1),
            read("admin.kubeconfig")?,
            read("ca.crt")?,
        ))
        .map(drop)
    }

    /// QEMU then ends, instead of booting it again.
    pub fn has_rebooted(&self) -> bool {
        self.console().contains("reboot: Restarting system")
    }

    /// Drops all that passes between the guest and Ceph. The guest's link keeps its carrier.
    pub fn cut(&self) -> Result<()> {
        self.lab.on(SWITCH, &["ip", "link", "set", TAP, "down"]).map(drop)
    }

    pub fn heal(&self) -> Result<()> {
        self.lab.on(SWITCH, &["ip", "link", "set", TAP, "up"]).map(drop)
    }

    /// Plugs in or pulls out the cable of `eno1` or `eno2`.
    pub fn set_carrier(&self, nic: &str, up: bool) -> Result<()> {
        let qmp = self.lab.connect_to_qemu("qmp")?;
        let mut messages = Patient::reader(&qmp).lines();
        for command in [
            json!({"execute": "qmp_capabilities"}),
            json!({"execute": "set_link", "arguments": {"name": nic, "up": up}}),
        ] {
            (&qmp).write_all(format!("{command}\n").as_bytes())?;
            // A greeting and events come between the answers.
            loop {
                let message: Value = messages.next().context("QEMU has ended")??.parse()?;
                ensure!(message.get("error").is_none(), "QEMU refused {command}: {message}");
                if message.get("return").is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn console(&self) -> String {
        diagnostics::tail(&self.lab.machine(GUEST).folder.join("console.log"))
    }
}

/// Reads from a socket until a deadline or Ctrl-C.
struct Patient<'a> {
    stream: &'a UnixStream,
    start: Instant,
}

impl<'a> Patient<'a> {
    fn reader(stream: &'a UnixStream) -> BufReader<Self> {
        BufReader::new(Self { stream, start: Instant::now() })
    }
}

impl Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.start.elapsed() < DEADLINE {
            check_interrupt().map_err(std::io::Error::other)?;
            match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
        // A late reply would be taken for that of the next request.
        self.stream.shutdown(std::net::Shutdown::Both)?;
        Err(std::io::Error::other(format!("no answer within {DEADLINE:?}")))
    }
}
