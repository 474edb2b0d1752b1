//! Writes objects straight into the API server's store. Through the API server itself, the Leases
//! of 5,000 kubelets would take all the processor time there is.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

/// On the control plane's own loopback.
const TRANSACTIONS: &str = "http://127.0.0.1:2379/v3/kv/txn";
/// Within etcd's limits of 128 operations and 1.5 MiB.
const BATCH: usize = 64;
const DEADLINE: Duration = Duration::from_secs(30);

/// An object as JSON, under its key below `/registry`.
pub struct Stored {
    pub key: String,
    pub json: String,
}

impl Stored {
    fn encoded_key(&self) -> String {
        BASE64_STANDARD.encode(format!("/registry/{}", self.key))
    }

    fn put(&self) -> String {
        let (key, value) = (self.encoded_key(), BASE64_STANDARD.encode(&self.json));
        format!(r#"{{"requestPut":{{"key":"{key}","value":"{value}"}}}}"#)
    }
}

/// For a thread on the control plane's network.
pub struct Etcd(ureq::Agent);

impl Etcd {
    pub fn new() -> Self {
        Self(
            ureq::Agent::config_builder().proxy(None).timeout_global(Some(DEADLINE)).build().into(),
        )
    }

    pub fn put(&self, objects: impl IntoIterator<Item = Stored>) -> Result<()> {
        let mut puts = objects.into_iter().map(|object| object.put()).peekable();
        while puts.peek().is_some() {
            self.transact(&json!([]), &Vec::from_iter(puts.by_ref().take(BATCH)).join(","))?;
        }
        Ok(())
    }

    /// Stores an object that was read from the API server, unless it has changed since.
    pub fn update(&self, folder: &str, mut object: Value) -> Result<()> {
        let metadata = object["metadata"].as_object_mut().context("there is no metadata")?;
        let version = metadata.remove("resourceVersion");
        let key = format!("{folder}/{}", metadata["name"].as_str().context("there is no name")?);
        let stored = Stored { key, json: object.to_string() };
        let unchanged =
            json!([{"key": stored.encoded_key(), "target": "MOD", "modRevision": version}]);
        self.transact(&unchanged, &stored.put())
    }

    fn transact(&self, conditions: &Value, puts: &str) -> Result<()> {
        let body = format!(r#"{{"compare":{conditions},"success":[{puts}]}}"#);
        let mut response = self.0.post(TRANSACTIONS).send(body).context("cannot write to etcd")?;
        Ok(response.body_mut().read_to_vec().map(drop)?)
    }
}
