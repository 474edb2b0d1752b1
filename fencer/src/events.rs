//! Publishes Kubernetes events beside the loop, so that a slow one delays no failover.

use futures::{StreamExt, stream};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use picket_daemon::{client, clip};
use tokio::sync::mpsc;

use crate::plan::News;
use crate::plan::reason::stem;
use crate::turns::Turns;

/// Beyond this, events are dropped. The log and the objects' status still have them.
const QUEUE: usize = 1536;
/// Of that, for objects that are in no namespace.
const RESERVED: usize = 512;
/// Keeps up with a storm of failovers, and leaves most of the API server's share to their writes.
const AT_ONCE: usize = 4;
/// With those that hang. They share a connection with upkeep.
const RUNNING: usize = 48;
/// The API server's limit.
const MAX_NOTE: usize = 1024;
const CONTROLLER: &str = "picket.dev/fencer";

pub struct Announcer(mpsc::Sender<News>);

pub fn queue() -> (Announcer, mpsc::Receiver<News>) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (Announcer(sender), receiver)
}

impl Announcer {
    pub fn announce(&self, news: &News) {
        let (kind, name) = (news.about.kind.as_deref(), news.about.name.as_deref());
        let (reason, message) = (&news.finding.reason, &news.finding.message);
        if news.warning {
            tracing::warn!(kind, name, reason, "{message}");
        } else {
            tracing::info!(kind, name, reason, "{message}");
        }
        // A full node's pods have hundreds, which must not crowd out those about a failover itself.
        if news.about.namespace.is_none() || self.0.capacity() > RESERVED {
            let _ = self.0.try_send(news.clone());
        }
    }
}

pub async fn publish(client: Client, instance: Option<String>, mut queue: mpsc::Receiver<News>) {
    let instance = instance.as_deref().unwrap_or(CONTROLLER);
    let turns = Turns::new(AT_ONCE);
    let publish = async |news: News| {
        let api =
            Api::namespaced(client.clone(), news.about.namespace.as_deref().unwrap_or("default"));
        let event = event(news, instance, Timestamp::now());
        let created =
            turns.take(async { client::write(api.create(&Default::default(), &event)).await });
        if let Err(error) = created.await {
            tracing::warn!(error = client::describe(&error), "cannot publish an event");
        }
    };
    stream::poll_fn(|context| queue.poll_recv(context)).for_each_concurrent(RUNNING, publish).await;
}

/// kube's recorder would fold a new message into an older event, and overflow on a long name.
fn event(News { about, warning, finding }: News, instance: &str, now: Timestamp) -> Event {
    let subject = stem(about.name.as_deref().unwrap_or("picket"));
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{subject}.{:x}", now.as_nanosecond())),
            ..Default::default()
        },
        type_: Some(if warning { "Warning" } else { "Normal" }.into()),
        action: Some(finding.reason.clone()),
        reason: Some(finding.reason),
        note: Some(clip(&finding.message, MAX_NOTE).to_owned()),
        regarding: Some(about),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some(CONTROLLER.into()),
        reporting_instance: Some(instance.into()),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use picket_api::Failover;

    use super::*;
    use crate::plan::reason::finding;

    #[test]
    fn an_event_about_the_longest_name_has_a_valid_one() {
        let failover = Failover::new(&"n".repeat(253), Default::default());
        let event = event(News::about(&failover, true, finding("Lost", "")), "f", Timestamp::MAX);
        assert!(event.metadata.name.unwrap().len() <= 253);
        assert_eq!(event.regarding.unwrap().name, failover.metadata.name);
    }
}
