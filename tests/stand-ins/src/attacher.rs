//! Stands in for external-attacher. Attaching an RBD image takes no work, but a leader must say so.

use std::pin::pin;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::{ThisPod, call, connect, watch_config};
use crate::lease::{Candidate, Timing};

pub async fn run(driver: &str, pod: &ThisPod) -> Result<()> {
    let client = connect().await?;
    let lease = format!("external-attacher-leader-{}", driver.replace('.', "-"));
    // As in the original, that is the node's name for a pod on the host's network.
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")?;
    let candidate = Candidate::new(&client, pod, &lease, Timing::ROOK).known_as(host.trim());
    candidate.lead(serve(Api::all(client), driver)).await
}

async fn serve(api: Api<VolumeAttachment>, driver: &str) -> Result<()> {
    let changes = watcher(api.clone(), watch_config());
    let mut changes = pin!(changes.default_backoff().applied_objects());
    while let Some(change) = changes.next().await {
        match change {
            Ok(attachment) if attachment.spec.attacher == driver => {
                // A restart lists every attachment again, and so retries.
                settle(&api, &attachment).await?;
            }
            Ok(_) => {}
            Err(error) => eprintln!("watching VolumeAttachments: {error}"),
        }
    }
    Ok(())
}

async fn settle(api: &Api<VolumeAttachment>, attachment: &VolumeAttachment) -> Result<()> {
    let name = attachment.name_any();
    let params = PatchParams::default();
    let finalizer = format!("external-attacher/{}", attachment.spec.attacher.replace('.', "-"));
    let held = attachment.finalizers().contains(&finalizer);
    let attached = attachment.status.as_ref().is_some_and(|it| it.attached);
    let deleted = attachment.metadata.deletion_timestamp.is_some();

    let (node, nodes) = (&attachment.spec.node_name, Api::<Node>::all(api.clone().into_client()));
    let lacks_node = deleted && held && call(nodes.get_metadata_opt(node)).await?.is_none();
    let has_failed = attachment.status.as_ref().is_some_and(|it| it.detach_error.is_some());

    // Each step changes the object, and so brings on the next.
    let patch = match (deleted, held, attached) {
        // With its own fencing on, ceph-csi looks the Node up in order to detach.
        _ if lacks_node && has_failed => return Ok(()),
        _ if lacks_node => {
            json!({ "status": { "attached": attached, "detachError": { "message": format!("nodes {node:?} not found") } } })
        }
        (true, true, _) => {
            json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [finalizer] } })
        }
        (false, false, _) => json!({ "metadata": { "finalizers": [finalizer] } }),
        (false, true, false) => json!({ "status": { "attached": true } }),
        (true, false, _) | (false, true, true) => return Ok(()),
    };
    eprintln!("{name} on {}: {patch}", attachment.spec.node_name);
    call(async {
        let result = match patch.get("status") {
            Some(_) => api.patch_status(&name, &params, &Patch::Strategic(&patch)).await,
            None => api.patch(&name, &params, &Patch::Strategic(&patch)).await,
        };
        match result {
            // Deleted since, or about to be.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 422) => Ok(()),
            other => other.map(drop),
        }
    })
    .await
}
