//! The agent as a daemon, watched through its metrics.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_lab::{holds_for, wait_for, wait_until};
use serde_json::{Value, json};

use crate::api_server::{self, StandInApiServer};
use crate::metrics::Metrics;
use crate::{DEADLINE, TWO_ROUNDS, kubelet, sandbox};

/// Prometheus's default.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Daemon {
    process: Child,
    pub api_server: StandInApiServer,
}

impl Daemon {
    /// With no node address and no monitors.
    pub fn start() -> Result<Self> {
        Self::start_with(&[], json!([]))
    }

    pub fn start_at(node_address: &str) -> Result<Self> {
        Self::start_with(&["--node-address", node_address], json!([]))
    }

    /// With an API server on loopback, where no fault of a link reaches it.
    pub fn start_with(arguments: &[&str], backends: Value) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", api_server::PORT))?;
        Self::start_against(StandInApiServer::start(listener, backends), "127.0.0.1", arguments)
    }

    /// Runs it as the chart does by default: as root, with no capability.
    pub fn start_against(
        api_server: StandInApiServer,
        host: &str,
        arguments: &[&str],
    ) -> Result<Self> {
        let server = format!("http://{host}:{}", api_server::PORT);
        let kubeconfig = format!("{}/kubeconfig", sandbox::ROOT);
        let config = json!({
            "current-context": "stand-in",
            "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in"}}],
            "clusters": [{"name": "stand-in", "cluster": {"server": server}}],
        });
        fs::write(&kubeconfig, config.to_string())?;
        let process = Command::new("setpriv")
            .args(["--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"])
            .arg(sandbox::agent()?)
            .args(["--node-name", "n1", "--kubelet-dir", kubelet::DIRECTORY])
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .spawn()?;
        let daemon = Self { process, api_server };
        wait_for("the agent to serve metrics", DEADLINE, || daemon.metrics().map(Some))?;
        Ok(daemon)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn metrics(&self) -> Result<Metrics> {
        let mut stream = TcpStream::connect_timeout(&([127, 0, 0, 1], 9741).into(), DEADLINE)?;
        stream.set_read_timeout(Some(SCRAPE_TIMEOUT))?;
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: agent\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("no answer")?;
        ensure!(head.starts_with("HTTP/1.1 200"), "{head}");
        Metrics::parse(body)
    }

    pub fn wait_until(&self, what: &str, condition: impl Fn(&Metrics) -> bool) -> Result<()> {
        wait_until(what, DEADLINE, || {
            let metrics = self.metrics()?;
            ensure!(condition(&metrics), "the findings are {:?}", metrics.findings());
            Ok(true)
        })
    }

    /// Waits until the findings are these and no others, each as `AREA REASON SUBJECT`.
    pub fn finds(&self, expected: &[&str]) -> Result<()> {
        self.finds_within(DEADLINE, expected)
    }

    pub fn finds_within(&self, deadline: Duration, expected: &[&str]) -> Result<()> {
        wait_until(&format!("the findings {expected:?}"), deadline, || self.has(expected))
    }

    /// Fails unless the findings stay these.
    pub fn keeps_finding(&self, expected: &[&str]) -> Result<()> {
        holds_for(&format!("the findings are {expected:?}"), TWO_ROUNDS, || self.has(expected))
    }

    fn has(&self, expected: &[&str]) -> Result<bool> {
        let found = self.metrics()?.findings();
        let expected: BTreeSet<String> = expected.iter().map(ToString::to_string).collect();
        ensure!(found == expected, "the findings are {found:?}");
        Ok(true)
    }

    pub fn condition_becomes(&self, kind: &str, status: &str) -> Result<()> {
        self.wait_until(&format!("{kind}={status}"), |metrics| {
            metrics.condition(kind).is_some_and(|now| now == status)
        })
    }

    /// Waits until there is no finding, and the condition has been judged and is true.
    pub fn is_healthy(&self, kind: &str) -> Result<()> {
        self.wait_until(&format!("{kind}, with no finding"), |metrics| {
            metrics.findings().is_empty()
                && metrics.condition(kind).is_some_and(|now| now == "True")
        })
    }

    /// Waits until there is no finding, and the volume has been judged.
    pub fn finds_healthy(&self, volume: &str) -> Result<()> {
        self.wait_until(&format!("{volume} to be healthy, with no finding"), |metrics| {
            metrics.findings().is_empty() && metrics.value("volume_healthy", volume) == Some(1.0)
        })
    }
}
