//! Publishes Kubernetes events beside the loop, so that a slow one delays no failover.

use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use picket_api::daemon::{client, clip};
use tokio::sync::mpsc;

use crate::plan::News;

/// Beyond this, events are dropped. The log and the objects' status still have them.
const QUEUE: usize = 512;
/// The API server's limit.
const MAX_NOTE: usize = 1024;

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
        let _ = self.0.try_send(news.clone());
    }
}

pub async fn publish(client: Client, instance: Option<String>, mut queue: mpsc::Receiver<News>) {
    let reporter = Reporter { controller: "picket.dev/fencer".into(), instance };
    while let Some(News { about, warning, finding }) = queue.recv().await {
        let event = Event {
            type_: if warning { EventType::Warning } else { EventType::Normal },
            action: finding.reason.clone(),
            reason: finding.reason,
            note: Some(clip(&finding.message, MAX_NOTE).to_owned()),
            secondary: None,
        };
        // A shared recorder would fold a new message into an older event of the same reason.
        let recorder = Recorder::new(client.clone(), reporter.clone());
        if let Err(error) = client::call(recorder.publish(&event, &about)).await {
            tracing::warn!(error = client::describe(&error), "cannot publish an event");
        }
    }
}
