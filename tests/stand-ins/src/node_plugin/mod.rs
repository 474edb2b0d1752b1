//! Stands in for ceph-csi's node plugin: serves the kubelet's gRPC calls.

mod fuse_daemon;
mod loop_device;
mod messages;
mod mounts;
mod requests;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Router, serve};
use prost::Message;
use tokio::net::UnixListener;
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use self::messages::{Capabilities, Capability, NodeInfo, PluginInfo, RegistrationStatus, Rpc};
use self::mounts::Storage;
use crate::cluster::ThisPod;

struct Plugin {
    driver: String,
    storage: Storage,
    node: String,
    socket: String,
}

pub async fn run(driver: String, pod: ThisPod) -> Result<()> {
    let socket = format!("/var/lib/kubelet/plugins/{driver}/csi.sock");
    // The kubelet sends this path as HTTP/2's authority, where it is valid only before an "@".
    let registration = format!("/var/lib/kubelet/plugins_registry/{driver}@reg.sock");
    let (calls, registrar) = (listen(&socket)?, listen(&registration)?);
    let plugin =
        Arc::new(Plugin { storage: Storage::of(&driver)?, driver, node: pod.node, socket });
    let router = Router::new().fallback(dispatch).with_state(plugin);
    tokio::try_join!(
        serve(calls, router.clone()).into_future(),
        serve(registrar, router).into_future()
    )?;
    Ok(())
}

fn listen(socket: &str) -> Result<UnixListener> {
    let socket = Path::new(socket);
    socket.parent().map_or(Ok(()), fs::create_dir_all)?;
    if socket.exists() {
        fs::remove_file(socket)?;
    }
    Ok(UnixListener::bind(socket)?)
}

async fn dispatch(State(plugin): State<Arc<Plugin>>, call: Request) -> Response {
    let storage = plugin.storage;
    match call.uri().path() {
        "/pluginregistration.Registration/GetInfo" => {
            let info = PluginInfo {
                kind: "CSIPlugin".into(),
                name: plugin.driver.clone(),
                endpoint: plugin.socket.clone(),
                supported_versions: vec!["1.0.0".into()],
            };
            unary(call, async |()| Ok(info)).await
        }
        "/pluginregistration.Registration/NotifyRegistrationStatus" => {
            unary(call, async |status: RegistrationStatus| {
                ensure!(status.plugin_registered, "refused: {}", status.error);
                Ok(())
            })
            .await
        }
        "/csi.v1.Node/NodeGetInfo" => {
            let node_id = plugin.node.clone();
            unary(call, async |()| Ok(NodeInfo { node_id })).await
        }
        "/csi.v1.Node/NodeGetCapabilities" => unary(call, async |()| Ok(capabilities())).await,
        "/csi.v1.Node/NodeStageVolume" => unary(call, move |it| storage.stage(it)).await,
        "/csi.v1.Node/NodePublishVolume" => unary(call, move |it| storage.publish(it)).await,
        "/csi.v1.Node/NodeUnpublishVolume" => unary(call, mounts::unpublish).await,
        "/csi.v1.Node/NodeUnstageVolume" => unary(call, move |it| storage.unstage(it)).await,
        other => Status::unimplemented(other).into_http(),
    }
}

fn capabilities() -> Capabilities {
    let kinds = [messages::STAGE_UNSTAGE_VOLUME, messages::SINGLE_NODE_MULTI_WRITER];
    let capability = |kind| Capability { rpc: Some(Rpc { kind }) };
    Capabilities { capabilities: kinds.map(capability).into() }
}

/// Answers a call that has one request and one reply.
async fn unary<In, Out, Reply>(call: Request, handler: impl FnOnce(In) -> Reply) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Reply: Future<Output = Result<Out>>,
{
    let method = call.uri().path().to_owned();
    let mut handler = Some(handler);
    let service = tower::service_fn(|request: tonic::Request<In>| {
        let reply = handler.take().expect("a unary call has one request")(request.into_inner());
        async {
            reply.await.map(tonic::Response::new).map_err(|error| {
                eprintln!("{method}: {error:#}");
                Status::internal(format!("{error:#}"))
            })
        }
    });
    let mut grpc = Grpc::new(ProstCodec::<Out, In>::default());
    grpc.unary(service, call).await.into_response()
}
