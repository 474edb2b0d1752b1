//! Carries actions out, and makes no choices. Each write has a precondition where the API has one.

mod ceph_daemons;
mod errors;
mod evictions;
mod monitors;
mod reads;

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use picket_api::{Failover, FailoverRemediation, NodeHealth};
use picket_daemon::client::{self, call, write};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::answer::{self, Answer, Error, Kind, Lesson};
use crate::lanes::Pool;
use crate::monitors::{Change, DRILL_LASTS, FENCE_LASTS};
use crate::network_fence::NetworkFence;
use crate::plan::{Action, Seen};
use crate::time::{Clock, Moment};

/// Not under `picket.dev/`, where a key that people do not set is reported as a mistake.
const RETRY_START: &str = "fencer.picket.dev/retry-start";

const FIELD_MANAGER: &str = "picket-fencer";
/// Long enough for all the writes of an action, unless one hangs.
const CHECK_LASTS: Duration = Duration::from_secs(1);

pub struct Done {
    pub action: Action,
    pub pool: Pool,
    pub answer: Answer,
    pub at: Moment,
}

/// The API server takes 100 requests at once on a connection. Writes that hang in a webhook could
/// fill one, so they share none with the watches, the reads or the leader's Lease.
pub struct Connections {
    pub reads: Client,
    pub failovers: Client,
    pub upkeep: Client,
}

impl Connections {
    async fn of(&self, pool: Pool) -> Result<Client, Error> {
        match pool {
            Pool::Reads | Pool::PodLists | Pool::Blocklists | Pool::Daemons | Pool::UpkeepReads => {
                Ok(self.reads.clone())
            }
            Pool::Records | Pool::Writes | Pool::Commands => Ok(self.failovers.clone()),
            Pool::UpkeepWrites => Ok(self.upkeep.clone()),
            // One node's pods are enough to fill a connection.
            Pool::Deletions => {
                client::connect_for_writes().await.map_err(|it| Error::Unknown(format!("{it:#}")))
            }
        }
    }
}

/// Runs all the actions that it is sent side by side. The lanes bound their number.
pub async fn run(
    connections: Connections,
    clock: Clock,
    mut actions: mpsc::Receiver<(Action, Pool)>,
    done: mpsc::Sender<Done>,
) {
    let execute = async |action: Action, pool| {
        let result = async {
            let executor =
                Executor { client: connections.of(pool).await?, clock, began: clock.moment() };
            executor.check(&action).await.map_err(errors::of_check)?;
            executor.perform(&action).await
        };
        let answer = Answer::to(&action, result.await);
        let _ = done.send(Done { action, pool, answer, at: clock.moment() }).await;
    };
    let actions = stream::poll_fn(|context| actions.poll_recv(context));
    actions.for_each_concurrent(None, |(action, pool)| execute(action, pool)).await;
}

struct Executor {
    client: Client,
    clock: Clock,
    began: Moment,
}

impl Executor {
    /// The planner judged a cache. What a write rests on is read again, just before it.
    async fn check(&self, action: &Action) -> Result<(), Error> {
        let (failover, fences) = action.rests_on();
        let checks = fences.iter().map(|fence| self.unchanged::<NetworkFence>(fence));
        let failover = async {
            match failover {
                Some(failover) => self.unchanged::<Failover>(failover).await,
                None => Ok(()),
            }
        };
        futures::try_join!(failover, futures::future::try_join_all(checks))?;
        if let Action::SetPolicyStatus { deleted, .. } = action {
            for name in deleted {
                if call(self.all::<Failover>().get_metadata_opt(name)).await?.is_some() {
                    return Err(Error::Conflict);
                }
            }
        }
        Ok(())
    }

    /// For each write of an action that makes several: one that hung must not let the next go out
    /// on what was true long before.
    async fn check_again(&self, action: &Action) -> Result<(), Error> {
        if self.clock.moment().since(self.began) < CHECK_LASTS {
            return Ok(());
        }
        self.check(action).await.map_err(|error| match error {
            // From a deletion, a conflict would mean that the object has gone.
            Error::Conflict => Error::Unknown("the failover changed while a write was slow".into()),
            Error::Refused(_) | Error::Unknown(_) => errors::of_check(error),
        })
    }

