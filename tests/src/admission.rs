//! Admission that gets in the way: a policy that refuses, and webhooks that never answer.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::machine::CONTROL;
use crate::{Lab, wait_until};

const VERSION: &str = "admissionregistration.k8s.io/v1";
/// The API server takes up a new rule within seconds.
const DEADLINE: Duration = Duration::from_secs(45);
const POLICY: &str = "protect";
const REFUSAL: &str = "protected by the scenario";
/// The one user whom [`Lab::refuse`] lets through.
pub const EXEMPT_USER: &str = "exempt";

/// The requests that admission is asked about.
pub struct Requests {
    rule: Value,
    /// The `kubectl` words of a dry run that is one of them.
    sample: String,
}

impl Requests {
    /// Anyone's deletions of this pod of the namespace `default`.
    pub fn deleting(pod: &str) -> Self {
        Self::of("", "pods", "DELETE", pod, format!("delete pod {pod}"))
    }

    /// Writes to the status of an object, of `nodes` or `cephbackends.picket.dev` for example.
    pub fn writing_status(resource: &str, name: &str) -> Self {
        let sample = format!("patch {resource} {name} --subresource=status --type=merge -p {{}}");
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        Self::of(group, &format!("{plural}/status"), "UPDATE", name, sample)
    }

    fn of(group: &str, resource: &str, operation: &str, name: &str, sample: String) -> Self {
        let rule = json!({
            "apiGroups": [group], "apiVersions": ["v1"], "operations": [operation],
            "resources": [resource], "resourceNames": [name],
        });
        Self { rule, sample }
    }

    fn try_one(&self, lab: &Lab) -> Result<String> {
        let words = self.sample.split(' ').chain(["--dry-run=server", "--request-timeout=2s"]);
        lab.kubectl(&Vec::from_iter(words))
    }
}

/// What the API server does with a request when a webhook's 10 s are up.
#[derive(Clone, Copy)]
pub enum OnTimeout {
    /// Goes on. It asks this many such webhooks, one after the other.
    Ignore { webhooks: usize },
    /// Refuses the request.
    Fail,
}

/// Stands in for a webhook whose pod was on a dead node: it is connected to, and never answers.
pub struct HungWebhook<'a> {
    lab: &'a Lab,
    name: String,
    listener: TcpListener,
    calls: Vec<TcpStream>,
}

impl HungWebhook<'_> {
    /// As the API server names it in a refusal.
    pub fn name(&self) -> String {
        webhook_name(&self.name, 0)
    }

    /// Whether the API server has called since this was last asked.
    pub fn was_called(&mut self) -> bool {
        let before = self.calls.len();
        self.calls.extend(self.listener.incoming().map_while(Result::ok));
        self.calls.len() > before
    }

    pub fn remove(self) -> Result<()> {
        self.lab.kubectl(&["delete", "mutatingwebhookconfiguration", &self.name]).map(drop)
    }
}

fn webhook_name(name: &str, number: usize) -> String {
    format!("{name}-{number}.example.com")
}

impl Lab {
    /// Has an admission policy refuse these requests, until [`Lab::stop_refusing`].
    pub fn refuse(&self, requests: &Requests) -> Result<()> {
        let object = |kind, spec| json!({"apiVersion": VERSION, "kind": kind, "metadata": {"name": POLICY}, "spec": spec});
        let is_exempt = format!("request.userInfo.username == '{EXEMPT_USER}'");
        let policy = json!({
            "matchConstraints": {"resourceRules": [requests.rule]},
            "validations": [{"expression": is_exempt, "message": REFUSAL}],
        });
        let binding = json!({"policyName": POLICY, "validationActions": ["Deny"]});
        self.apply(&[
            object("ValidatingAdmissionPolicy", policy),
            object("ValidatingAdmissionPolicyBinding", binding),
        ])?;
        wait_until("the policy to take effect", DEADLINE, || {
            Ok(requests.try_one(self).is_err_and(|error| error.to_string().contains(REFUSAL)))
        })
    }

    pub fn stop_refusing(&self) -> Result<()> {
        self.kubectl(&["delete", "validatingadmissionpolicybinding", POLICY]).map(drop)
    }

    /// Makes these requests hang, and returns once they do.
    pub fn hang(
        &self,
        name: &str,
        requests: &Requests,
        on_timeout: OnTimeout,
    ) -> Result<HungWebhook<'_>> {
        let listener = self.within(CONTROL, || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))??;
        listener.set_nonblocking(true)?;
        let url = format!("https://{}/", listener.local_addr()?);
        let (policy, count) = match on_timeout {
            OnTimeout::Ignore { webhooks } => ("Ignore", webhooks),
            OnTimeout::Fail => ("Fail", 1),
        };
        // A webhook's rule cannot name objects.
        let mut rule = requests.rule.clone();
        let names = rule.as_object_mut().and_then(|rule| rule.remove("resourceNames"));
        let is_named = format!("request.name in {}", json!(names));
        let webhook = |number| {
            json!({
                "name": webhook_name(name, number),
                "clientConfig": {"url": url},
                "rules": [rule],
                "matchConditions": [{"name": "named", "expression": is_named}],
                "failurePolicy": policy,
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            })
        };
        // Validating webhooks would be asked all at once.
        self.apply(&[json!({
            "apiVersion": VERSION,
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": Vec::from_iter((0..count).map(webhook)),
        })])?;
        let mut hung = HungWebhook { lab: self, name: name.to_owned(), listener, calls: vec![] };
        wait_until(&format!("the webhook {name} to be called"), DEADLINE, || {
            Ok(requests.try_one(self).is_err() && hung.was_called())
        })?;
        Ok(hung)
    }
}
