//! Takes pods, attachments and Leases away from a node.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::Api;
use kube::api::{DeleteParams, Patch, Preconditions};
use picket_api::daemon::client::call;
use serde_json::json;

use super::{Executor, patch_params};
use crate::cache::Change;
use crate::retry::Outcome;
use crate::snapshot::{Attachment, FENCED_REASON, PathLease, PathPod, Pod};

/// Removes a full node's pods in a few round trips, and stays inside the API server's fair share.
const AT_ONCE: usize = 16;
/// No plan is made meanwhile, so a slow admission webhook must not hold the loop for each pod in turn.
const DEADLINE: Duration = Duration::from_secs(12);

/// Tries every item, so that one refusal holds up no other.
async fn each<T>(items: &[T], act: impl AsyncFn(&T) -> Result<(), Outcome>) -> Result<(), Outcome> {
    let results = stream::iter(items).map(|item| act(item)).buffer_unordered(AT_ONCE);
    let results = tokio::time::timeout(DEADLINE, results.collect::<Vec<_>>()).await;
    let results = results.map_err(|_| Outcome::Error(format!("not done within {DEADLINE:?}")))?;
    // A conflict means that the object is gone, or that its name is another's by now.
    let mut errors = results.into_iter().filter_map(Result::err);
    errors.find(|outcome| *outcome != Outcome::Conflict).map_or(Ok(()), Err)
}

/// The UID keeps a late request from hitting a replacement of the same name.
fn exactly(uid: &str, grace_period_seconds: Option<u32>) -> DeleteParams {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    DeleteParams { grace_period_seconds, preconditions, ..Default::default() }
}

fn forget_pods(node: &str) -> Change {
    let node = node.to_owned();
    Box::new(move |snapshot| drop(snapshot.pods.remove(&node)))
}

impl Executor<'_> {
    pub(super) async fn remove_pods(&self, node: &str, pods: &[Pod]) -> Result<Change, Outcome> {
        each(pods, async |pod| self.remove_pod(node, pod).await).await?;
        Ok(forget_pods(node))
    }

    pub(super) async fn stop_pods(&self, node: &str, pods: &[Pod]) -> Result<Change, Outcome> {
        each(pods, async |pod| {
            self.delete_pod(&pod.namespace, &pod.name, exactly(&pod.uid, None)).await
        })
        .await?;
        Ok(forget_pods(node))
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
        let api = self.pods_in(&pod.namespace);
        let marked = call(api.patch_status(&pod.name, &patch_params(), &patch)).await;
        self.delete_pod(&pod.namespace, &pod.name, exactly(&pod.uid, Some(0))).await?;
        Ok(marked.map(drop)?)
    }

    async fn delete_pod(
        &self,
        namespace: &str,
        name: &str,
        how: DeleteParams,
    ) -> Result<(), Outcome> {
        Ok(call(self.pods_in(namespace).delete(name, &how)).await.map(drop)?)
    }

    pub(super) async fn delete_attachments(
        &self,
        node: &str,
        attachments: &[Attachment],
    ) -> Result<Change, Outcome> {
        let api = self.all::<VolumeAttachment>();
        each(attachments, async |it| {
            Ok(call(api.delete(&it.name, &exactly(&it.uid, None))).await.map(drop)?)
        })
        .await?;
        let node = node.to_owned();
        Ok(Box::new(move |snapshot| drop(snapshot.attachments.remove(&node))))
    }

    /// The Leases come first: a replacement that finds its Lease taken sleeps for half a minute.
    pub(super) async fn clear_fence_path(
        &self,
        leases: &[PathLease],
        pods: &[PathPod],
    ) -> Result<Change, Outcome> {
        for lease in leases {
            let now = MicroTime(self.clock.now().wall);
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": lease.resource_version},
                "spec": {"holderIdentity": lease.holder, "acquireTime": now, "renewTime": now},
            }));
            let api = Api::<Lease>::namespaced(self.client.clone(), &lease.namespace);
            call(api.patch(&lease.name, &patch_params(), &patch)).await?;
        }
        each(pods, async |pod| {
            self.delete_pod(&pod.namespace, &pod.name, exactly(&pod.uid, Some(0))).await
        })
        .await?;
        Ok(Box::new(|snapshot| snapshot.fence_path = None))
    }
}
