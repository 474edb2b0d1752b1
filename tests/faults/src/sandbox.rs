//! Runs this program again in network, mount and PID namespaces of its own. However that run ends,
//! the kernel then ends its processes and frees its mounts, links and loop devices.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::mount::{MsFlags, mount};
use nix::unistd::geteuid;
use picket_lab::{Run, wait_for};

/// A fresh tmpfs in every sandbox. Every volume lies below it.
pub const ROOT: &str = "/run";
/// Set inside a sandbox, to the agent under test.
const INSIDE: &str = "PICKET_SANDBOX_AGENT";
/// Above the sum of any one test's waits.
const DEADLINE: Duration = Duration::from_secs(300);

/// The binary that ships, unless `PICKET_AGENT` names another.
static AGENT: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
    if let Some(agent) = env::var_os(INSIDE).or_else(|| env::var_os("PICKET_AGENT")) {
        return Ok(fs::canonicalize(agent)?);
    }
    // With the fencer, the image's build is reused.
    Ok(picket_image::build_static(&["picket-agent", "picket-fencer"])?.swap_remove(0))
});

pub fn agent() -> Result<&'static Path> {
    AGENT.as_deref().map_err(|error| anyhow!("no agent to test: {error:#}"))
}

/// Plays the calling test in a sandbox.
pub fn test(play: impl FnOnce() -> Result<()>) -> Result<()> {
    if enter()? {
        return play();
    }
    let name = thread::current().name().context("a test's thread has its name")?.to_owned();
    let output = rerun(&["--exact", &name, "--nocapture"])?;
    ensure!(output.contains(" 1 passed;"), "{name} did not run:\n{output}");
    Ok(())
}

/// Whether this run is the one in the sandbox, which is then made ready.
pub fn enter() -> Result<bool> {
    if env::var_os(INSIDE).is_none() {
        return Ok(false);
    }
    for (kind, target) in [("tmpfs", ROOT), ("tmpfs", "/var/log"), ("sysfs", "/sys")] {
        mount(Some(kind), target, Some(kind), MsFlags::empty(), None::<&str>)
            .with_context(|| format!("cannot mount {target}"))?;
    }
    fs::create_dir_all(Path::new(crate::kubelet::DIRECTORY).join("pods"))?;
    run("ip link set lo up")?;
    Ok(true)
}

/// Runs this program with `arguments` in a new sandbox, and returns what it printed.
pub fn rerun(arguments: &[&str]) -> Result<String> {
    ensure!(geteuid().is_root(), "making namespaces, mounts and loop devices needs root");
    let mut log = tempfile::tempfile()?;
    let mut sandbox = Command::new("setpriv")
        .args(["--pdeathsig=KILL", "unshare", "--net", "--mount-proc", "--pid", "--kill-child"])
        // The first process touches no volume, so it can always die and take the others along.
        .args(["sh", "-c", "\"$@\"; exit", "sh"])
        .arg(env::current_exe()?)
        .args(arguments)
        .env_clear()
        .env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH")?))
        .env(INSIDE, agent()?)
        .stdin(File::open("/dev/null")?)
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .spawn()
        .context("cannot run setpriv")?;
    let ended = wait_for("the sandbox to end", DEADLINE, || Ok(sandbox.try_wait()?));
    sandbox.kill()?;
    sandbox.wait()?;

    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output).into_owned();
    ensure!(ended.with_context(|| output.clone())?.success(), "{output}");
    Ok(output)
}

/// Runs a command whose words are separated by spaces.
pub fn run(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    Command::new(words.next().context("an empty command")?).args(words).run()
}
