//! A machine: a set of namespaces that lasts as long as its first process.
//!
//! What a machine does is in its role's script, in `tests/machines`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};

use crate::process::Process;
use crate::wait::{poll, wait_for};
use crate::{Lab, cgroups, diagnostics, tool};

pub(crate) const SWITCH: &str = "switch";
pub(crate) const CONTROL: &str = "control";
pub(crate) const CEPH: &str = "ceph";

/// Ten times what a boot takes on two idle cores.
const BOOT_DEADLINE: Duration = Duration::from_secs(150);
/// Killed processes are gone at once, but a thousand filesystems take a minute.
const STOP_DEADLINE: Duration = Duration::from_secs(180);

pub(crate) struct Machine {
    pub name: String,
    pub folder: PathBuf,
}

/// A machine that has its namespaces, and waits for its links before it boots.
pub(crate) struct Unbooted(ChildStdin);

impl Unbooted {
    pub fn boot(mut self) -> Result<()> {
        Ok(self.0.write_all(b"\n")?)
    }
}

impl Machine {
    pub fn new(lab_folder: &Path, name: &str) -> Self {
        Self { name: name.to_owned(), folder: lab_folder.join(name) }
    }

    pub fn start(&self, role: &str, settings: &[(&str, String)]) -> Result<Unbooted> {
        fs::create_dir_all(&self.folder)?;
        for name in ["host-pid", "ready"] {
            if self.folder.join(name).exists() {
                fs::remove_file(self.folder.join(name))?;
            }
        }
        let log = self.folder.join("boot.log");
        let log = File::options().create(true).append(true).open(log)?;
        let mut keeper = tool::command("setsid")
            .args(["unshare", "--net", "--mount", "--uts", "--ipc", "--pid"])
            .args(["--fork", "--kill-child"])
            .arg(picket_image::checkout().join("tests/machines/init.sh"))
            .args([role, &self.name])
            .args(self.folder.parent())
            .envs(settings.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let unbooted = Unbooted(keeper.stdin.take().context("no pipe to the machine")?);
        Process::record(keeper.id().try_into()?, &self.folder.join("keeper"))
            .with_context(|| self.obituary())?;
        thread::spawn(move || keeper.wait());

        let pid = self.wait_for_file("host-pid", |text| text.strip_suffix('\n')?.parse().ok())?;
        Process::record(pid, &self.folder.join("init"))?;
        Ok(unbooted)
    }

    pub fn wait_until_booted(&self) -> Result<()> {
        self.wait_for_file("ready", |_| Some(()))
    }

    fn wait_for_file<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let description = format!("{} to boot", self.name);
        let outcome = wait_for(&description, BOOT_DEADLINE, || {
            let text = fs::read_to_string(self.folder.join(name));
            let value = text.ok().and_then(|text| parse(&text));
            Ok((value.is_some() || self.keeper().is_none()).then_some(value))
        })?;
        outcome.with_context(|| self.obituary())
    }

    fn obituary(&self) -> String {
        let log = diagnostics::tail(&self.folder.join("boot.log"));
        format!("{} did not boot:\n{log}", self.name)
    }

    /// The parent of the machine's first process, which outlives everything in the machine.
    fn keeper(&self) -> Option<Process> {
        Process::recall(&self.folder.join("keeper"))
    }

    fn init(&self) -> Option<Process> {
        Process::recall(&self.folder.join("init"))
    }

    pub fn is_on(&self) -> bool {
        self.init().is_some()
    }

    pub fn pid(&self) -> Result<i32> {
        let init = self.init();
        Ok(init.with_context(|| format!("{} is off", self.name))?.pid)
    }

    pub fn kill(&self) -> Result<()> {
        // Ending the first process lets the keeper hold the mounts until no FUSE daemon is left
        // to be waited for.
        let process = self.init().or_else(|| self.keeper());
        process.map_or(Ok(()), |process| process.kill())
    }

    /// Ends every process of the machine, and with them its mounts, links and loop devices.
    pub fn stop(&self) -> Result<()> {
        self.kill()?;
        let gone = || (self.keeper().is_none() && !self.is_on()).then_some(());
        ensure!(
            poll(STOP_DEADLINE, gone).is_some(),
            "a process of {} cannot be ended; run `cargo lab down` again",
            self.name
        );
        cgroups::remove(&self.folder)
    }

    /// A command that runs on the machine.
    pub fn command(&self, program: &str) -> Result<Command> {
        let namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid"];
        self.enter(&namespaces, program)
    }

    /// A command that has the machine's network, but the caller's files.
    pub fn network_command(&self, program: &str) -> Result<Command> {
        self.enter(&["--net"], program)
    }

    fn enter(&self, namespaces: &[&str], program: &str) -> Result<Command> {
        let mut command = tool::command("nsenter");
        command.arg(format!("--target={}", self.pid()?));
        command.args(namespaces).args(["--", program]);
        Ok(command)
    }
}

impl Lab {
    pub(crate) fn machine(&self, name: &str) -> Machine {
        Machine::new(&self.folder, name)
    }

    fn named_machine(&self, name: &str) -> Result<Machine> {
        if ![SWITCH, CONTROL, CEPH].contains(&name) {
            self.options.number(name)?;
        }
        Ok(self.machine(name))
    }

    /// A command that runs on a node, or on `control`, `ceph` or `switch`.
    pub fn command_on(&self, machine: &str, program: &str) -> Result<Command> {
        self.named_machine(machine)?.command(program)
    }

    /// Runs a command on a node, or on `control`, `ceph` or `switch`, and returns its output.
    pub fn on(&self, machine: &str, command: &[&str]) -> Result<String> {
        let (program, args) = command.split_first().context("no command to run")?;
        tool::Run::run(self.command_on(machine, program)?.args(args))
    }

    /// The id of the oldest process of a program, as that machine sees it.
    pub fn pid_of(&self, machine: &str, program: &str) -> Result<String> {
        let pids = self.on(machine, &["pidof", program]).unwrap_or_default();
        let oldest = pids.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()).min();
        Ok(oldest.with_context(|| format!("{program} does not run on {machine}"))?.to_string())
    }

    /// Calls `work` on a thread whose sockets are on that machine's network.
    pub fn within<T: Send>(&self, machine: &str, work: impl FnOnce() -> T + Send) -> Result<T> {
        let pid = self.named_machine(machine)?.pid()?;
        let network = File::open(format!("/proc/{pid}/ns/net"))?;
        let work = || Ok(setns(network, CloneFlags::CLONE_NEWNET).map(|()| work())?);
        thread::scope(|scope| scope.spawn(work).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
