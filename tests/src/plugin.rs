//! `kubectl picket`, built from the checkout and run through the real kubectl.

use std::env;
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::Lab;

/// In seconds. Several times the plugin's own deadline for a call.
const DEADLINE: &str = "60";

/// A folder with the plugin and its completion program, to put on the `PATH`.
pub struct Plugin(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Plugin {
    pub fn build() -> Result<Self> {
        let target = picket_image::checkout().join("target");
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        // With the workspace's features, so that no dependency is compiled again.
        cargo.args(["build", "--quiet", "--locked", "--workspace", "--bin", "kubectl-picket"]);
        cargo.current_dir(picket_image::checkout()).arg("--target-dir").arg(&target);
        // Build scripts watch what `cargo test` has set for us.
        for (name, _) in env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
            {
                cargo.env_remove(name);
            }
        }
        ensure!(cargo.status().context("cannot run cargo")?.success(), "cannot build the plugin");
        let folder = tempfile::tempdir()?;
        for name in ["kubectl-picket", "kubectl_complete-picket"] {
            symlink(target.join("debug/kubectl-picket"), folder.path().join(name))?;
        }
        Ok(Self(folder))
    }

    /// `kubectl` with these words, as the administrator, and with the plugin installed.
    pub fn kubectl(&self, lab: &Lab, words: &str) -> Result<Command> {
        let mut command = lab.admin_command("timeout")?;
        let path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, it)| it);
        let others = env::split_paths(path.context("the lab sets no PATH")?);
        let path = env::join_paths([self.0.path().to_owned()].into_iter().chain(others))?;
        command.env("PATH", path).args([DEADLINE, "kubectl"]).args(words.split_whitespace());
        Ok(command)
    }

    /// Runs `kubectl picket` with these words and no input.
    pub fn run(&self, lab: &Lab, words: &str) -> Result<Ran> {
        Ran::of(&mut self.kubectl(lab, &format!("picket {words}"))?)
    }

    /// The same, for its answer as JSON. `doctor` has one even when it does not exit with 0.
    pub fn json(&self, lab: &Lab, words: &str) -> Result<Value> {
        let ran = self.run(lab, &format!("{words} -o json"))?;
        serde_json::from_str(&ran.stdout).with_context(|| format!("`{words}` gave {ran:?}"))
    }

    /// Waits for the plugin's question, and types what `answer` returns.
    pub fn converse(
        &self,
        lab: &Lab,
        words: &str,
        question: &str,
        answer: impl FnOnce() -> Result<&'static str>,
    ) -> Result<Ran> {
        let mut command = self.kubectl(lab, &format!("picket {words}"))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (mut said, mut byte) = (Vec::new(), [0]);
        let stderr = child.stderr.as_mut().context("no stderr")?;
        while !said.ends_with(question.as_bytes()) && stderr.read(&mut byte)? == 1 {
            said.extend(byte);
        }
        let is_asked = said.ends_with(question.as_bytes());
        let mut stdin = child.stdin.take().context("no stdin")?;
        let typed = is_asked.then(|| anyhow::Ok(writeln!(stdin, "{}", answer()?)?));
        drop(stdin);
        let mut output = child.wait_with_output()?;
        output.stderr.splice(..0, said);
        let ran = Ran::from(output);
        typed.with_context(|| format!("`{words}` did not ask: {ran:?}"))??;
        Ok(ran)
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Result<Self> {
        Ok(command.stdin(Stdio::null()).output()?.into())
    }

    /// Prints what it said, and checks its exit code and that it said all this, however wrapped.
    pub fn expect(self, code: i32, phrases: &[&str]) -> Result<Self> {
        let said = format!("{}{}", self.stderr, self.stdout);
        println!("{said}");
        ensure!(self.code == Some(code), "it exited with {:?}, not {code}", self.code);
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        let missing = Vec::from_iter(phrases.iter().filter(|it| !said.contains(*it)));
        ensure!(missing.is_empty(), "it did not say {missing:?}");
        Ok(self)
    }
}
