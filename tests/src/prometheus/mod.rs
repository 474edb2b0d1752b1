//! A real Prometheus on the control machine, and what Picket ships for it.

mod files;
mod operator;
mod series;

use std::fs::{self, File};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::installation::shipped;
use crate::machine::CONTROL;
use crate::network::API_ADDRESS;
use crate::{Lab, Run, tool, wait_for};
pub use files::{dashboard, metrics_in_rules, rules, scrape_config};
pub use operator::scrape_config_of_pod_monitor;
pub use series::{Series, sum};

/// Debian's build has no Kubernetes discovery.
const PROGRAM: &str = "target/lab-tools/bin/prometheus";
/// Where a pod finds its service account. Each machine has its own `/var/run`.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const START_DEADLINE: Duration = Duration::from_secs(60);

/// It ends with the lab.
pub struct Prometheus<'a> {
    lab: &'a Lab,
    port: u16,
}

impl Lab {
    /// Starts a Prometheus as if in a pod that has the shipped RBAC, with the shipped rules at hand.
    /// All that is added to `config` is that it scrapes and evaluates every two seconds.
    pub fn start_prometheus(&self, port: u16, mut config: Value) -> Result<Prometheus<'_>> {
        self.mount_prometheus_account()?;
        let folder = self.machine(CONTROL).folder.join(format!("prometheus-{port}"));
        fs::create_dir(&folder)?;
        config["global"] = json!({"scrape_interval": "2s", "evaluation_interval": "2s"});
        fs::write(folder.join("prometheus.yml"), config.to_string())?;
        fs::copy(shipped(files::RULES), folder.join("alerts.yaml"))?;

        let program = shipped(PROGRAM);
        ensure!(program.is_file(), "there is no {PROGRAM}; `make setup` installs it");
        let flag = |name: &str, path: &Path| format!("--{name}={}", path.display());
        let log = File::create(folder.with_extension("log"))?;
        let mut server = (self.command_on(CONTROL, &program.to_string_lossy())?)
            .arg(flag("config.file", &folder.join("prometheus.yml")))
            .arg(flag("storage.tsdb.path", &folder.join("data")))
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .env("KUBERNETES_SERVICE_HOST", API_ADDRESS.to_string())
            .env("KUBERNETES_SERVICE_PORT", "6443")
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        thread::spawn(move || server.wait());

        let prometheus = Prometheus { lab: self, port };
        wait_for("Prometheus to start", START_DEADLINE, || prometheus.query("1").map(Some))?;
        Ok(prometheus)
    }

    fn mount_prometheus_account(&self) -> Result<()> {
        let account = json!({"name": "prometheus", "namespace": "monitoring"});
        self.apply(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "monitoring"}}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}),
        ])?;
        self.kubectl(&["apply", "-f", &shipped(files::RBAC).to_string_lossy()])?;
        let token = self.kubectl(&["-n", "monitoring", "create", "token", "prometheus"])?;
        let authority = fs::read(self.folder.join("credentials/ca.crt"))?;
        for (name, content) in [("token", token.trim().as_bytes()), ("ca.crt", &authority)] {
            let mut install = self.command_on(CONTROL, "install")?;
            install.args(["-D", "/dev/stdin", &format!("{ACCOUNT}/{name}")]).pipe(content)?;
        }
        Ok(())
    }
}

impl Prometheus<'_> {
    /// The `data` of an answer from `/api/v1`.
    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let mut curl = self.lab.command_on(CONTROL, "curl")?;
        curl.args(["-sS", "--get", "--max-time", "10"]);
        for (name, value) in parameters {
            curl.args(["--data-urlencode", &format!("{name}={value}")]);
        }
        let text = curl.arg(format!("http://127.0.0.1:{}/api/v1/{path}", self.port)).run()?;
        let mut answer: Value = serde_json::from_str(&text).context(text)?;
        ensure!(answer["status"] == "success", "Prometheus answers {answer}");
        Ok(answer["data"].take())
    }

    /// The samples that an expression has now.
    pub fn query(&self, expression: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get("query", &[("query", expression)])?["result"].take())?)
    }

    pub fn targets(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get("targets", &[])?["activeTargets"].take())?)
    }

    /// The alerts of this name that are pending or firing.
    pub fn alerts(&self, name: &str) -> Result<Vec<Value>> {
        let mut alerts: Vec<Value> =
            serde_json::from_value(self.get("alerts", &[])?["alerts"].take())?;
        alerts.retain(|alert| alert["labels"]["alertname"] == name);
        Ok(alerts)
    }
}

/// Fails with whatever `promtool check metrics` has against a daemon's `/metrics`.
pub fn check_metrics(text: &str) -> Result<()> {
    tool::command("promtool").args(["check", "metrics"]).pipe(text.as_bytes()).map(drop)
}

/// The elements of a JSON array; nothing, if it is none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
