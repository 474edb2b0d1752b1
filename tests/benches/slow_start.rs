//! How long a pod takes to start when its kubelet could not use its claim at the first try.
//!
//! In a failover the node authorizer causes that, by a race that cannot be forced. A claim that is
//! Pending for a moment stands in for it: the kubelet gives up at the same step.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use picket_lab::admission::{EXEMPT_USER, Requests};
use picket_lab::casualties::{VICTIM, rejoin};
use picket_lab::{Lab, Options, Storage, Writer, scenario, wait_until};
use serde_json::json;

const TRIALS: usize = 10;
const DEADLINE: Duration = Duration::from_secs(120);

fn main() -> Result<()> {
    scenario(Options { tuned: true, ..Options::default() }, |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "1s"}}}))?;
        // RBD would not do: a Pending claim also holds up the attach.
        let writers = [lab.start_writer("db", Storage::CephFs, VICTIM)?];
        let [writer] = &writers;
        // The controller manager would make it Bound again at once.
        lab.refuse(&Requests::writing_status("persistentvolumeclaims", writer.name()))?;
        let (mut moved, mut deleted) = (Vec::new(), Vec::new());
        for _ in 0..TRIALS {
            moved.push(time(lab, writer, || lab.power_off(VICTIM))?);
            let delete = || lab.kubectl(&["delete", "pod", "--wait=false", &writer.pod()]);
            // The failover must have stopped following the pod before the next one is made.
            rejoin(lab, &writers)?;
            deleted.push(time(lab, writer, || delete().map(drop))?);
            lab.bring_writers_to(VICTIM, &writers)?;
        }
        println!(
            "\nSeconds from the failed try to the first write, median and worst of {TRIALS}:\n"
        );
        for (name, times) in [("moved by Picket", &mut moved), ("deleted", &mut deleted)] {
            times.sort();
            let (median, worst) = (times[TRIALS / 2], times[TRIALS - 1]);
            println!("{name:<16} {:>5.1}, {:.1}", median.as_secs_f64(), worst.as_secs_f64());
        }
        ensure!(moved.last() < deleted.first(), "the annotation has not always helped");
        Ok(())
    })
}

fn time(lab: &Lab, writer: &Writer, replace: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let next = writer.owners()?.len();
    let old = lab.get(&format!("pod/{}", writer.pod()))?["metadata"]["uid"].take();
    lab.kubectl(&["delete", "events", "--all", "--wait=false"])?;
    set_phase(lab, writer, "Pending")?;
    replace()?;
    wait_until("the kubelet to give up its first try", DEADLINE, || {
        let failures = lab.list("events --field-selector=reason=FailedMount")?;
        Ok(failures.iter().any(|it| it["involvedObject"]["uid"] != old))
    })?;
    let failed = SystemTime::now();
    set_phase(lab, writer, "Bound")?;
    let written = writer.wait_for_owner(next, DEADLINE)?.first.acknowledged.system_time();
    Ok(written.duration_since(failed)?)
}

fn set_phase(lab: &Lab, writer: &Writer, phase: &str) -> Result<()> {
    let claim = format!(
        "pvc/{} --subresource=status --as={EXEMPT_USER} --as-group=system:masters",
        writer.name()
    );
    lab.patch(&claim, &json!({"status": {"phase": phase}}))
}
