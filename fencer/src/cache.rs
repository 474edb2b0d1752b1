//! The watches that keep the snapshot up to date.

use std::fmt::Debug;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Client, Resource};
use picket_daemon::{client, until_one_ends};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::network_fence::NetworkFence;
use crate::snapshot::{
    AGENT_LABELS, AnyFailover, CSI_CONFIG_MAPS, Cached, NODE_FEATURE_CRD, Reduced, Snapshot, Store,
};
use crate::time::Clock;

pub const LEASE_NAMESPACE: &str = "kube-node-lease";
/// How often to look whether a kind has been installed.
const UNSERVED_PAUSE: Duration = Duration::from_secs(1);

/// Objects take many times their size until they are distilled, and all kinds are listed at once.
/// But etcd counts all that is left for each page, which makes small ones slow.
const PAGE: u32 = 250;

/// Applied between planning passes, so that a pass sees one fixed snapshot.
pub type Change = Box<dyn FnOnce(&mut Snapshot) + Send>;
pub type StoreIn<T> = fn(&mut Snapshot) -> &mut Store<T>;

pub struct Update {
    pub change: Change,
    /// A large cluster has hundreds of these a second, and no failover starts with one.
    pub is_routine: bool,
}

struct Watches {
    client: Client,
    clock: Clock,
    changes: mpsc::Sender<Update>,
}

pub async fn watch_all(client: Client, clock: Clock, changes: mpsc::Sender<Update>) {
    let watches = Watches { client, clock, changes };
    let client = || watches.client.clone();
    let named = |name| Config::default().fields(&format!("metadata.name={name}"));
    let [config, old_config] = CSI_CONFIG_MAPS.map(|(name, _)| named(name));
    let (all, agents) = (Config::default(), Config::default().labels(AGENT_LABELS));
    until_one_ends([
        watches.follow(Api::namespaced(client(), LEASE_NAMESPACE), all, |s| &mut s.leases).boxed(),
        watches.follow(Api::default_namespaced(client()), agents, |s| &mut s.agents).boxed(),
        watches.follow(Api::all(client()), config, |s| &mut s.csi_configs[0]).boxed(),
        watches.follow(Api::all(client()), old_config, |s| &mut s.csi_configs[1]).boxed(),
        watches
            .follow(Api::all(client()), named(NODE_FEATURE_CRD), |s| &mut s.node_feature_crd)
            .boxed(),
        watches.every(|s| &mut s.nodes),
        watches.every(|s| &mut s.volumes),
        watches.every(|s| &mut s.storage_classes),
        watches.every(|s| &mut s.backends),
        watches.every(|s| &mut s.policies),
        watches.every(|s| &mut s.healths),
        watches
            .follow_as::<_, AnyFailover>(Api::all(client()), Config::default(), |s| {
                &mut s.failovers
            })
            .boxed(),
        watches.every(|s| &mut s.remediations),
        watches.every(|s| &mut s.fences),
        watches.every(|s| &mut s.fence_classes),
    ])
    .await;
}

impl Watches {
    fn every<T: Cached>(&self, store: StoreIn<T>) -> BoxFuture<'_, ()> {
        self.follow(Api::all(self.client.clone()), Config::default(), store).boxed()
    }

    async fn follow<T: Cached>(
        &self,
        api: Api<DeserializeGuard<T::Object>>,
        config: Config,
        store: StoreIn<T>,
    ) {
        self.follow_as(api, config, store).await;
    }

    /// Decodes each object as a `K` first.
    async fn follow_as<T: Cached, K>(
        &self,
        api: Api<DeserializeGuard<K>>,
        config: Config,
        store: StoreIn<T>,
    ) where
        K: Resource<DynamicType = ()>
            + Into<T::Object>
            + Clone
            + Debug
            + DeserializeOwned
            + Send
            + 'static,
    {
        let kind = T::Object::plural(&());
        let config = config.page_size(PAGE);
        let start = || client::watch(api.clone(), config.clone()).boxed();
        let mut events = start();
        let mut listed = Store::default();
        let mut failing = false;
        while let Some(event) = events.next().await {
            let seen = self.clock.moment();
            let was_failing = failing;
            failing = event.is_err() || (failing && matches!(event, Ok(Event::Init)));
            let mut is_routine = false;
            let change: Change = match event {
                Ok(Event::Init) => {
                    listed = Store::default();
                    continue;
                }
                Ok(Event::InitApply(object)) => {
                    decoded(object)
                        .into_iter()
                        .for_each(|object| listed.put_packed(object.into(), seen));
                    continue;
                }
                Ok(Event::InitDone) => {
                    let listed = std::mem::take(&mut listed);
                    Box::new(move |snapshot| store(snapshot).replace(listed))
                }
                Ok(Event::Apply(object)) => match decoded(object).map(K::into) {
                    Ok(object) => {
                        is_routine = T::is_routine(&object);
                        let reduced = Reduced::from_api(object, seen);
                        Box::new(move |snapshot| store(snapshot).put_reduced(reduced))
                    }
                    Err(metadata) => Box::new(move |snapshot| store(snapshot).remove(&metadata)),
                },
                Ok(Event::Delete(object)) => {
                    Box::new(move |snapshot| store(snapshot).remove(object.meta()))
                }
                Err(error) => {
                    // A backend that needs csi-addons says so itself.
                    let is_optional = T::Object::group(&()) == NetworkFence::group(&());
                    if !(was_failing || (is_optional && is_unserved(&error))) {
                        let error = client::describe_watch(&error);
                        tracing::warn!(%kind, error, "cannot watch; retrying");
                    }
                    if !is_unserved(&error) {
                        continue;
                    }
                    // Left alone, the watch would resume without a list when the kind is back.
                    let again = start();
                    events = sleep(UNSERVED_PAUSE).map(|()| again).flatten_stream().boxed();
                    Box::new(move |snapshot| store(snapshot).mark_unserved())
                }
            };
            if self.changes.send(Update { change, is_routine }).await.is_err() {
                return;
            }
        }
    }
}

fn decoded<K: Resource<DynamicType = ()>>(
    object: DeserializeGuard<K>,
) -> Result<K, Box<kube::api::ObjectMeta>> {
    object.0.map_err(|invalid| {
        let (kind, name) = (K::kind(&()), invalid.metadata.name.as_deref());
        tracing::warn!(%kind, name, error = invalid.error, "ignoring an object that cannot be read");
        Box::new(invalid.metadata)
    })
}

/// The kind was never installed, or has been removed since.
fn is_unserved(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => status.code == 404,
        _ => false,
    }
}
