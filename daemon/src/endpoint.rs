//! `/metrics`, `/healthz` and `/readyz`, all served from memory.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

/// Enough for the witnesses, the kubelet and a few scrapers at once.
const MAX_CONNECTIONS: usize = 256;
/// Prometheus's default scrape timeout. Each connection serves one request.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);
/// Accepting fails when descriptors run out; this keeps that from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// `Ok`, or why the daemon is not ready.
pub type Readiness = Result<(), String>;

/// Adds `metric` to `registry`, and hands it back.
pub fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

/// Listens on every address, of both families where the kernel has IPv6.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).await {
        Ok(listener) => Ok(listener),
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            .await
            .with_context(|| format!("cannot listen on port {port}")),
    }
}

pub async fn serve(
    listener: TcpListener,
    registry: Registry,
    readiness: watch::Receiver<Readiness>,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Accepting goes on when all slots are taken: a full accept queue looks like a dead node.
        let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
        let (registry, readiness) = (registry.clone(), readiness.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| {
                let response = respond(request.uri().path(), &registry, &readiness.borrow());
                async { Ok::<_, Infallible>(response) }
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            // Witnesses connect and hang up all the time, so a broken connection is no news.
            let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
            drop(slot);
        });
    }
}

fn respond(path: &str, registry: &Registry, readiness: &Readiness) -> Response<Full<Bytes>> {
    let (status, body) = match (path, readiness) {
        ("/healthz", _) | ("/readyz", Ok(())) => (StatusCode::OK, "ok\n".to_owned()),
        ("/readyz", Err(why)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        ("/metrics", _) => match TextEncoder::new().encode_to_string(&registry.gather()) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    async fn exchange(address: std::net::SocketAddr, request: &[u8]) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(request).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn it_says_why_it_is_not_ready_and_survives_rubbish_and_idlers() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (ready, readiness) = watch::channel(Err("still listing".to_owned()));
        tokio::spawn(serve(listener, Registry::new(), readiness));
        let _idler = TcpStream::connect(address).await.unwrap();
        assert!(exchange(address, b"\xff\x00\r\n\r\n").await.contains("400"));

        let readyz = b"GET /readyz HTTP/1.1\r\n\r\n";
        let response = exchange(address, readyz).await;
        assert!(response.contains("503") && response.ends_with("still listing\n"), "{response}");
        assert!(exchange(address, b"GET /healthz HTTP/1.1\r\n\r\n").await.contains("200 OK"));
        ready.send(Ok(())).unwrap();
        assert!(exchange(address, readyz).await.contains("200 OK"));
    }
}
