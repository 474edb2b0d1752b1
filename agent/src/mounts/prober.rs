//! Hands probes to child processes, and keeps hung ones from piling up.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::process::Stdio;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use nix::errno::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::time::{Instant, timeout};

use super::batch::{self, Batch};
use super::probe::{self, Lane, Target};

/// A healthy filesystem answers in microseconds, and a busy MDS in well under a second.
pub const HUNG_AFTER: Duration = Duration::from_secs(4);
/// One process does a healthy round alone. Another is started when none has answered for this long.
const PATIENCE: Duration = Duration::from_millis(15);
const MAX_PROCESSES: usize = 128;
/// No probe starts later in a round than this, so that the round ends.
const LAST_START: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Fine,
    Failed(Errno),
    Hung,
    /// Why there is no answer, through no fault of the volume's.
    NotProbed(String),
}

impl Answer {
    fn of(errno: i32) -> Self {
        if errno == 0 { Self::Fine } else { Self::Failed(Errno::from_raw(errno)) }
    }
}

#[derive(Default)]
pub struct Prober {
    batch: Option<Batch>,
    /// These stay out of the batch, so that they do not go before the others.
    hung_last_round: BTreeSet<Lane>,
    /// Killed, but still in the kernel.
    hung: BTreeMap<Lane, Child>,
}

impl Prober {
    pub async fn probe(&mut self, targets: Vec<Target>) -> Vec<(Target, Answer)> {
        self.hung.retain(|_, process| matches!(process.try_wait(), Ok(None)));
        let last_start = Instant::now() + LAST_START;
        let (mut running, mut idle, mut answers) =
            (FuturesUnordered::new(), Vec::new(), Vec::new());
        let mut busy: BTreeSet<Lane> = self.hung.keys().cloned().collect();
        let (mut cached, mut waiting): (Vec<_>, Vec<_>) = targets.into_iter().partition(|it| {
            let lane = &it.key.lane;
            batch::takes(it) && !busy.contains(lane) && !self.hung_last_round.contains(lane)
        });
        if busy.len() < MAX_PROCESSES
            && let Some((target, process)) = self.probe_cached(&mut cached, &mut answers).await
        {
            busy.insert(target.key.lane.clone());
            running.push(ask_after(process, target).right_future());
        }
        waiting.splice(..0, cached);
        loop {
            let has_room = !idle.is_empty() || busy.len() < MAX_PROCESSES;
            if has_room
                && Instant::now() < last_start
                && let Some(next) =
                    waiting.iter().position(|target| !busy.contains(&target.key.lane))
            {
                let target = waiting.remove(next);
                busy.insert(target.key.lane.clone());
                running.push(ask(idle.pop(), target).left_future());
            }
            match timeout(if waiting.is_empty() { Duration::MAX } else { PATIENCE }, running.next())
                .await
            {
                Ok(Some((target, answer, process))) => {
                    match process {
                        Some(process) if answer == Answer::Hung => {
                            self.hung.insert(target.key.lane.clone(), process);
                        }
                        process => {
                            busy.remove(&target.key.lane);
                            idle.extend(process);
                        }
                    }
                    answers.push((target, answer));
                }
                Ok(None) => break,
                Err(_) => {}
            }
        }
        answers.extend(waiting.into_iter().map(|target| {
            let answer = if self.hung.contains_key(&target.key.lane) {
                Answer::Hung
            } else {
                Answer::NotProbed("too many other probes are hung or slow".to_owned())
            };
            (target, answer)
        }));
        let hung = answers.iter().filter(|(_, answer)| *answer == Answer::Hung);
        self.hung_last_round = hung.map(|(target, _)| target.key.lane.clone()).collect();
        for mut process in idle {
            // Waiting closes its input, which ends it.
            let _ = timeout(HUNG_AFTER, process.wait()).await;
        }
        answers
    }

    /// Takes what it has probed out of `waiting`. It stops at the first target that is slow, and
    /// returns that with the process that is probing it.
    async fn probe_cached(
        &mut self,
        waiting: &mut Vec<Target>,
        answers: &mut Vec<(Target, Answer)>,
    ) -> Option<(Target, Child)> {
        while !waiting.is_empty() {
            let asked = waiting.len().min(batch::MAX_TARGETS);
            let mut batch = self.batch.take().map_or_else(Batch::start, Ok).ok()?;
            let errnos = batch.probe(&waiting[..asked], PATIENCE).await.ok()?;
            let answered = errnos.len().min(asked);
            answers.extend(waiting.drain(..answered).zip(errnos.into_iter().map(Answer::of)));
            if answered < asked {
                return Some((waiting.remove(0), batch.into_process()));
            }
            self.batch = Some(batch);
        }
        None
    }
}

/// A filesystem gets one probe at a time, so this waits for the process that is in it to end.
async fn ask_after(mut process: Child, target: Target) -> (Target, Answer, Option<Child>) {
    let Ok(status) = timeout(HUNG_AFTER, process.wait()).await else {
        let _ = process.start_kill();
        return (target, Answer::Hung, Some(process));
    };
    match status.ok().and_then(probe::last_answer) {
        Some(errno) => (target, Answer::of(errno), None),
        None => ask(None, target).await,
    }
}

async fn ask(process: Option<Child>, target: Target) -> (Target, Answer, Option<Child>) {
    let not_probed =
        |error: io::Error| Answer::NotProbed(format!("the probing process failed: {error}"));
    let mut process = match process.map_or_else(spawn, Ok) {
        Ok(process) => process,
        Err(error) => return (target, not_probed(error), None),
    };
    let answer = match timeout(HUNG_AFTER, exchange(&mut process, &target)).await {
        Ok(Ok(errno)) => Answer::of(errno),
        Ok(Err(error)) => return (target, not_probed(error), None),
        Err(_) => {
            // Where the wait can be killed, this frees the mount for the kubelet to unmount.
            let _ = process.start_kill();
            Answer::Hung
        }
    };
    (target, answer, Some(process))
}

async fn exchange(process: &mut Child, target: &Target) -> io::Result<i32> {
    let (Some(input), Some(output)) = (&mut process.stdin, &mut process.stdout) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    input.write_all(&target.request()).await?;
    output.read_i32_le().await
}

fn spawn() -> io::Result<Child> {
    probe::command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
}
