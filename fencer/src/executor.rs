//! Carries actions out, and makes no choices. Each write has a precondition where the API has one.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, Client, Resource, ResourceExt};
use picket_api::daemon::client::{call, describe};
use picket_api::{Failover, NodeHealth};
use serde::Serialize;
use serde_json::json;

use crate::cache::{Change, LEASE_NAMESPACE, StoreIn};
use crate::events::Announcer;
use crate::metrics::Metrics;
use crate::network_fence::NetworkFence;
use crate::plan::{Action, Seen};
use crate::retry::Outcome;
use crate::snapshot::{Cached, FENCED_REASON, Pod, PodList};
use crate::time::Clock;

const FIELD_MANAGER: &str = "picket-fencer";
/// Removes a full node's pods in a few round trips, and stays inside the API server's fair share.
const PODS_AT_ONCE: usize = 16;
/// No plan is made meanwhile, so a slow admission webhook must not hold the loop for each pod in turn.
const PODS_DEADLINE: Duration = Duration::from_secs(12);

pub struct Executor<'a> {
    pub client: Client,
    pub clock: Clock,
    pub announcer: Announcer,
    pub metrics: &'a Metrics,
}

impl From<kube::Error> for Outcome {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == 409 => Self::Conflict,
            // A missing object is named in the details. A missing kind is a fault.
            kube::Error::Api(status)
                if status.code == 404
                    && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
            {
                Self::Conflict
            }
            _ => Self::Error(describe(&error)),
        }
    }
}

fn no_change() -> Change {
    Box::new(|_| {})
}