    async fn perform(&self, action: &Action) -> Result<Answer, Error> {
        let lesson = match action {
            Action::ListPods { node } => call(self.list_pods(node, answer::pods)).await,
            Action::ReviewPods { node } => call(self.list_pods(node, answer::pods_to_review)).await,
            Action::ReadConfigMap { namespace, name } => {
                call(self.read_config_map(namespace, name)).await
            }
            Action::ListOsds(route) => Ok(answer::osds(route, self.list_osds(route).await)),
            Action::ReadLease { node } => call(self.read_lease(node)).await,
            Action::ReadNode { node } => call(self.read_node(node)).await,
            Action::ListAttachments { .. } => reads::paged(self.list_attachments()).await,
            Action::ReadFencePath { namespaces } => {
                reads::paged(self.read_fence_path(namespaces)).await
            }
            Action::ReadFencingFlag { namespace } => {
                reads::paged(self.read_fencing_flag(namespace)).await
            }
            Action::ListPinnedPods => reads::paged(self.list_pinned_pods()).await,
            Action::ListPodStates { namespace } => {
                reads::paged(self.list_pod_states(namespace)).await
            }
            Action::ReadRemediation(key) => call(self.read_remediation(key)).await,
            Action::SetRemediationStatus(it) => {
                let (api, name) =
                    (self.remediations_in(&it.namespace().unwrap_or_default()), it.name_any());
                write(api.replace_status(&name, &post_params(), &**it)).await.map(answer::stored)
            }
            Action::SetBackendStatus { backend, .. } => self.set_status(&**backend).await,
            Action::SetPolicyStatus { policy, .. } => self.set_status(&**policy).await,
            Action::GiveOrders(health) => self.give_orders(health).await,
            Action::SetHealthConditions { node, conditions, .. } => {
                let patch = json!({"apiVersion": "picket.dev/v1", "kind": "NodeHealth", "status": {"conditions": conditions}});
                let (params, patch) =
                    (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(patch));
                let api = self.all::<NodeHealth>();
                write(api.patch_status(node, &params, &patch)).await.map(answer::stored)
            }
            Action::SetHealthSummary { node, summary } => {
                let (api, patch) = (
                    self.all::<NodeHealth>(),
                    Patch::Merge(json!({"status": {"summary": summary}})),
                );
                write(api.patch_status(node, &patch_params(), &patch)).await.map(answer::stored)
            }
            Action::DeleteHealth(health) => self.delete::<NodeHealth>(health).await,
            Action::SetNodeConditions { node, conditions, .. } => {
                let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
                write(self.all().patch_status(node, &patch_params(), &patch))
                    .await
                    .map(answer::node)
            }
            Action::CreateFailover { failover, .. } => self.create(&**failover).await,
            Action::SetFailoverStatus { failover, .. } => self.set_status(&**failover).await,
            Action::SetFinalizers { failover: Seen { name, resource_version }, finalizers } => {
                let metadata =
                    json!({"resourceVersion": resource_version, "finalizers": finalizers});
                let patch = Patch::Merge(json!({"metadata": metadata}));
                let api = self.all::<Failover>();
                write(api.patch(name, &patch_params(), &patch)).await.map(answer::stored)
            }
            Action::DeleteFailover(failover) => self.delete::<Failover>(failover).await,
            Action::SetTaints { node, resource_version, taints, .. } => {
                let patch = patch_at(resource_version, "spec", json!({"taints": taints}));
                write(self.all().patch(node, &patch_params(), &patch)).await.map(answer::node)
            }
            Action::CloseNode { node, resource_version } => {
                let status = json!({"allocatable": {"pods": "0"}});
                self.patch_node_status(node, resource_version, status).await
            }
            Action::ReopenNode { node, resource_version, pods } => {
                let status = json!({"allocatable": {"pods": pods}});
                self.patch_node_status(node, resource_version, status).await
            }
            Action::ReleaseVolumes { node, resource_version, keep, .. } => {
                self.patch_node_status(node, resource_version, json!({"volumesInUse": keep})).await
            }
            Action::RetryStart { namespace, name, uid } => {
                // The status subresource takes annotations too, and cannot change what a pod runs.
                let metadata = json!({"uid": uid, "annotations": {RETRY_START: "true"}});
                let (api, patch) =
                    (self.pods_in(namespace), Patch::Merge(json!({"metadata": metadata})));
                let patched = write(api.patch_status(name, &patch_params(), &patch)).await;
                patched.map(|_| answer::start_retried(namespace, uid))
            }
            Action::CreateFence { fence, .. }
            | Action::CreateUnfence { fence, .. }
            | Action::StartDrill(fence) => self.create(&**fence).await,
            Action::Unfence { fence, .. } | Action::UnfenceDrill(fence) => {
                let patch =
                    patch_at(&fence.resource_version, "spec", json!({"fenceState": "Unfenced"}));
                let api = self.all::<NetworkFence>();
                write(api.patch(&fence.name, &patch_params(), &patch)).await.map(answer::stored)
            }
            Action::DeleteFence { fence, .. } | Action::DiscardFence(fence) => {
                self.delete::<NetworkFence>(fence).await
            }
            Action::ReadBlocklist { route, epoch } => {
                return Ok(self.read_blocklist(action, route, *epoch).await);
            }
            Action::Block { command, .. } => {
                return Ok(self.command(action, command, Change::Add(FENCE_LASTS)).await);
            }
            Action::BlockDrill(command) => {
                return Ok(self.command(action, command, Change::Add(DRILL_LASTS)).await);
            }
            Action::Unblock { command, .. } | Action::UnblockDrill(command) => {
                return Ok(self.command(action, command, Change::Remove).await);
            }
            Action::ReadDaemons(search) => return Ok(self.read_daemons(search).await),
            Action::MarkDaemons { route, lost, .. } => {
                return Ok(answer::daemons_marked(action, self.mark(route, lost.daemons()).await));
            }
            Action::ClearFencePath { leases, pods, .. } => {
                return self.clear_fence_path(leases, pods).await;
            }
            Action::RemovePods { node, pods, .. } => {
                return Ok(self.remove_pods(action, node, pods).await);
            }
            Action::StopPods { node, pods, .. } => {
                return Ok(self.stop_pods(action, node, pods).await);
            }
            Action::EvictPods { node, stateless } => {
                return Ok(self.stop_pods(action, node, stateless.pods()).await);
            }
            Action::DrainPods { node, drain } => {
                return Ok(self.request_evictions(action, node, drain.pods()).await);
            }
            Action::HealVolumes { node, sick } => {
                return Ok(self.request_evictions(action, node, sick.pods()).await);
            }
            Action::DeleteAttachments { node, attachments, .. } => {
                return Ok(self.delete_attachments(action, node, attachments).await);
            }
        };
        Ok(lesson?.into())
    }

