//! A Ceph cluster that cannot be fenced.

use anyhow::{Result, ensure};
use picket_lab::{
    Lab, MONITOR_ADDRESS, SECOND_CLUSTER, Storage, Volume, condition_is_true, holds_for, ipv6_twin,
    scenario, wait_until,
};
use serde_json::json;

use super::shapes::clusters::add_second_backend;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

#[test]
fn a_second_cluster_that_is_down_holds_only_the_pods_that_use_it() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        lab.start_second_ceph()?;
        add_second_backend(lab)?;
        let first = [lab.start_writer("first", Storage::Rbd, "n2")?];
        let volume = Volume::of(Storage::Rbd).on_cluster(SECOND_CLUSTER);
        let second = [lab.start_writer_of("second", volume, "n2")?];

        lab.set_second_ceph_reachable(false)?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &first, 1)?;
        expect::only_fenced(lab, "n2")?;
        holds_for("the other pod stays", LONG_ENOUGH, || expect::untouched(lab, &second))?;

        lab.set_second_ceph_reachable(true)?;
        expect::moved_off("n2", &second, 1)?;
        let address = ipv6_twin(lab.storage_address("n2")?);
        assert!(lab.second_blocklist()?.ranges.contains(&format!("{address}/128")));
        expect::clean_audits(&first)
    })
}

/// Gives the lab's Ceph this many clusterIDs, each as long as those that Rook makes for tenants.
fn set_cluster_ids(lab: &Lab, count: usize) -> Result<()> {
    let tenants = (1..count).map(|number| format!("{number:032x}"));
    let monitors = [format!("{MONITOR_ADDRESS}:6789")];
    let entry = |id| json!({"clusterID": id, "monitors": monitors});
    let entries = Vec::from_iter(["rook-ceph".to_owned()].into_iter().chain(tenants).map(entry));
    lab.apply(&[json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "ceph-csi-config", "namespace": "rook-ceph"},
        "data": {"config.json": json!(entries).to_string()},
    })])
}

fn wait_until_fenceable_is(lab: &Lab, expected: bool) -> Result<()> {
    wait_until(&format!("Fenceable to be {expected} on n2"), DEADLINE, || {
        Ok(condition_is_true(&lab.get("nodehealth/n2")?, "Fenceable") == expected)
    })
}

#[test]
fn too_many_cluster_ids_are_named_beforehand_and_as_many_as_allowed_fail_over() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        set_cluster_ids(lab, 1600)?;
        wait_until("the backend to say that it has too many", DEADLINE, || {
            let status = lab.get("cephbackend/rook-ceph")?["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|it| it["type"] == "Ready");
            ensure!(ready.is_some_and(|it| it["reason"] == "TooManyClusterIDs"), "{ready:?}");
            Ok(status["ready"] != true)
        })?;
        wait_until_fenceable_is(lab, false)?;

        set_cluster_ids(lab, 1200)?;
        wait_until_fenceable_is(lab, true)?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")
    })
}
