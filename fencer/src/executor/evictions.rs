//! Takes pods, attachments and Leases away from a node.

use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::api::{DeleteParams, EvictParams, Patch, Preconditions};
use kube::{Api, ResourceExt};
use picket_daemon::client::write;
use serde_json::json;

use super::{Executor, patch_at, patch_params};
use crate::answer::{self, Answer, Deleted, Error, Removal};
use crate::plan::Action;
use crate::snapshot::{Attachment, FENCED_REASON, PathLease, PathPod, Pod};
use crate::turns::Turns;

/// Removes a full node's pods in a few round trips, and stays inside the API server's fair share.
const AT_ONCE: usize = 16;

/// Tries every item, so that one that is refused or hangs holds up no other.
async fn each<T, R>(items: &[T], act: impl AsyncFn(&T) -> R) -> Vec<R> {
    let turns = Turns::new(AT_ONCE);
    join_all(items.iter().map(|item| turns.take(act(item)))).await
}

/// The same for pods that are in order of priority. Those of one priority start once the pods before
/// them are done, or have had their turn.
async fn by_priority<R>(pods: &[Pod], act: impl AsyncFn(&Pod) -> R) -> Vec<R> {
    let (ranks, turns) = (Turns::new(1), Turns::new(AT_ONCE));
    let all = async |pods: &[Pod]| join_all(pods.iter().map(|pod| turns.take(act(pod)))).await;
    let equals = pods.chunk_by(|a, b| a.priority == b.priority);
    join_all(equals.map(|pods| ranks.take(all(pods)))).await.into_iter().flatten().collect()
}

/// The UID keeps a late request from hitting a replacement of the same name.
fn exactly(uid: &str, grace_period_seconds: Option<u32>) -> DeleteParams {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    DeleteParams { grace_period_seconds, preconditions, ..Default::default() }
}

impl Executor {
    pub(super) async fn remove_pods(&self, action: &Action, node: &str, pods: &[Pod]) -> Answer {
        let removals = by_priority(pods, async |pod| {
            let marked = self.mark_failed(action, node, pod).await;
            let deleted = async {
                self.check_again(action).await?;
                self.delete_pod(&pod.namespace, &pod.name, exactly(&pod.uid, Some(0))).await
            };
            Removal { marked, deleted: deleted.await }
        });
        answer::pods_removed(node, pods, removals.await)
    }

    pub(super) async fn stop_pods(&self, action: &Action, node: &str, pods: &[Pod]) -> Answer {
        let results = by_priority(pods, async |pod| {
            self.check_again(action).await?;
            self.delete_pod(&pod.namespace, &pod.name, exactly(&pod.uid, None)).await.map(drop)
        });
        answer::pods_stopped(node, pods, results.await)
    }

    pub(super) async fn request_evictions(
        &self,
        action: &Action,
        node: &str,
        pods: &[Pod],
    ) -> Answer {
        let results = each(pods, async |pod| {
            self.check_again(action).await?;
            let delete_options = Some(exactly(&pod.uid, None));
            let params = EvictParams { delete_options, ..Default::default() };
            Ok(write(self.pods_in(&pod.namespace).evict(&pod.name, &params)).await.map(drop)?)
        });
        answer::pods_stopped(node, pods, results.await)
    }

    /// A pod with a finalizer outlives its deletion, and keeps its volumes unless it has Failed.
    async fn mark_failed(&self, action: &Action, node: &str, pod: &Pod) -> Result<(), Error> {
        self.check_again(action).await?;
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
        Ok(write(api.patch_status(&pod.name, &patch_params(), &patch)).await.map(drop)?)
    }

    async fn delete_pod(
        &self,
        namespace: &str,
        name: &str,
        how: DeleteParams,
    ) -> Result<Deleted, Error> {
        // The answer has the pod even if it is gone.
        let pod = write(self.pods_in(namespace).delete(name, &how)).await?.left();
        let is_held = pod.is_some_and(|pod| !pod.finalizers().is_empty());
        Ok(if is_held { Deleted::HeldByFinalizer } else { Deleted::Gone })
    }

    pub(super) async fn delete_attachments(
        &self,
        action: &Action,
        node: &str,
        attachments: &[Attachment],
    ) -> Answer {
        let api = self.all::<VolumeAttachment>();
        let results = each(attachments, async |it| {
            self.check_again(action).await?;
            if !it.is_being_deleted {
                return Ok(write(api.delete(&it.name, &exactly(&it.uid, None))).await.map(drop)?);
            }
            let metadata =
                json!({"uid": it.uid, "$deleteFromPrimitiveList/finalizers": it.finalizers});
            let patch = Patch::Strategic(json!({"metadata": metadata}));
            Ok(write(api.patch(&it.name, &patch_params(), &patch)).await.map(drop)?)
        });
        answer::attachments_deleted(node, results.await)
    }

    /// The Leases come first: a replacement that finds its Lease taken sleeps for half a minute.
    pub(super) async fn clear_fence_path(
        &self,
        leases: &[PathLease],
        pods: &[PathPod],
    ) -> Result<Answer, Error> {
        for lease in leases {
            let now = MicroTime(self.clock.now().wall);
            let spec =
                json!({"holderIdentity": lease.holder, "acquireTime": now, "renewTime": now});
            let patch = patch_at(&lease.resource_version, "spec", spec);
            let api = Api::<Lease>::namespaced(self.client.clone(), &lease.namespace);
            write(api.patch(&lease.name, &patch_params(), &patch)).await?;
        }
        let results = each(pods, async |PathPod { namespace, name, uid, .. }| {
            let deleted = self.delete_pod(namespace, name, exactly(uid, Some(0))).await;
            deleted.map(drop).map_err(|error| error.about_pod(namespace, name))
        });
        Ok(answer::fence_path_cleared(results.await))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn pods_of_one_priority_go_together_and_before_the_next() {
        let pods = [9, 9, 0].map(|priority| Pod { priority, ..Default::default() });
        let log = RefCell::new(Vec::new());
        let results = by_priority(&pods, async |pod| {
            log.borrow_mut().push(("begun", pod.priority));
            tokio::task::yield_now().await;
            log.borrow_mut().push(("done", pod.priority));
            pod.priority
        });
        assert_eq!(results.await, [9, 9, 0]);
        let expected =
            [("begun", 9), ("begun", 9), ("done", 9), ("done", 9), ("begun", 0), ("done", 0)];
        assert_eq!(*log.borrow(), expected);
    }
}
