//! A workload that writes without pause, and never gives up its volume by itself.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use picket_ledger::{Ack, BLANK, FILE, LEDGER_BYTES, Moment, SLOT_BYTES, record};

use crate::cluster::ThisPod;

/// Fine enough to time a failover by, and light enough for two cores.
const PACE: Duration = Duration::from_millis(50);
const SLOTS: usize = LEDGER_BYTES / SLOT_BYTES;

pub fn run(pod: &ThisPod) -> Result<()> {
    let owner = Moment::now();
    let mut acks = File::create_new(format!("/acks/{}.jsonl", owner.0))?;
    let ledger = File::options()
        .read(true)
        .write(true)
        .open(Path::new("/volume").join(FILE))
        .context("cannot open the ledger")?;
    let first = first_blank_slot(&ledger)?;
    eprintln!("writing from slot {first} on {}", pod.node);

    for slot in first..SLOTS {
        let begun = write_until_acknowledged(&ledger, owner, slot);
        let ack = Ack {
            owner,
            pod_uid: pod.uid.clone(),
            node: pod.node.clone(),
            slot,
            begun,
            acknowledged: Moment::now(),
        };
        acks.write_all((serde_json::to_string(&ack)? + "\n").as_bytes())?;
        sleep(PACE);
    }
    bail!("the ledger is full")
}

fn first_blank_slot(ledger: &File) -> Result<usize> {
    let mut ledger = BufReader::new(ledger);
    let mut content = [0; SLOT_BYTES];
    for slot in 0..SLOTS {
        ledger.read_exact(&mut content)?;
        if content == [BLANK; SLOT_BYTES] {
            return Ok(slot);
        }
    }
    Ok(SLOTS)
}

/// Returns when the attempt that succeeded began.
fn write_until_acknowledged(ledger: &File, owner: Moment, slot: usize) -> Moment {
    let mut reported = None;
    loop {
        let begun = Moment::now();
        let written = ledger
            .write_all_at(record(owner, slot).as_bytes(), (slot * SLOT_BYTES) as u64)
            .and_then(|()| ledger.sync_data());
        let Err(error) = written else { return begun };
        if reported.replace(error.kind()) != Some(error.kind()) {
            eprintln!("slot {slot}: {error}; retrying");
        }
        sleep(PACE);
    }
}
