//! `rejoin.stopOldPods`: a fence stops an old pod's writes, but an old primary still answers reads.
//!
//! Being cut off stops nothing, or one dead switch would stop every node. Only Ceph's refusal of a
//! pod's volume does. No promise about data rests on this.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::host::{Host, Reader, processes};
use crate::observation::Orders;

/// A kubelet that cannot reach the API server starts the containers again. They last this long.
const ROUND_GAP: Duration = Duration::from_millis(100);

/// What became of the signals to each pod's processes.
type Signalled = BTreeMap<String, Result<(), Errno>>;

pub(crate) async fn stop(
    host: Host,
    is_privileged: bool,
    mut orders: Orders,
    mut blocklisted: watch::Receiver<BTreeSet<String>>,
) {
    let (mut reader, mut last) = (Reader::default(), Ok(Signalled::new()));
    loop {
        let pods = blocklisted.borrow_and_update().clone();
        if pods.is_empty() || !(orders.borrow_and_update().stop_old_pods && is_privileged) {
            tokio::select! {
                Ok(()) = blocklisted.changed() => continue,
                Ok(()) = orders.changed(), if !pods.is_empty() => continue,
                else => return,
            }
        }
        let proc = host.proc.clone();
        let round = reader.read(move || kill(&proc, &pods)).await;
        // A process that hangs in the kernel is there in every round.
        if round != last {
            log(&round);
        }
        last = round;
        sleep(ROUND_GAP).await;
    }
}

fn kill(proc: &Path, pods: &BTreeSet<String>) -> anyhow::Result<Signalled> {
    let mut signalled = Signalled::new();
    processes::in_containers_of(proc, pods, |process, pod| {
        let sent = pidfd_send_signal(process, Signal::KILL);
        if sent != Err(Errno::SRCH) {
            let all = signalled.entry(pod.to_owned()).or_insert(sent);
            *all = all.and(sent);
        }
    })?;
    Ok(signalled)
}

fn log(round: &Result<Signalled, String>) {
    if let Err(error) = round {
        tracing::warn!(error, "cannot look for the processes of old pods");
    }
    for (pod_uid, sent) in round.iter().flatten() {
        match sent {
            Ok(()) => tracing::warn!(pod_uid, "killed a pod whose volume Ceph has blocklisted"),
            Err(error) => tracing::warn!(pod_uid, %error, "cannot kill an old pod's process"),
        }
    }
}
