//! A Kubernetes client that notices a dead API server. kube's own would wait for minutes.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use futures::future::select_ok;
use futures::{FutureExt, Stream, TryFutureExt};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, ExponentialBackoff};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

/// A healthy API server answers in milliseconds. The caller retries what takes longer than this.
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// A write waits for admission. One webhook may take 30 s, and the API server gives up after 34 s.
const WRITE_DEADLINE: Duration = Duration::from_secs(35);
/// For the first byte of a list or a watch, which a busy API server queues.
const RESPONSE_DEADLINE: Duration = Duration::from_secs(30);
/// A connection from which nothing has come for this long, in spite of a ping, is given up.
const DEAD_AFTER: Duration = Duration::from_secs(4);
/// A Service or a balancer goes on sending some connections to a dead server. So one that is not
/// accepted within this time has another started beside it, up to so many in all.
const CONNECT_AGAIN_AFTER: Duration = Duration::from_millis(150);
const CONNECTIONS_TRIED: u32 = 4;

/// Connects with the kubeconfig if there is one, or else with the pod's service account.
pub async fn connect() -> anyhow::Result<Client> {
    connect_with(RESPONSE_DEADLINE).await
}

/// The same for [`write`]. Each client has its own connection, which takes 100 requests at once.
pub async fn connect_for_writes() -> anyhow::Result<Client> {
    connect_with(WRITE_DEADLINE + CALL_DEADLINE).await
}

async fn connect_with(response_deadline: Duration) -> anyhow::Result<Client> {
    let config = Config::infer().await.context("no kubeconfig and no service account")?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(DEAD_AFTER / 2));
    tcp.set_keepalive(Some(DEAD_AFTER / 2));
    tcp.set_keepalive_interval(Some(DEAD_AFTER / 4));
    tcp.set_tcp_user_timeout(Some(DEAD_AFTER));
    let tcp = service_fn(move |server| {
        let tries = (0..CONNECTIONS_TRIED).map(|number| {
            let connect = tcp.clone().oneshot(Clone::clone(&server));
            tokio::time::sleep(CONNECT_AGAIN_AFTER * number).then(|()| connect).boxed()
        });
        select_ok(tries).map_ok(|(stream, _others)| stream)
    });
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().context("the kubeconfig's tls-server-name is invalid")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    // No ping is sent until the TLS handshake is over.
    let connector = ServiceBuilder::new()
        .map_future(Box::pin)
        .timeout(DEAD_AFTER)
        .service(tls.enable_http1().enable_http2().wrap_connector(tcp));
    // A frozen server's kernel still acknowledges TCP, but only the server itself answers a ping.
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(DEAD_AFTER / 2)
        .http2_keep_alive_timeout(DEAD_AFTER / 2)
        .http2_keep_alive_while_idle(true)
        .build(connector);
    let service = ServiceBuilder::new()
        .timeout(response_deadline)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Gives one call its deadline. A write that misses it may still land later.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(CALL_DEADLINE, request).await
}

/// The same for a write that has to outlast a webhook's timeout. A dead API server still ends it
/// as soon as any other call, because the connection is given up.
pub async fn write<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(WRITE_DEADLINE, request).await
}

/// Gives one deadline to all the calls that `requests` makes.
pub async fn within<T>(
    deadline: Duration,
    requests: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    tokio::time::timeout(deadline, requests).await.unwrap_or_else(|_| {
        Err(kube::Error::Service(format!("no answer within {deadline:?}").into()))
    })
}

/// The API server's own words where there are any, or else the innermost cause.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.trim().to_owned();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The same for the error of a watch.
pub fn describe_watch(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => describe(error),
        WatchError(status) => status.message.trim().to_owned(),
        other => other.to_string(),
    }
}

/// An endless watch that retries with a backoff, and that one undecodable object cannot stop.
pub fn watch<K>(
    api: Api<DeserializeGuard<K>>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<DeserializeGuard<K>>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // The cap is short because a roll call waits for nobody.
    let backoff = backon::ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(1))
        .with_jitter()
        .without_max_times();
    watcher::watcher(api, config).backoff(ExponentialBackoff::from(backoff))
}
