//! Tells whether the API server can be reached. It asks only after a call or the watch has failed.

use std::time::Duration;

use kube::Client;
use picket_daemon::client;
use tokio::sync::Notify;

use crate::observation::{Observation, Observations, Seen};

/// While it is unreachable, this costs it nothing.
const ASK_EVERY: Duration = Duration::from_secs(2);

pub async fn observe(client: Client, trouble: &Notify, observations: Observations) {
    loop {
        let error = match client::call(client.apiserver_version()).await {
            // Even a refusal has come from the server.
            Ok(_) | Err(kube::Error::Api(_)) => None,
            Err(error) => Some(client::describe(&error)),
        };
        let is_reachable = error.is_none();
        if observations.send(Observation::now(Seen::ApiServer(error))).await.is_err() {
            return;
        }
        tokio::time::sleep(ASK_EVERY).await;
        if is_reachable {
            trouble.notified().await;
        }
    }
}
