//! The API server, as one of Picket's pods sees it.

use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use picket_lab::{Lab, PICKET_NAMESPACE, Run};
use serde_json::{Value, json};

pub const HEALTHS: &str = "/apis/picket.dev/v1/nodehealths";

pub struct Account<'a> {
    lab: &'a Lab,
    server: String,
    token: String,
}

/// Where the kubelet keeps the token of the component's pod on this node, as a shell pattern.
pub fn token_path(lab: &Lab, component: &str, node: &str) -> Result<String> {
    let pod =
        lab.get(&format!("-n {PICKET_NAMESPACE} pod/{}", lab.picket_pod(component, node)?))?;
    let uid = pod["metadata"]["uid"].as_str().context("the pod has no UID")?;
    Ok(format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected/*/token"))
}

impl<'a> Account<'a> {
    /// With the very token that the running pod has mounted.
    pub fn of_pod(lab: &'a Lab, component: &str, node: &str) -> Result<Self> {
        let read = format!("cat {}", token_path(lab, component, node)?);
        Self::checked(lab, component, lab.on(node, &["sh", "-c", &read])?)
    }

    /// With a token that is bound to no pod.
    pub fn unbound(lab: &'a Lab, component: &str) -> Result<Self> {
        let name = format!("picket-{component}");
        Self::checked(
            lab,
            component,
            lab.kubectl(&["-n", PICKET_NAMESPACE, "create", "token", &name])?,
        )
    }

    fn checked(lab: &'a Lab, component: &str, token: String) -> Result<Self> {
        let server =
            lab.kubectl(&["config", "view", "-ojsonpath={.clusters[0].cluster.server}"])?;
        let account = Self { lab, server, token: token.trim().to_owned() };
        assert_eq!(
            account.kubectl("auth whoami -o jsonpath={.status.userInfo.username}", &Value::Null)?,
            format!("system:serviceaccount:{PICKET_NAMESPACE}:picket-{component}")
        );
        Ok(account)
    }

    pub fn kubectl(&self, words: &str, input: &Value) -> Result<String> {
        let mut kubectl = self.lab.admin_command("kubectl")?;
        self.run(kubectl.args(["--token", &self.token]).args(words.split_whitespace()), input)
    }

    /// By its path in the API: kubectl would read the object first, which is not always allowed.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<String> {
        let mut curl = self.lab.admin_command("curl")?;
        curl.args(["-sS", "-XPATCH", "--data-binary", "@-", "--oauth2-bearer", &self.token]);
        curl.args(["-H", "Content-Type: application/merge-patch+json"]);
        curl.arg("--cacert").arg(picket_lab::folder().join("credentials/ca.crt"));
        let answer = self.run(curl.arg(format!("{}{path}", self.server)), patch)?;
        let status: Value = serde_json::from_str(&answer)?;
        let reason = status["reason"].as_str().unwrap_or_default();
        ensure!(status["kind"] != "Status", "({reason}): {}", status["message"]);
        Ok(answer)
    }

    pub fn apply(&self, object: &Value) -> Result<String> {
        self.kubectl("apply --server-side --force-conflicts --validate=false -f -", object)
    }

    pub fn write_status(&self, node: &str, status: Value) -> Result<String> {
        self.patch(&format!("{HEALTHS}/{node}/status"), &json!({"status": status}))
    }

    fn run(&self, command: &mut Command, input: &Value) -> Result<String> {
        let output = command.pipe(input.to_string().as_bytes());
        let output =
            output.map_err(|it| anyhow!(format!("{it:#}").replace(&self.token, "TOKEN")))?;
        Ok(String::from_utf8(output)?)
    }
}