    async fn patch_node_status(
        &self,
        node: &str,
        resource_version: &str,
        status: Value,
    ) -> kube::Result<Lesson> {
        let patch = patch_at(resource_version, "status", status);
        write(self.all().patch_status(node, &patch_params(), &patch)).await.map(answer::node)
    }

    fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    fn pods_in(&self, namespace: &str) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    fn remediations_in(&self, namespace: &str) -> Api<FailoverRemediation> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn unchanged<K: Kind>(&self, seen: &Seen) -> Result<(), Error> {
        let stored = call(self.all::<K>().get_metadata(&seen.name)).await?;
        if stored.resource_version().as_ref() == Some(&seen.resource_version) {
            Ok(())
        } else {
            Err(Error::Conflict)
        }
    }

    async fn create<K: Kind + Serialize>(&self, object: &K) -> kube::Result<Lesson> {
        write(self.all().create(&post_params(), object)).await.map(answer::stored)
    }

    async fn set_status<K: Kind + Serialize>(&self, object: &K) -> kube::Result<Lesson> {
        let (api, name) = (self.all::<K>(), object.name_any());
        write(api.replace_status(&name, &post_params(), object)).await.map(answer::stored)
    }

    async fn delete<K: Kind>(&self, seen: &Seen) -> kube::Result<Lesson> {
        let resource_version = Some(seen.resource_version.clone());
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        Ok(answer::deleted(seen, write(self.all::<K>().delete(&seen.name, &params)).await?.left()))
    }

    async fn give_orders(&self, health: &NodeHealth) -> kube::Result<Lesson> {
        if health.metadata.resource_version.is_none() {
            return self.create(health).await;
        }
        let name = health.name_any();
        write(self.all().replace(&name, &post_params(), health)).await.map(answer::stored)
    }
}

/// Changes an object's `spec` or `status`, on condition of its version.
fn patch_at(resource_version: &str, part: &str, fields: Value) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"resourceVersion": resource_version}, part: fields}))
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() }
}
