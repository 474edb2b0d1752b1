//! Publishes the features as a `NodeFeature`, where Node Feature Discovery is installed.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client};
use picket_api::checks::Features;
use picket_daemon::client;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::health::HEALTH_FEATURE;

const LABEL_PREFIX: &str = "picket.feature.node.kubernetes.io";
/// NFD finds an object's node by a label, whose value holds no more than this.
const MAX_NODE_NAME: usize = 63;
/// NFD rewrites the Node for each change, so a burst of them is worth waiting out.
const LEAST_GAP: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// Brings back an object that someone has deleted, at no load worth counting.
const REFRESH: Duration = Duration::from_secs(3600);

/// The Node's UID and its features, or `None` while there is no NFD.
pub type Wanted = Option<(String, Features)>;

pub async fn publish(client: Client, node: &str, mut wanted: watch::Receiver<Wanted>) {
    if node.len() > MAX_NODE_NAME {
        let _ = wanted.wait_for(Option::is_some).await;
        tracing::info!(
            "writing no NodeFeature: Node Feature Discovery cannot label a node whose name has more than {MAX_NODE_NAME} characters"
        );
        return std::future::pending().await;
    }
    let kind = GroupVersionKind::gvk("nfd.k8s-sigs.io", "v1alpha1", "NodeFeature");
    let api = Api::<DynamicObject>::default_namespaced_with(client, &ApiResource::from_gvk(&kind));
    // NFD's own worker uses the node's bare name. The admission policy requires this one.
    let name = format!("picket-{node}");
    let mut failing = false;
    loop {
        let object = wanted
            .borrow_and_update()
            .as_ref()
            .map(|(uid, features)| Patch::Apply(object(&name, node, uid, features)));
        let outcome = match object {
            Some(object) => {
                client::call(api.patch(&name, &PatchParams::apply("picket-agent").force(), &object))
                    .await
                    .map(drop)
            }
            None => Ok(()),
        };
        if let (Err(error), false) = (&outcome, std::mem::replace(&mut failing, outcome.is_err())) {
            tracing::warn!(
                error = client::describe(error),
                "cannot write the NodeFeature; retrying"
            );
        }
        sleep(LEAST_GAP).await;
        let _ = timeout(if failing { RETRY } else { REFRESH }, wanted.changed()).await;
    }
}

/// The Node owns it. If the agent's pod did, each restart would drop the labels.
fn object(name: &str, node: &str, node_uid: &str, features: &Features) -> Value {
    let health =
        features.attributes.get(HEALTH_FEATURE).into_iter().flat_map(|health| &health.elements);
    let labels: BTreeMap<_, _> =
        health.map(|(name, value)| (format!("{LABEL_PREFIX}/{name}"), value)).collect();
    json!({
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {
            "name": name,
            "labels": {"nfd.node.kubernetes.io/node-name": node},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}],
        },
        "spec": {"features": features, "labels": labels},
    })
}
