//! Carries actions out, and makes no choices. Each write has a precondition where the API has one.

mod evictions;
mod reads;

use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use picket_api::daemon::client::{call, describe};
use picket_api::{Failover, NodeHealth};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache::{Change, StoreIn};
use crate::events::Announcer;
use crate::metrics::Metrics;
use crate::network_fence::NetworkFence;
use crate::plan::{Action, Seen};
use crate::retry::Outcome;
use crate::snapshot::Cached;
use crate::time::Clock;

const FIELD_MANAGER: &str = "picket-fencer";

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
            Action::ReadNode { node } => self.read_node(node).await,
            Action::ListAttachments { node } => self.list_attachments(node).await,
            Action::ReadFencePath { namespaces } => self.read_fence_path(namespaces).await,
            Action::ReadFencingFlag { namespace } => self.read_fencing_flag(namespace).await,
            Action::SetBackendStatus { backend, .. } => {
                self.set_status(&**backend, |s| &mut s.backends).await
            }
            Action::SetPolicyStatus { policy, deleted } => {
                for name in deleted {
                    if call(self.all::<Failover>().get_metadata_opt(name)).await?.is_some() {
                        return Err(Outcome::Conflict);
                    }
                }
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
            Action::SetTaints { node, resource_version, taints, .. } => {
                let patch = Patch::Merge(
                    json!({"metadata": {"resourceVersion": resource_version}, "spec": {"taints": taints}}),
                );
                let node = call(self.all().patch(node, &patch_params(), &patch)).await?;
                Ok(self.learn(node, |s| &mut s.nodes))
            }
            Action::CloseNode { node, resource_version } => {
                self.patch_node_status(
                    node,
                    resource_version,
                    json!({"allocatable": {"pods": "0"}}),
                )
                .await
            }
            Action::ReopenNode { node, resource_version, pods } => {
                self.patch_node_status(
                    node,
                    resource_version,
                    json!({"allocatable": {"pods": pods}}),
                )
                .await
            }
            Action::ClearFencePath { leases, pods, .. } => {
                self.clear_fence_path(leases, pods).await
            }
            Action::CreateFence { fence, .. }
            | Action::CreateUnfence { fence, .. }
            | Action::StartDrill(fence) => self.create(&**fence, |s| &mut s.fences).await,
            Action::Unfence { fence, .. } | Action::UnfenceDrill(fence) => {
                let patch = Patch::Merge(json!({
                    "metadata": {"resourceVersion": fence.resource_version},
                    "spec": {"fenceState": "Unfenced"},
                }));
                let fence = call(self.all().patch(&fence.name, &patch_params(), &patch)).await?;
                Ok(self.learn(fence, |s| &mut s.fences))
            }
            Action::DeleteFence { fence, .. } | Action::DiscardFence(fence) => {
                self.delete(fence, |s| &mut s.fences).await
            }
            Action::RemovePods { node, pods, .. } => self.remove_pods(node, pods).await,
            Action::StopPods { node, pods, .. } => self.stop_pods(node, pods).await,
            Action::ReleaseVolumes { node, resource_version, keep, .. } => {
                self.patch_node_status(node, resource_version, json!({"volumesInUse": keep})).await
            }
            Action::DeleteAttachments { node, attachments, .. } => {
                self.delete_attachments(node, attachments).await
            }
        }
    }

    async fn patch_node_status(
        &self,
        node: &str,
        resource_version: &str,
        status: Value,
    ) -> Result<Change, Outcome> {
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": resource_version}, "status": status}),
        );
        let node = call(self.all().patch_status(node, &patch_params(), &patch)).await?;
        Ok(self.learn(node, |s| &mut s.nodes))
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn pods_in(&self, namespace: &str) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), namespace)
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
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}
