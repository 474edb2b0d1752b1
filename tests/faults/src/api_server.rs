//! A stand-in for the API server that holds one `NodeHealth`, and knows no other kind.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub const PORT: u16 = 6443;

#[derive(Clone)]
pub struct StandInApiServer(Arc<Mutex<Value>>);

impl StandInApiServer {
    /// `backends` are the agent's orders.
    pub fn start(listener: TcpListener, backends: Value) -> Self {
        let server = Self(Arc::new(Mutex::new(json!({
            "apiVersion": "picket.dev/v1",
            "kind": "NodeHealth",
            "metadata": {"name": "n1", "uid": "1", "generation": 1, "resourceVersion": "1"},
            "spec": {"nodeUID": "2", "backends": backends},
        }))));
        let accepting = server.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = accepting.clone();
                thread::spawn(move || server.answer(&client));
            }
        });
        server
    }

    /// The object, with the status that the agent last wrote.
    pub fn node_health(&self) -> Value {
        self.0.lock().expect("no holder panics").clone()
    }

    fn answer(&self, mut client: &TcpStream) -> Result<()> {
        let (request, body) = read_request(client)?;
        let (code, answer) = if !request.contains("/nodehealths") {
            (404, json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}))
        } else if request.starts_with("PATCH") {
            let status = serde_json::from_slice::<Value>(&body)?["status"].take();
            self.0.lock().expect("no holder panics")["status"] = status;
            (200, self.node_health())
        } else if request.contains("watch=true") {
            // The orders never change.
            client.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            return Ok(io::copy(&mut client, &mut io::sink()).map(drop)?);
        } else {
            (200, json!({"metadata": {"resourceVersion": "1"}, "items": [self.node_health()]}))
        };
        let response = format!("HTTP/1.1 {code} \r\nConnection: close\r\n\r\n{answer}");
        Ok(client.write_all(response.as_bytes())?)
    }
}

/// The request line and the body.
fn read_request(client: &TcpStream) -> Result<(String, Vec<u8>)> {
    let mut reader = BufReader::new(client);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
    reader.read_exact(&mut body)?;
    Ok((head.into_iter().next().context("no request")?, body))
}