impl Executor<'_> {
    /// Returns how it went, and what that teaches the snapshot ahead of the watches.
    pub async fn execute(&self, action: &Action) -> (Outcome, Change) {
        match self.perform(action).await {
            Ok(change) => {
                action.news().iter().for_each(|news| self.announcer.announce(news));
                (Outcome::Ok, change)
            }
            Err(outcome) => (outcome, no_change()),
        }
    }

    async fn perform(&self, action: &Action) -> Result<Change, Outcome> {
        // The planner judged a cache. What a write rests on is read again, just before it.
        let (failover, fences) = action.rests_on();
        let checks = fences.iter().map(|fence| self.unchanged::<NetworkFence>(fence));
        let failover = async {
            match failover {
                Some(failover) => self.unchanged::<Failover>(failover).await,
                None => Ok(()),
            }
        };
        futures::try_join!(failover, futures::future::try_join_all(checks))?;

        match action {
            Action::ListPods { node } => self.list_pods(node).await,
            Action::ReadLease { node } => self.read_lease(node).await,
            Action::SetBackendStatus { backend, .. } => {
                self.set_status(&**backend, |s| &mut s.backends).await
            }
            Action::SetPolicyStatus(policy) => {
                self.set_status(&**policy, |s| &mut s.policies).await
            }
            Action::GiveOrders(health) => self.give_orders(health).await,
            Action::SetHealthConditions { node, conditions, .. } => {
                let patch = json!({"apiVersion": "picket.dev/v1", "kind": "NodeHealth", "status": {"conditions": conditions}});
                let params = PatchParams::apply(FIELD_MANAGER).force();
                let health =
                    call(self.all().patch_status(node, &params, &Patch::Apply(patch))).await?;
                Ok(self.learn(health, |s| &mut s.healths))
            }
            Action::DeleteHealth(health) => self.delete(health, |s| &mut s.healths).await,
            Action::SetNodeConditions { node, conditions, .. } => {
                let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
                let node = call(self.all().patch_status(node, &patch_params(), &patch)).await?;
                Ok(self.learn(node, |s| &mut s.nodes))
            }
            Action::CreateFailover { failover, .. } => {
                self.create(&**failover, |s| &mut s.failovers).await
            }
            Action::SetFailoverStatus { failover, from, .. } => {
                let change = self.set_status(&**failover, |s| &mut s.failovers).await?;
                self.metrics.count_transition(*from, failover);
                Ok(change)
            }
            Action::DeleteFailover(failover) => self.delete(failover, |s| &mut s.failovers).await,
            Action::SetTaints { node, resource_version, taints } => {
                let patch = Patch::Merge(
                    json!({"metadata": {"resourceVersion": resource_version}, "spec": {"taints": taints}}),
                );
                let node = call(self.all().patch(node, &patch_params(), &patch)).await?;
                Ok(self.learn(node, |s| &mut s.nodes))
            }
            Action::CreateFence { fence, .. } | Action::CreateUnfence { fence, .. } => {
                self.create(&**fence, |s| &mut s.fences).await
            }
            Action::Unfence { fence, .. } => {
                let patch = Patch::Merge(json!({
                    "metadata": {"resourceVersion": fence.resource_version},
                    "spec": {"fenceState": "Unfenced"},
                }));
                let fence = call(self.all().patch(&fence.name, &patch_params(), &patch)).await?;
                Ok(self.learn(fence, |s| &mut s.fences))
            }
            Action::DeleteFence { fence, .. } => self.delete(fence, |s| &mut s.fences).await,
            Action::RemovePods { node, pods, .. } => {
                self.each_pod(node, pods, async |pod| self.remove_pod(node, pod).await).await
            }
            Action::StopPods { node, pods, .. } => {
                self.each_pod(node, pods, async |pod| self.delete_pod(pod, None).await).await
            }
            Action::ReleaseVolumes { node, resource_version, keep, .. } => {
                let patch = Patch::Merge(
                    json!({"metadata": {"resourceVersion": resource_version}, "status": {"volumesInUse": keep}}),
                );
                let node = call(self.all().patch_status(node, &patch_params(), &patch)).await?;
                Ok(self.learn(node, |s| &mut s.nodes))
            }
        }
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn learn<T: Cached>(&self, object: T::Object, store: StoreIn<T>) -> Change {
        let seen = self.clock.moment();
        Box::new(move |snapshot| store(snapshot).put(object, seen))
    }

    async fn unchanged<T: Cached>(&self, seen: &Seen) -> Result<(), Outcome> {
        let stored = call(self.all::<T::Object>().get_metadata(&seen.name)).await?;
        if stored.resource_version().as_ref() == Some(&seen.resource_version) {
            Ok(())
        } else {
            Err(Outcome::Conflict)
        }
    }

    async fn create<T: Cached<Object: Serialize>>(
        &self,
        object: &T::Object,
        store: StoreIn<T>,
    ) -> Result<Change, Outcome> {
        Ok(self.learn(call(self.all().create(&post_params(), object)).await?, store))
    }

    async fn set_status<T: Cached<Object: Serialize>>(
        &self,
        object: &T::Object,
        store: StoreIn<T>,
    ) -> Result<Change, Outcome> {
        Ok(self.learn(
            call(self.all().replace_status(&object.name_any(), &post_params(), object)).await?,
            store,
        ))
    }

    async fn delete<T: Cached>(&self, seen: &Seen, store: StoreIn<T>) -> Result<Change, Outcome> {
        let resource_version = Some(seen.resource_version.clone());
        let params = DeleteParams::default()
            .preconditions(Preconditions { resource_version: resource_version.clone(), uid: None });
        let deleted =
            ObjectMeta { name: Some(seen.name.clone()), resource_version, ..Default::default() };
        // An object comes back while a finalizer holds it.
        Ok(match call(self.all::<T::Object>().delete(&seen.name, &params)).await?.left() {
            Some(held) => self.learn(held, store),
            None => Box::new(move |snapshot| store(snapshot).remove(&deleted)),
        })
    }

    async fn give_orders(&self, health: &NodeHealth) -> Result<Change, Outcome> {
        if health.metadata.resource_version.is_none() {
            return self.create(health, |s| &mut s.healths).await;
        }
        let health = call(self.all().replace(&health.name_any(), &post_params(), health)).await?;
        Ok(self.learn(health, |s| &mut s.healths))
    }

    async fn list_pods(&self, node: &str) -> Result<Change, Outcome> {
        let (node, asked) = (node.to_owned(), self.clock.moment());
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = call(self.all::<core::Pod>().list(&on_node)).await?;
        let list = PodList {
            asked,
            received: self.clock.moment(),
            pods: pods.into_iter().filter_map(Pod::distil).collect(),
        };
        Ok(Box::new(move |snapshot| drop(snapshot.pods.insert(node, list))))
    }

    async fn read_lease(&self, node: &str) -> Result<Change, Outcome> {
        let (node, asked) = (node.to_owned(), self.clock.moment());
        let lease =
            call(Api::<Lease>::namespaced(self.client.clone(), LEASE_NAMESPACE).get_opt(&node))
                .await?;
        let learn = lease.map_or_else(no_change, |lease| self.learn(lease, |s| &mut s.leases));
        Ok(Box::new(move |snapshot| {
            learn(snapshot);
            snapshot.lease_reads.insert(node, asked);
        }))
    }

    /// Tries every pod, so that one refusal holds up no other.
    async fn each_pod(
        &self,
        node: &str,
        pods: &[Pod],
        act: impl AsyncFn(&Pod) -> Result<(), Outcome>,
    ) -> Result<Change, Outcome> {
        let results = stream::iter(pods)
            .map(|pod| act(pod))
            .buffer_unordered(PODS_AT_ONCE)
            .collect::<Vec<_>>();
        let results = tokio::time::timeout(PODS_DEADLINE, results).await;
        let results = results.unwrap_or_else(|_| {
            vec![Err(Outcome::Error(format!("not done within {PODS_DEADLINE:?}")))]
        });
        // A conflict means that the pod is gone, or that its name is another pod's by now.
        let error = results
            .into_iter()
            .filter_map(Result::err)
            .find(|outcome| *outcome != Outcome::Conflict);
        let node = node.to_owned();
        error.map_or(Ok(Box::new(move |snapshot| drop(snapshot.pods.remove(&node)))), Err)
    }

    /// A pod with a finalizer outlives its deletion, and keeps its volumes unless it has Failed.
    async fn remove_pod(&self, node: &str, pod: &Pod) -> Result<(), Outcome> {
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": pod.uid},
            "status": {"phase": "Failed", "conditions": [{
                "type": "DisruptionTarget",
                "status": "True",
                "reason": FENCED_REASON,
                "message": format!("Picket has fenced node {node} from Ceph"),
                "lastTransitionTime": Time(self.clock.now().wall),
            }]},
        }));
        let marked = call(self.pods(pod).patch_status(&pod.name, &patch_params(), &patch)).await;
        self.delete_pod(pod, Some(0)).await?;
        Ok(marked.map(drop)?)
    }

    /// The UID keeps a late request from hitting a replacement of the same name.
    async fn delete_pod(
        &self,
        pod: &Pod,
        grace_period_seconds: Option<u32>,
    ) -> Result<(), Outcome> {
        let preconditions =
            Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let params = DeleteParams { grace_period_seconds, preconditions, ..Default::default() };
        Ok(call(self.pods(pod).delete(&pod.name, &params)).await.map(drop)?)
    }

    fn pods(&self, pod: &Pod) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace)
    }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}
