//! Edits Ceph's blocklist for whoever asks, whether or not it holds the Lease.

use std::future::pending;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::resources::{CsiAddonsNode, CsiAddonsNodeSpec, Driver, FenceState};
use super::{Answer, NetworkFenceSpec, SIDECAR_PORT, sidecar_endpoint, sidecar_lease};
use crate::ceph::{self, Login};
use crate::cluster::{ThisPod, call, connect};
use crate::lease::{Candidate, Timing};

/// Five years, as ceph-csi asks for.
const FENCE_SECONDS: &str = "157784760";
/// The controller sends its request as soon as it has connected.
const REQUEST_DEADLINE: Duration = Duration::from_secs(180);

pub async fn run(driver: &str, pod: &ThisPod) -> Result<()> {
    let client = connect().await?;
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, SIDECAR_PORT)).await?;
    announce(&client, driver, pod).await?;
    let candidate = Candidate::new(&client, pod, &sidecar_lease(driver), Timing::ROOK);
    tokio::select! {
        result = candidate.lead(pending()) => result,
        result = serve(listener, client) => result,
    }
}

async fn announce(client: &Client, driver: &str, pod: &ThisPod) -> Result<()> {
    let driver = Driver {
        name: driver.to_owned(),
        endpoint: sidecar_endpoint(&pod.name, &pod.namespace),
        node_id: pod.node.clone(),
    };
    // A Deployment's pod is named after it, with a hash and a suffix.
    let deployment = pod.name.rsplitn(3, '-').last().unwrap_or_default();
    let name = format!("{}-{}-deployment-{deployment}", pod.node, pod.namespace);
    let mut node = CsiAddonsNode::new(&name, CsiAddonsNodeSpec { driver });
    node.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        ..OwnerReference::default()
    }]);
    let api = Api::<CsiAddonsNode>::namespaced(client.clone(), &pod.namespace);
    let apply = PatchParams::apply("csi-addons-sidecar");
    call(api.patch(&name, &apply, &Patch::Apply(node))).await?;
    // Nothing ever takes this back, so it goes stale as the original's does.
    let connected = Patch::Merge(json!({ "status": { "state": "Connected" } }));
    call(api.patch_status(&name, &PatchParams::default(), &connected)).await?;
    Ok(())
}

async fn serve(listener: TcpListener, client: Client) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        let client = client.clone();
        // The work goes on when the controller has given up, so a fence can land late.
        tokio::spawn(async move {
            if let Err(error) = answer(stream, client).await {
                eprintln!("cannot answer: {error:#}");
            }
        });
    }
}

async fn answer(mut stream: TcpStream, client: Client) -> Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new(&mut stream);
    timeout(REQUEST_DEADLINE, reader.read_line(&mut line)).await??;
    let request: NetworkFenceSpec = serde_json::from_str(&line)?;
    let outcome = edit_blocklist(&request, client).await;
    let answer: Answer = outcome.map_err(|error| format!("{error:#}"));
    eprintln!("{:?} {:?}: {answer:?}", request.fence_state, request.cidrs);
    Ok(stream.write_all(&serde_json::to_vec(&answer)?).await?)
}

async fn edit_blocklist(request: &NetworkFenceSpec, client: Client) -> Result<()> {
    let login = log_in(request, client).await?;
    for cidr in &request.cidrs {
        let mut command = login.command("ceph");
        command.args(["osd", "blocklist", "range"]);
        match request.fence_state {
            FenceState::Fenced => command.args(["add", cidr, FENCE_SECONDS]),
            FenceState::Unfenced => command.args(["rm", cidr]),
        };
        ceph::run(&mut command)
            .await
            .with_context(|| format!("failed to edit the blocklist for {cidr:?}"))?;
    }
    Ok(())
}

async fn log_in(request: &NetworkFenceSpec, client: Client) -> Result<Login> {
    let cluster_id = (request.parameters.get("clusterID")).context("missing or empty clusterID")?;
    let (namespace, name) = (request.secret.namespace.as_ref())
        .zip(request.secret.name.as_ref())
        .context("the secret needs a name and a namespace")?;
    let secret = call(Api::<Secret>::namespaced(client, namespace).get(name)).await?;
    let data = secret.data.unwrap_or_default();
    let field = |key: &str| -> Result<&str> {
        let value = data.get(key);
        let value = value.with_context(|| format!("missing field {key:?} in secrets"))?;
        Ok(str::from_utf8(&value.0)?)
    };
    Login::new(cluster_id, field("userID")?, field("userKey")?)
}
