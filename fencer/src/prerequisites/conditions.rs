//! Says what the fencer lacks where an operator looks: on its pod, and on each `FailoverPolicy`.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use picket_api::FailoverPolicy;
use picket_api::failover_policy::FailoverPolicyStatus;
use picket_daemon::client::call;
use serde_json::json;

use super::{INSTALLED, Lack, OPERATIONAL, is_lack};
use crate::leader;
use crate::plan::reason::{Reason, set_condition};
use crate::time::Clock;

const READY: &str = "Ready";

pub struct Publisher {
    client: Client,
    clock: Clock,
    pod: Option<String>,
    /// What the pod's condition says, once it has been written.
    on_pod: Option<Option<Lack>>,
    /// The version of the leader's Lease in the round before.
    lease: Option<String>,
}

impl Publisher {
    pub fn new(client: Client, clock: Clock, pod: Option<String>) -> Self {
        Self { client, clock, pod, on_pod: None, lease: None }
    }

    pub async fn publish(&mut self, lack: Option<&Lack>, leads: bool) -> kube::Result<()> {
        // The permission for either may be the one that is missing.
        let on_pod = self.on_pod(lack).await;
        // During an upgrade the replicas can disagree, so a leader has the last word.
        if leads || (lack.is_some() && self.is_leaderless().await) {
            self.on_policies(lack).await?;
        }
        on_pod
    }

    async fn on_pod(&mut self, lack: Option<&Lack>) -> kube::Result<()> {
        let is_news = self.on_pod.as_ref().map(Option::as_ref) != Some(lack);
        let Some(pod) = self.pod.as_ref().filter(|_| is_news) else { return Ok(()) };
        let all_there = || "the fencer has its CRDs and its permissions".to_owned();
        let condition = json!({
            "type": OPERATIONAL,
            "status": if lack.is_none() { "True" } else { "False" },
            "reason": lack.map_or(INSTALLED, Into::into),
            "message": lack.map_or_else(all_there, ToString::to_string),
            "lastTransitionTime": Time(self.clock.now().wall),
        });
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        match call(pods.patch_status(pod, &Default::default(), &patch)).await {
            // A fencer that runs outside the cluster has a name, but no pod.
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            outcome => drop(outcome?),
        }
        self.on_pod = Some(lack.cloned());
        Ok(())
    }

    async fn is_leaderless(&mut self) -> bool {
        let leases = Api::<Lease>::default_namespaced(self.client.clone());
        let lease = call(leases.get_metadata(leader::LEASE)).await;
        let version = lease.ok().and_then(|lease| lease.resource_version());
        std::mem::replace(&mut self.lease, version) == self.lease
    }

    async fn on_policies(&self, lack: Option<&Lack>) -> kube::Result<()> {
        let policies = Api::<FailoverPolicy>::all(self.client.clone());
        for policy in call(policies.list(&Default::default())).await? {
            let status = amended(&policy, lack, self.clock.now().wall);
            if status != policy.status.clone().unwrap_or_default() {
                let policy = FailoverPolicy { status: Some(status), ..policy };
                call(policies.replace_status(&policy.name_any(), &Default::default(), &policy))
                    .await?;
            }
        }
        Ok(())
    }
}

/// The planner leaves a `Ready` with one of our reasons alone, and writes its own once that is gone.
fn amended(policy: &FailoverPolicy, lack: Option<&Lack>, now: Timestamp) -> FailoverPolicyStatus {
    let mut status = policy.status.clone().unwrap_or_default();
    match lack {
        None => status.conditions.retain(|it| it.type_ != READY || !is_lack(&it.reason)),
        Some(lack) => {
            let (why, generation) = (lack.finding(), policy.metadata.generation);
            set_condition(&mut status.conditions, READY, false, why, generation, now);
            (status.ready, status.observed_generation) = (false, generation);
        }
    }
    status
}
