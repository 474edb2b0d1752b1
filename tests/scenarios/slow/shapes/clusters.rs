//! Two Ceph clusters, one on IPv4 with two clusterIDs, and one on IPv6.

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{
    Blocklist, Lab, MONITOR_ADDRESS, Network, SECOND_CLUSTER, Storage, Volume, condition_is_true,
    ipv6_twin, scenario, wait_until,
};
use serde_json::json;

use super::is_evacuated;
use crate::expect::{self, DEADLINE};

pub fn add_second_backend(lab: &Lab) -> Result<()> {
    lab.apply(&[json!({
        "apiVersion": "picket.dev/v1",
        "kind": "CephBackend",
        "metadata": {"name": SECOND_CLUSTER},
        "spec": {"namespace": "rook-ceph", "clusterID": SECOND_CLUSTER},
    })])?;
    wait_until("n2 to know its address on the second cluster", DEADLINE, || {
        let health = lab.health("n2")?;
        let report = health.report().context("no report")?;
        ensure!(!report.addresses(SECOND_CLUSTER).is_empty(), "{:?}", report.backends);
        Ok(condition_is_true(&lab.get("nodehealth/n2")?, "Fenceable"))
    })
}

#[test]
fn a_dual_stack_node_is_fenced_on_each_cluster_that_has_a_backend() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        lab.start_second_ceph()?;
        let monitors = [format!("{MONITOR_ADDRESS}:6789")];
        lab.add_cluster_ids(&[json!({"clusterID": "sibling", "monitors": monitors})])?;
        let start = |name, storage, cluster_id| {
            lab.start_writer_of(name, Volume::of(storage).on_cluster(cluster_id), "n2")
        };
        let first = [start("first", Storage::Rbd, "rook-ceph")?];
        let second = [start("second", Storage::Rbd, SECOND_CLUSTER)?];

        lab.cut("n2", &[Network::Cluster])?;
        is_evacuated(lab, &["first"], &[("second", "UnfencedCluster")])?;
        expect::moved_off("n2", &first, 1)?;
        expect::only_fenced(lab, "n2")?;
        assert!(expect::untouched(lab, &second)?);
        assert_eq!(lab.second_blocklist()?, Blocklist::default());
        // Its rbd-fuse cannot be told from an old client of the first cluster.
        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Quarantined, "OldClient", DEADLINE)?;
        lab.kubectl(&["delete", "statefulset", "second"])?;
        expect::rejoined(lab, "n2")?;

        add_second_backend(lab)?;
        let writers = [
            start("sibling", Storage::Rbd, "sibling")?,
            start("block", Storage::Rbd, SECOND_CLUSTER)?,
            start("files", Storage::CephFs, SECOND_CLUSTER)?,
        ];
        lab.cut("n2", &[Network::Cluster])?;
        is_evacuated(lab, &["sibling", "block", "files"], &[])?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        let address = ipv6_twin(lab.storage_address("n2")?);
        assert_eq!(lab.second_blocklist()?.ranges, [format!("{address}/128")].into());

        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Quarantined, "OldClient", DEADLINE)?;
        lab.unmount_cephfs("n2")?;
        expect::rejoined(lab, "n2")?;
        assert_eq!(lab.second_blocklist()?, Blocklist::default());
        [&first[..], &second, &writers].into_iter().try_for_each(expect::clean_audits)
    })
}
