//! `UnmountThenReboot`, with a FUSE daemon that hangs.

use anyhow::Result;
use picket_lab::{Network, Storage, scenario, wait_until};
use serde_json::json;

use super::{idle_pod, set_rejoin};
use crate::expect::{self, DEADLINE};
use crate::slow::shapes::manifests::workload;
use crate::slow::shapes::run_on;

#[test]
fn a_node_that_cannot_unmount_is_drained_and_rebooted() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        set_rejoin(lab, &json!({"cleanup": "UnmountThenReboot", "rebootAfter": "10s"}))?;
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        lab.apply(&[workload("Deployment", "web", idle_pod(lab)?)])?;
        run_on(lab, "n2", &["web"])?;
        let boot = lab.boot_id("n2")?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        // The writer cannot close its file now, so not even the kubelet's SIGKILL will end it.
        lab.on("n2", &["sh", "-c", "kill -STOP $(pidof ceph-fuse)"])?;
        lab.heal("n2")?;
        wait_until("the old writer to be in uninterruptible sleep", DEADLINE, || {
            let processes = lab.on("n2", &["sh", "-c", "cat /proc/[0-9]*/stat || :"])?;
            Ok(processes.contains("(stand-in) D"))
        })?;

        lab.follow_reboot("n2", 2 * DEADLINE)?;
        assert_ne!(lab.boot_id("n2")?, boot);
        expect::rejoined(lab, "n2")?;
        let timeline = lab.latest_failover("n2")?.status.unwrap_or_default().timeline;
        let steps = timeline.iter().map(|it| it.reason.as_str());
        let steps: Vec<_> =
            steps.filter(|it| ["CleanupOrdered", "UnmountFailed"].contains(it)).collect();
        assert_eq!(steps, ["CleanupOrdered", "UnmountFailed", "CleanupOrdered"]);
        let web = lab.list("pods -l app=web")?;
        assert!(matches!(&web[..], [pod] if pod["spec"]["nodeName"] != "n2"), "{web:?}");
        expect::clean_audits(&writers)
    })
}
