//! A stand-in for the API server. It serves `cluster.yaml`, and of all writes stores only an override.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub struct StandInApiServer {
    pub cluster: Arc<Mutex<Value>>,
    /// The first line and the body of each.
    pub requests: Receiver<(String, Value)>,
    kubeconfig: NamedTempFile,
}

impl StandInApiServer {
    pub fn start() -> Self {
        let cluster: Value = serde_saphyr::from_str(include_str!("cluster.yaml")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        fs::write(&kubeconfig, config.to_string()).unwrap();
        let (cluster, (log, requests)) = (Arc::new(Mutex::new(cluster)), mpsc::channel());
        let served = cluster.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| serve(it, &served, &log))
        });
        Self { cluster, requests, kubeconfig }
    }

    pub fn plugin(&self, words: &str) -> Command {
        let mut plugin = Command::new(crate::PLUGIN);
        plugin.env_clear().env("KUBECONFIG", self.kubeconfig.path());
        plugin.args(words.split(' ')).stdout(Stdio::piped());
        plugin
    }
}

fn serve(mut client: TcpStream, cluster: &Mutex<Value>, log: &Sender<(String, Value)>) {
    let mut reader = BufReader::new(&client);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some(request) = head.first() else { return };
    let mut cluster = cluster.lock().unwrap();
    if request.starts_with("PATCH") {
        cluster["failovers"][0]["spec"]["override"] = body["spec"]["override"].clone();
    }
    let _ = log.send((request.clone(), body));
    let (status, body) = match respond(request, &cluster) {
        Some(body) => ("200 OK", body),
        None => ("404 Not Found", json!({"status": "Failure", "reason": "NotFound", "code": 404})),
    };
    write!(client, "HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}").unwrap();
}

fn respond(request: &str, cluster: &Value) -> Option<Value> {
    let [method, url, _] = Vec::from_iter(request.split(' '))[..] else { return None };
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let mut steps = path.rsplit('/');
    let (last, before) = (steps.next()?, steps.next()?);
    let Some(list) = cluster[last].as_array() else {
        return cluster[before]
            .as_array()?
            .iter()
            .find(|it| it["metadata"]["name"] == last)
            .cloned();
    };
    if method == "POST" {
        return list.first().cloned();
    }
    // Of the selectors, it knows only those for Picket's own pods.
    let is_selected = |object: &&Value| {
        let component = object["metadata"]["labels"]["app.kubernetes.io/component"].as_str();
        !query.contains("labelSelector") || component.is_some_and(|it| query.contains(it))
    };
    Some(json!({"metadata": {}, "items": Vec::from_iter(list.iter().filter(is_selected))}))
}
