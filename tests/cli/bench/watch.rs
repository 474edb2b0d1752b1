//! A watch on the API server that notes when each event arrives.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use picket_lab::{Lab, wait_for};
use serde_json::Value;

pub const FENCES: &str = "/apis/csiaddons.openshift.io/v1alpha1/networkfences";
/// A full queue would make the times late, and this is more than any trial causes.
const QUEUE: usize = 20_000;

/// A process that ends when this is dropped.
pub struct Helper(pub Child);

impl Helper {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.spawn().with_context(|| format!("cannot run {command:?}"))?))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Event {
    pub time: SystemTime,
    pub is_deletion: bool,
    pub object: Value,
}

pub struct Watch<'a> {
    lab: &'a Lab,
    /// Ends in `?` or `&`.
    path: String,
    stream: RefCell<Stream>,
}

struct Stream {
    _kubectl: Helper,
    lines: Receiver<(SystemTime, String)>,
    /// Of the last event.
    version: String,
}

impl Stream {
    fn open(lab: &Lab, path: &str, version: String) -> Result<Self> {
        let url = format!("{path}watch=1&resourceVersion={version}");
        let mut command = lab.admin_command("kubectl")?;
        let mut kubectl =
            Helper::start(command.args(["get", "--raw", &url]).stdout(Stdio::piped()))?;
        let output = BufReader::new(kubectl.0.stdout.take().context("kubectl has no output")?);
        let (queue, lines) = mpsc::sync_channel(QUEUE);
        thread::spawn(move || {
            (output.lines().map_while(Result::ok))
                .try_for_each(|line| queue.send((SystemTime::now(), line)))
        });
        Ok(Self { _kubectl: kubectl, lines, version })
    }
}

fn version_of(object: &Value) -> Result<String> {
    Ok(object["metadata"]["resourceVersion"].as_str().context("it has no version")?.to_owned())
}

impl<'a> Watch<'a> {
    /// Sees every change after this call to what the path lists. It may have a query.
    pub fn start(lab: &'a Lab, path: &str) -> Result<Self> {
        let path = format!("{path}{}", if path.contains('?') { '&' } else { '?' });
        let list: Value =
            serde_json::from_str(&lab.kubectl(&["get", "--raw", &format!("{path}limit=1")])?)?;
        let stream = RefCell::new(Stream::open(lab, &path, version_of(&list)?)?);
        Ok(Self { lab, path, stream })
    }

    /// The next event, if one is waiting.
    pub fn next(&self) -> Result<Option<Event>> {
        let mut stream = self.stream.borrow_mut();
        let (time, line) = match stream.lines.try_recv() {
            Ok(received) => received,
            Err(TryRecvError::Empty) => return Ok(None),
            // The API server ends a watch after a while, and one that falls behind a burst.
            Err(TryRecvError::Disconnected) => {
                eprintln!("resuming the watch of {}", self.path);
                *stream = Stream::open(self.lab, &self.path, stream.version.clone())?;
                return Ok(None);
            }
        };
        let mut event: Value = serde_json::from_str(&line)?;
        ensure!(event["type"] != "ERROR", "a watch has failed: {}", event["object"]["message"]);
        stream.version = version_of(&event["object"])?;
        let is_deletion = event["type"] == "DELETED";
        Ok(Some(Event { time, is_deletion, object: event["object"].take() }))
    }

    /// Skips ahead to the first event that `is_it`, and returns when that one arrived.
    pub fn time_of(
        &self,
        what: &str,
        deadline: Duration,
        mut is_it: impl FnMut(&Event) -> bool,
    ) -> Result<SystemTime> {
        wait_for(what, deadline, || {
            while let Some(event) = self.next()? {
                if is_it(&event) {
                    return Ok(Some(event.time));
                }
            }
            Ok(None)
        })
    }
}

/// When a `NetworkFence` was created, and when csi-addons answered that it stands.
pub fn fence_times(fences: &Watch, deadline: Duration) -> Result<(SystemTime, SystemTime)> {
    let asked = fences.time_of("a fence to be asked for", deadline, |_| true)?;
    let is_done = |event: &Event| event.object["status"]["result"] == "Succeeded";
    Ok((asked, fences.time_of("the fence to be confirmed", deadline, is_done)?))
}

/// When a node's `volumesInUse` was emptied.
pub struct Release<'a>(Watch<'a>);

impl<'a> Release<'a> {
    pub fn watch(lab: &'a Lab, node: &str) -> Result<Self> {
        Watch::start(lab, &format!("/api/v1/nodes?fieldSelector=metadata.name={node}")).map(Self)
    }

    pub fn time(&self, deadline: Duration) -> Result<SystemTime> {
        self.0.time_of("the volumes to be released", deadline, |event| {
            event.object["status"]["volumesInUse"].as_array().is_none_or(Vec::is_empty)
        })
    }
}
