//! `UnmountThenReboot`, with a FUSE daemon that hangs.

use anyhow::Result;
use picket_lab::{Network, Storage, scenario, wait_until};
use serde_json::json;

use super::{idle_pod, set_rejoin};
use crate::expect::{self, DEADLINE};
use crate::slow::shapes::manifests::workload;
use crate::slow::shapes::run_on;

/// Prints the id of the process that does so.
const KEEP_A_FILE_OPEN: &str = r#"exec 3<"$(findmnt -nlo TARGET -t fuse.ceph-fuse | head -n 1)/ledger"
    setsid sleep infinity >/dev/null 2>&1 &
    echo $!"#;

#[test]
fn a_node_that_cannot_unmount_is_drained_and_rebooted() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        set_rejoin(lab, &json!({"cleanup": "UnmountThenReboot", "rebootAfter": "10s"}))?;
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        lab.apply(&[workload("Deployment", "web", idle_pod(lab)?)])?;
        run_on(lab, "n2", &["web"])?;
        let boot = lab.boot_id("n2")?;
        let reader = lab.on("n2", &["sh", "-ec", KEEP_A_FILE_OPEN])?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        // With its daemon stopped the file cannot be closed, so not even SIGKILL ends the reader.
        lab.on(
            "n2",
            &["sh", "-ec", &format!("kill -STOP $(pidof ceph-fuse); kill -KILL {reader}")],
        )?;
        wait_until("the reader to be in uninterruptible sleep", DEADLINE, || {
            Ok(lab
                .on("n2", &["cat", &format!("/proc/{}/stat", reader.trim())])?
                .contains("(sleep) D"))
        })?;
        lab.heal("n2")?;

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
