//! The node is back before any fence was asked for.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Network, Part, Storage, holds_for, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

#[test]
fn with_no_request_made_nothing_is_sent_to_ceph_and_no_pod_is_touched() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        let epoch = lab.osd_epoch()?;
        // Its Lease stays, unlike with `place`, and so the fencer waits for a sidecar to hold it.
        let deployment = "-n rook-ceph deployment/csi-rbdplugin-provisioner";
        lab.patch(deployment, &json!({"spec": {"replicas": 0}}))?;
        wait_until("the sidecar to stop", DEADLINE, || {
            Ok(lab.list("-n rook-ceph pods -l app=csi-rbdplugin-provisioner")?.is_empty())
        })?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.wait_for_failover("n2", Phase::Fencing, "ClearingFencePath", DEADLINE)?;
        assert!(lab.list("networkfences")?.is_empty());

        // With no sidecar, a rollback that sent anything could not end.
        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Aborted, "RolledBack", DEADLINE)?;
        lab.place(Part::Provisioner(Storage::Rbd), &["n1"])?;
        holds_for("the pod runs on", LONG_ENOUGH, || expect::untouched(lab, &writers))?;
        assert_eq!(writers[0].owners()?.len(), 1);
        assert_eq!(lab.fenced_since(epoch)?, [].into());
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)
    })
}
