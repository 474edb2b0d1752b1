//! Calls to the API server, each with a deadline and an error that says what to do.

use std::fmt::{self, Debug};
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, Resource};
use picket_daemon::client::describe;
use serde::de::DeserializeOwned;

use crate::kubeconfig::Connection;
use crate::terminal;

/// A page of pods of this size is a few megabytes.
const PAGE: u32 = 500;
/// An API server that is busy, or has only just started, asks for a second's patience.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RETRIES: usize = 5;

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Object for K {}

pub struct Server {
    pub client: Client,
    /// Picket's, if the user has named it.
    pub namespace: Option<String>,
    url: String,
    deadline: Duration,
}

#[derive(Clone, Debug)]
pub struct Failure {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl Server {
    pub fn connect(connection: &Connection) -> Result<Self> {
        let config = connection.config()?;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot use the kubeconfig's credentials: {error}"))?;
        let (namespace, deadline) = (connection.namespace.clone(), connection.deadline());
        Ok(Self { client, namespace, url, deadline })
    }

    pub fn all<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let (url, deadline) = (&self.url, self.deadline);
        let (code, message) = match tokio::time::timeout(deadline, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                (Some(401), format!("{url} does not accept your credentials; log in again"))
            }
            Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message.trim().into()),
            Ok(Err(error)) => (None, format!("cannot reach {url}: {}", describe(&error))),
            Err(_) => {
                (None, format!("{url} did not answer within {deadline:?} (--request-timeout)"))
            }
        };
        Err(Failure { code, message })
    }

    pub async fn list<K: Object>(&self, params: ListParams) -> Result<Vec<K>, Failure> {
        self.pages(self.all(), params, Some).await
    }

    /// Lists in one namespace, or in all, and holds only what `keep` makes of each object.
    pub async fn list_in<K: Object<Scope = NamespaceResourceScope>, T>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let api = namespace.map_or(self.all(), |it| Api::namespaced(self.client.clone(), it));
        self.pages(api, params, keep).await
    }

    async fn pages<K: Object, T>(
        &self,
        api: Api<DeserializeGuard<K>>,
        params: ListParams,
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
        loop {
            let mut page = self.call(api.list(&params)).await;
            for _ in 0..RETRIES {
                if page.as_ref().is_err_and(|failure| failure.code == Some(429)) {
                    tokio::time::sleep(RETRY_AFTER).await;
                    page = self.call(api.list(&params)).await;
                }
            }
            let page = page?;
            for object in page.items {
                match object.0 {
                    Ok(object) => kept.extend(keep(object)),
                    Err(invalid) => terminal::remark(&format!(
                        "warning: ignoring {} {}, which this version cannot read: {}",
                        K::kind(&()),
                        invalid.metadata.name.unwrap_or_default(),
                        invalid.error
                    )),
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}

pub fn labelled(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}
