//! Acts once on each generation of each `NetworkFence`, and on all of them again after a restart.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::Controller;
use kube::runtime::controller::Action;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::resources::{CsiAddonsNode, FenceState, NetworkFence};
use super::{Answer, NetworkFenceSpec, SIDECAR_PORT, sidecar_endpoint, sidecar_lease};
use crate::cluster::{ThisPod, call, connect, watch_config};
use crate::lease::{Candidate, Timing};

const LEASE: &str = "e8cd140a.openshift.io";
const FINALIZER: &str = "csiaddons.openshift.io/network-fence";
/// The original's timeout, which a request to a dead node uses up.
const REQUEST_DEADLINE: Duration = Duration::from_secs(180);

struct State {
    client: Client,
    /// By the object's UID.
    attempts: Mutex<HashMap<Option<String>, Attempt>>,
}

#[derive(Clone, Copy)]
struct Attempt {
    generation: Option<i64>,
    failures: u32,
    retry_at: Option<Instant>,
}

pub async fn run(pod: &ThisPod) -> Result<()> {
    let client = connect().await?;
    let candidate = Candidate::new(&client, pod, LEASE, Timing::CONTROLLER).with_process_id();
    let fences = Api::all(client.clone());
    let attempts = Mutex::default();
    let state = Arc::new(State { client, attempts });
    let work = async {
        Controller::new(fences, watch_config())
            .run(reconcile, |_, _, _| Action::await_change(), state)
            .for_each(async |outcome| {
                if let Err(error) = outcome {
                    eprintln!("watching NetworkFences: {error}");
                }
            })
            .await;
        Ok(())
    };
    candidate.lead(work).await
}

/// The default of controller-runtime.
fn backoff(failures: u32) -> Duration {
    let doubled = Duration::from_millis(5).saturating_mul(2u32.saturating_pow(failures));
    doubled.min(Duration::from_secs(1000))
}

async fn reconcile(fence: Arc<NetworkFence>, state: Arc<State>) -> io::Result<Action> {
    let last = state.attempts.lock().await.get(&fence.uid()).copied();
    let generation = fence.metadata.generation;
    if let Some(last) = last.filter(|last| last.generation == generation) {
        match last.retry_at {
            None => return Ok(Action::await_change()),
            Some(due) if due > Instant::now() => return Ok(Action::requeue(due - Instant::now())),
            Some(_) => {}
        }
    }

    let mut attempt = Attempt { generation, failures: 0, retry_at: None };
    let mut action = Action::await_change();
    if let Err(error) = process(&state.client, &fence.name_any()).await {
        eprintln!("{}: {error:#}", fence.name_any());
        let failures = last.map_or(0, |last| last.failures);
        attempt.failures = failures + 1;
        attempt.retry_at = Some(Instant::now() + backoff(failures));
        action = Action::requeue(backoff(failures));
    }
    state.attempts.lock().await.insert(fence.uid(), attempt);
    Ok(action)
}

async fn process(client: &Client, name: &str) -> Result<()> {
    let api = Api::<NetworkFence>::all(client.clone());
    let Some(fence) = call(api.get_opt(name)).await? else {
        return Ok(());
    };
    if fence.metadata.deletion_timestamp.is_some() {
        // Ceph's blocklist stays as it is.
        return set_finalizer(&api, fence, false).await.map(drop);
    }
    // With no sidecar to ask, the status is left as it was.
    let sidecar = leading_sidecar(client, &fence.spec.driver).await?;
    let fence = set_finalizer(&api, fence, true).await?;

    let outcome = timeout(REQUEST_DEADLINE, ask(sidecar, &fence.spec))
        .await
        .unwrap_or_else(|_| Err(rpc_error("DeadlineExceeded", "context deadline exceeded")));
    let (result, message) = match (&outcome, fence.spec.fence_state) {
        (Ok(()), FenceState::Fenced) => ("Succeeded", "fencing operation successful".into()),
        (Ok(()), FenceState::Unfenced) => ("Succeeded", "unfencing operation successful".into()),
        (Err(error), _) => ("Failed", format!("{error:#}")),
    };
    let patch = Patch::Merge(json!({
        "metadata": { "resourceVersion": fence.resource_version() },
        "status": { "result": result, "message": message },
    }));
    call(api.patch_status(name, &PatchParams::default(), &patch)).await?;
    eprintln!("{name}: {result}");
    outcome
}

async fn set_finalizer(
    api: &Api<NetworkFence>,
    mut fence: NetworkFence,
    wanted: bool,
) -> Result<NetworkFence> {
    if fence.finalizers().iter().any(|it| it == FINALIZER) == wanted {
        return Ok(fence);
    }
    let finalizers = fence.finalizers_mut();
    finalizers.retain(|it| it != FINALIZER);
    finalizers.extend(wanted.then(|| FINALIZER.to_owned()));
    let patch = Patch::Merge(json!({ "metadata": {
        "resourceVersion": fence.resource_version(),
        "finalizers": fence.finalizers(),
    }}));
    call(api.patch(&fence.name_any(), &PatchParams::default(), &patch)).await
}

/// The address of the pod that the driver's Lease names, expired or not.
async fn leading_sidecar(client: &Client, driver: &str) -> Result<IpAddr> {
    let sidecars = Api::<CsiAddonsNode>::all(client.clone());
    let mut sidecars = call(sidecars.list(&ListParams::default())).await?.items;
    sidecars.retain(|sidecar| sidecar.spec.driver.name == driver);
    let namespace = (sidecars.first().and_then(ResourceExt::namespace))
        .with_context(|| format!("driver {driver:?} has no sidecar"))?;

    let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
    let lease = call(leases.get(&sidecar_lease(driver))).await?;
    let holder = lease.spec.and_then(|spec| spec.holder_identity);
    let holder = holder.unwrap_or_default();
    let endpoint = sidecar_endpoint(&holder, &namespace);
    (sidecars.iter().find(|it| it.spec.driver.endpoint == endpoint))
        .with_context(|| format!("no connection to {holder:?}, the leader for {driver:?}"))?;

    let pod = call(Api::<Pod>::namespaced(client.clone(), &namespace).get(&holder)).await?;
    let address = pod.status.and_then(|status| status.pod_ip);
    Ok(address.context("the leader has no address")?.parse()?)
}

async fn ask(sidecar: IpAddr, request: &NetworkFenceSpec) -> Result<()> {
    let unavailable = |error: io::Error| rpc_error("Unavailable", &error.to_string());
    let mut stream = loop {
        match TcpStream::connect((sidecar, SIDECAR_PORT)).await {
            Ok(stream) => break stream,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return Err(unavailable(error));
            }
            // The original keeps a connection open, and so never hears that the host is gone.
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    };
    let line = serde_json::to_string(request)? + "\n";
    let mut answer = Vec::new();
    (stream.write_all(line.as_bytes()).await).map_err(unavailable)?;
    stream.read_to_end(&mut answer).await.map_err(unavailable)?;
    serde_json::from_slice::<Answer>(&answer)?.map_err(|message| rpc_error("Internal", &message))
}

fn rpc_error(code: &str, description: &str) -> anyhow::Error {
    anyhow!("rpc error: code = {code} desc = {description}")
}
