//! Commands to Ceph's monitors. The Secret is read for each, so a key that is rotated counts at
//! once, and none is kept.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use picket_api::ceph_backend::{MonitorRoute, SecretName};
use picket_api::ceph_csi;
use picket_ceph::{Client, Monitor, User};
use picket_daemon::client::{call, describe};

use super::Executor;
use crate::answer::{self, Answer};
use crate::monitors::{Blocklist, COMMAND_DEADLINE, Change, Command, MonitorError, user_in};
use crate::plan::Action;

impl Executor {
    pub(super) async fn read_blocklist(
        &self,
        action: &Action,
        route: &MonitorRoute,
        epoch: u64,
    ) -> Answer {
        let asked = self.clock.moment();
        let result = async { read(&self.ceph_client(route).await?, route, epoch).await };
        answer::blocklist(action, route, asked, result.await)
    }

    pub(super) async fn command(
        &self,
        action: &Action,
        command: &Command,
        change: Change,
    ) -> Answer {
        let (asked, Command { route, keys, .. }) = (self.clock.moment(), command);
        let result = async {
            let client = self.ceph_client(route).await?;
            let writes = keys.iter().map(async |&key| match change {
                Change::Add(lasting) => client.block(key, lasting).await,
                Change::Remove => client.unblock(key).await,
            });
            let epochs = try_join_all(writes).await;
            let epochs = epochs.map_err(|it| MonitorError::of(it, &route.secret, Some(change)))?;
            read(&client, route, epochs.into_iter().max().unwrap_or(0)).await
        };
        answer::blocklist(action, route, asked, result.await)
    }

    pub(super) async fn ceph_client(&self, route: &MonitorRoute) -> Result<Client, MonitorError> {
        let monitors = route.monitors.iter().map(|entry| {
            entry.parse().map(|ceph_csi::Monitor { host, port }| Monitor { host, port })
        });
        let monitors = monitors.collect::<Result<_, _>>().map_err(MonitorError::CommandFailed)?;
        let fsid = route.fsid.as_deref().map(str::parse).transpose();
        let fsid = fsid.map_err(|it| MonitorError::CommandFailed(format!("bad fsid: {it}")))?;
        let user = self.ceph_user(&route.secret).await?;
        Ok(Client { monitors, user, fsid, deadline: COMMAND_DEADLINE })
    }

    async fn ceph_user(&self, name: &SecretName) -> Result<User, MonitorError> {
        let secrets = Api::<Secret>::namespaced(self.client.clone(), &name.namespace);
        match call(secrets.get(&name.name)).await {
            Ok(secret) => user_in(name, &secret.data.unwrap_or_default()),
            Err(kube::Error::Api(status)) if status.code == 404 => {
                Err(MonitorError::SecretNotFound(name.clone()))
            }
            Err(kube::Error::Api(status)) if status.code == 403 => {
                Err(MonitorError::SecretForbidden(name.clone()))
            }
            Err(error) => Err(MonitorError::SecretUnreadable(name.clone(), describe(&error))),
        }
    }
}

async fn read(
    client: &Client,
    route: &MonitorRoute,
    epoch: u64,
) -> Result<Blocklist, MonitorError> {
    client.blocklist(epoch).await.map_err(|error| MonitorError::of(error, &route.secret, None))
}
