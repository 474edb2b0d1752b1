//! Finds the programs that the lab is made of, and runs them with a deadline.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::wait::{check_interrupt, poll};

/// None of the lab's commands takes more than seconds on a busy machine, unless it hangs.
const DEADLINE: Duration = Duration::from_secs(60);

/// The setup script reads the same list.
const REQUIRED: &str = include_str!("../tools.txt");

fn search_folders() -> Vec<PathBuf> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let installed = picket_image::checkout().join("target/lab-tools/bin");
    env::split_paths(&inherited).chain(["/usr/sbin".into(), "/sbin".into(), installed]).collect()
}

pub(crate) fn check_installed() -> Result<()> {
    // A program that is listed with a path has to be that very one, and not the PATH's.
    let folders = [search_folders(), vec![picket_image::checkout().to_owned()]].concat();
    let missing: Vec<&str> = (REQUIRED.lines())
        .filter_map(|line| line.split_whitespace().next())
        .filter(|tool| !tool.starts_with('#'))
        .filter(|tool| !folders.iter().any(|folder| folder.join(tool).is_file()))
        .collect();
    ensure!(
        missing.is_empty(),
        "the lab needs {}; `make setup` installs what is missing",
        missing.join(", ")
    );
    Ok(())
}

/// A command that none of the caller's settings reach, such as a proxy or a real cluster's keys.
pub(crate) fn command(program: impl AsRef<Path>) -> Command {
    let path = env::join_paths(search_folders()).unwrap_or_else(|_| OsString::from("/usr/bin"));
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", path);
    command.envs(env::var_os("TERM").map(|term| ("TERM", term)));
    command
}

/// Runs a command to its end within a deadline. A failure carries what it printed as an error.
pub trait Run {
    /// Feeds it `input`, and returns its output.
    fn pipe(&mut self, input: &[u8]) -> Result<Vec<u8>>;

    /// Returns its output as text.
    fn run(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.pipe(&[])?).into_owned())
    }
}

impl Run for Command {
    fn pipe(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        // Files, unlike pipes, never fill up and are not held open by a daemon left behind.
        let mut stdin = tempfile::tempfile()?;
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let mut child = self
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run `{}`", describe(self)))?;

        let ended = poll(DEADLINE, || match check_interrupt() {
            Ok(()) => child.try_wait().map_err(Into::into).transpose(),
            Err(interrupt) => Some(Err(interrupt)),
        });
        let hung = || anyhow!("`{}` did not end within {DEADLINE:?}", describe(self));
        let status = match ended.unwrap_or_else(|| Err(hung())) {
            Ok(status) => status,
            Err(error) => {
                killpg(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
                child.wait()?;
                return Err(error);
            }
        };
        ensure!(
            status.success(),
            "`{}` failed ({status}): {}",
            describe(self),
            String::from_utf8_lossy(&read_back(stderr)?).trim()
        );
        read_back(stdout)
    }
}

fn read_back(mut file: File) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut content)?;
    Ok(content)
}

/// The command as its caller wrote it, without the way into a machine.
fn describe(command: &Command) -> String {
    let mut words: Vec<_> = [command.get_program()]
        .into_iter()
        .chain(command.get_args())
        .map(|word| word.to_string_lossy())
        .collect();
    if let Some(end) = words.iter().position(|word| word == "--")
        && words[0] == "nsenter"
    {
        words.drain(..=end);
    }
    words.join(" ")
}
