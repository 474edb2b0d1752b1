//! Asks the agent in the guest what it finds.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use picket_api::checks::{Checks, Problem};
use picket_lab::prometheus::Series;
use picket_lab::{Guest, wait_for, wait_until};
use serde::Deserialize;

use crate::expect::DEADLINE;

/// What the agent is allowed. Each is a function of `tests/machines/guest/agent.sh`.
#[derive(Clone, Copy)]
pub enum Rights {
    Unprivileged,
    PrivilegedWithoutDebugfs,
}

impl fmt::Display for Rights {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unprivileged => "unprivileged",
            Self::PrivilegedWithoutDebugfs => "without_debugfs",
        })
    }
}

/// A reason and its subject.
pub type Expected<'a> = (&'a str, &'a str);

#[derive(Debug, Deserialize)]
pub struct Verdict {
    healthy: bool,
    #[serde(flatten)]
    pub checks: Checks,
    pub addresses: Vec<IpAddr>,
    #[serde(rename = "hardwareAddresses")]
    pub hardware_addresses: Vec<String>,
}

impl Verdict {
    pub fn finding(&self, (reason, subject): Expected) -> Result<&Problem> {
        let mut findings = self.checks.findings.iter();
        let found = findings.find(|it| it.reason == reason && it.subject == subject);
        found.with_context(|| format!("no {reason} for {subject} in {self:#?}"))
    }

    pub fn says(&self, finding: Expected, words: &str) -> Result<()> {
        let message = &self.finding(finding)?.message;
        ensure!(message.contains(words), "{words:?} is not in {message:?}");
        Ok(())
    }

    pub fn checks_off(&self) -> Vec<&str> {
        self.checks.checks_off.iter().map(|it| it.check.as_str()).collect()
    }
}

/// `picket-agent check`, with its options.
pub struct Check<'a> {
    guest: &'a Guest<'a>,
    command: String,
}

impl<'a> Check<'a> {
    pub fn new(guest: &'a Guest, rights: Rights, options: &str) -> Self {
        Self { guest, command: format!("{rights} picket-agent check --output json {options}") }
    }

    /// Waits until it finds these and nothing else.
    pub fn finds(&self, expected: &[Expected]) -> Result<Verdict> {
        wait_for(&format!("`{}` to find {expected:?}", self.command), DEADLINE, || {
            let verdict = self.run()?;
            let found = verdict.checks.findings.iter().map(|it| (&*it.reason, &*it.subject));
            ensure!(same(found, expected), "{verdict:#?}");
            Ok(Some(verdict))
        })
    }

    fn run(&self) -> Result<Verdict> {
        let output = self.guest.run(&format!("({}) && echo 0 || echo $?", self.command))?;
        let (json, status) = output.trim_end().rsplit_once('\n').context("no verdict")?;
        let verdict: Verdict = serde_json::from_str(json).with_context(|| output.clone())?;
        let expected = if verdict.checks.findings.is_empty() { (true, "0") } else { (false, "1") };
        assert_eq!((verdict.healthy, status), expected, "{json}");
        Ok(verdict)
    }
}

/// The daemon, which unlike a check remembers what it saw before.
pub struct Daemon<'a> {
    guest: &'a Guest<'a>,
    port: u16,
}

impl<'a> Daemon<'a> {
    pub fn start(guest: &'a Guest, rights: Rights, options: &str) -> Result<Self> {
        let port = 9000 + rights as u16;
        guest.run(&format!("start_daemon {rights} {port} {options}"))?;
        Ok(Self { guest, port })
    }

    /// Waits until it finds these, and nothing else but that it has no API server.
    pub fn finds(&self, expected: &[Expected]) -> Result<()> {
        wait_until(&format!("the daemon to find {expected:?}"), DEADLINE, || {
            let metrics = self.metrics()?;
            let findings = metrics.iter().filter(|it| it.name == "picket_agent_finding");
            let found = findings
                .map(|it| (&*it.labels["reason"], &*it.labels["subject"]))
                .filter(|(reason, _)| *reason != "ApiServerUnreachable");
            ensure!(same(found, expected), "{metrics:?}");
            Ok(true)
        })
    }

    /// Waits until it has this value in the series of a metric that has this label.
    pub fn shows(&self, metric: &str, (name, text): (&str, &str), value: u64) -> Result<()> {
        wait_until(&format!("{metric} to be {value} for {text}"), DEADLINE, || {
            let metrics = self.metrics()?;
            let series = metrics.iter().find(|it| it.is(metric, &[(name, text)]));
            ensure!(series.is_some_and(|it| it.value == value as f64), "{metrics:?}");
            Ok(true)
        })
    }

    fn metrics(&self) -> Result<Vec<Series>> {
        let command = format!("wget -q -O - http://127.0.0.1:{}/metrics", self.port);
        Series::parse(&self.guest.run(&command)?)
    }
}

fn same<'a>(found: impl Iterator<Item = Expected<'a>>, expected: &[Expected<'a>]) -> bool {
    found.collect::<BTreeSet<_>>() == expected.iter().copied().collect()
}
