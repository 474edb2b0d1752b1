//! `picket-agent check`, run as an operator would.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_api::checks::{Counts, Problem};
use serde::Deserialize;
use serde_json::Value;

use crate::{kubelet, sandbox};

/// The documented limit, whatever hangs.
const ENDS_WITHIN: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Printed {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, Deserialize)]
pub struct Report {
    pub healthy: bool,
    pub conditions: Vec<Value>,
    pub counts: Counts,
    pub findings: Vec<Problem>,
    pub addresses: Vec<String>,
    pub monitors: Vec<Value>,
}

/// Reads through pipes, which a probe that is left hanging must not keep open.
pub fn in_directory(kubelet: &str, arguments: &str) -> Result<Printed> {
    let mut check = Command::new(sandbox::agent()?);
    check.args(["check", "--kubelet-dir", kubelet]).args(arguments.split_whitespace());
    let child = check.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (send, ended) = mpsc::channel();
    thread::spawn(move || send.send(child.wait_with_output()));
    let output = ended.recv_timeout(ENDS_WITHIN).context("`check` did not end in time")??;
    Ok(Printed {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout)?,
        stderr: String::from_utf8(output.stderr)?,
    })
}

pub fn text(arguments: &str) -> Result<Printed> {
    in_directory(kubelet::DIRECTORY, arguments)
}

/// Fails unless the findings are these, each as `AREA REASON SUBJECT`, and the exit code agrees.
pub fn finds(arguments: &str, expected: &[&str]) -> Result<Report> {
    let report = json(arguments)?;
    let words = |found: &Problem| format!("{:?} {} {}", found.area, found.reason, found.subject);
    let mut found: Vec<String> = report.findings.iter().map(words).collect();
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort();
    ensure!(found == expected, "`check` should find {expected:?}, but says {report:#?}");
    Ok(report)
}

pub fn json(arguments: &str) -> Result<Report> {
    let printed = text(&format!("--output json {arguments}"))?;
    let report: Report =
        serde_json::from_str(&printed.stdout).with_context(|| format!("{printed:?}"))?;
    ensure!(report.healthy == report.findings.is_empty(), "{printed:?}");
    ensure!(printed.code == Some(i32::from(!report.healthy)), "{printed:?}");
    Ok(report)
}

impl Report {
    pub fn condition(&self, kind: &str) -> Option<&str> {
        self.conditions.iter().find(|condition| condition["type"] == kind)?["status"].as_str()
    }
}
