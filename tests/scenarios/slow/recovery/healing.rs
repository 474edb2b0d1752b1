//! The policy's `healVolumes`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use picket_api::failover_policy::HEALING_TAINT;
use picket_lab::{Lab, Network, Storage, Writer, holds_for, scenario, wait_until};
use serde_json::{Value, json};

use super::told;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};
use crate::slow::shapes::manifests::workload;
use crate::slow::shapes::run_on;

fn heal_volumes(lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"healVolumes": true}}))
}

fn sick_on(lab: &Lab, node: &str) -> Result<Vec<String>> {
    let checks = lab.health(node)?.status.and_then(|it| it.checks).context("no checks")?;
    let volumes = checks.findings.into_iter().filter_map(|it| it.volume);
    Ok(volumes.filter(|it| it.needs_new_mount).filter_map(|it| it.persistent_volume).collect())
}

/// Of the only CephFS volume there.
fn kill_fuse_daemon(lab: &Lab, node: &str) -> Result<()> {
    lab.on(node, &["sh", "-c", "kill -KILL $(pidof ceph-fuse)"]).map(drop)
}

/// Of the only CephFS volume in the cluster.
fn evict_client(lab: &Lab) -> Result<()> {
    let sessions = lab.ceph_json(&["tell", "mds.0", "client", "ls"])?;
    lab.ceph(&["tell", "mds.0", "client", "evict", &format!("id={}", sessions[0]["id"])]).map(drop)
}

fn is_reported(lab: &Lab, node: &str, writer: &Writer) -> Result<()> {
    wait_until("the volume to be reported", DEADLINE, || {
        Ok(sick_on(lab, node)?.iter().any(|it| it == writer.name()))
    })
}

/// Waits until it writes again, and n2 has no trace of the sickness.
fn is_healed(lab: &Lab, writer: &Writer) -> Result<()> {
    let reported = Instant::now();
    writer.wait_for_owner(1, DEADLINE)?;
    eprintln!("{} writes again after {:.1?}", writer.name(), reported.elapsed());
    wait_until("n2 to be well and open", DEADLINE, || {
        Ok(sick_on(lab, "n2")?.is_empty() && !lab.has_taint("n2", HEALING_TAINT)?)
    })
}

fn is_not_healed(lab: &Lab, because: &str) -> Result<()> {
    wait_until(&format!("an event to say {because:?}"), DEADLINE, || {
        let events = lab.list("events --field-selector reason=NotHealed")?;
        let said: Vec<_> = events.iter().filter_map(|it| it["message"].as_str()).collect();
        ensure!(said.iter().any(|it| it.contains(because)), "they say {said:?}");
        Ok(true)
    })
}

fn uids(lab: &Lab, selector: &str) -> Result<Vec<Value>> {
    let pods = lab.list(&format!("pods -l {selector}"))?;
    let staying = pods.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    Ok(staying.map(|it| it["metadata"]["uid"].clone()).collect())
}

fn stays(lab: &Lab, writer: &Writer) -> Result<()> {
    let selector = format!("writer={}", writer.name());
    let before = uids(lab, &selector)?;
    holds_for("its pod stays", 2 * LONG_ENOUGH, || {
        Ok(before.len() == 1 && uids(lab, &selector)? == before)
    })
}

#[test]
fn each_kind_of_sick_volume_serves_again() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.upgrade_picket("agent.privileged=true")?;
        heal_volumes(lab)?;
        let bystander = [lab.start_writer("bystander", Storage::Rbd, "n2")?];
        let evicted = lab.start_writer("evicted", Storage::CephFs, "n2")?;
        lab.apply(&[workload("Deployment", "sharer", evicted.idle_pod_spec())])?;
        run_on(lab, "n2", &["sharer"])?;
        let sharer = uids(lab, "app=sharer")?;
        evict_client(lab)?;
        is_reported(lab, "n2", &evicted)?;
        is_healed(lab, &evicted)?;
        assert_ne!(uids(lab, "app=sharer")?, sharer);
        told(lab, "Healing", &[("Pod", "evicted"), ("Pod", "sharer"), ("StatefulSet", "evicted")])?;

        // Without this, the MDS keeps a dead client's files for a minute.
        lab.ceph(&["config", "set", "mds", "mds_cap_revoke_eviction_timeout", "10"])?;
        let orphan = lab.start_writer("orphan", Storage::CephFs, "n2")?;
        kill_fuse_daemon(lab, "n2")?;
        is_reported(lab, "n2", &orphan)?;
        is_healed(lab, &orphan)?;

        let damaged = lab.start_writer("damaged", Storage::Rbd, "n2")?;
        let damage = r#"read -r device target < <(findmnt -nlo SOURCE,TARGET | grep '/volume-damaged$')
            mount -o remount,errors=remount-ro "$target"
            echo "a test's fault" >"/sys/fs/ext4/${device##*/}/trigger_fs_error""#;
        lab.on("n2", &["bash", "-ec", damage])?;
        is_reported(lab, "n2", &damaged)?;
        is_healed(lab, &damaged)?;

        assert!(expect::untouched(lab, &bystander)? && lab.failovers()?.is_empty());
        expect::clean_audits(&[evicted, orphan, damaged])
    })
}

#[test]
fn healing_waits_for_ceph_and_for_a_disruption_budget_and_does_not_loop() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        heal_volumes(lab)?;
        let writer = lab.start_writer("db", Storage::CephFs, "n2")?;
        lab.nodes().iter().try_for_each(|node| lab.cut(node, &[Network::Storage]))?;
        kill_fuse_daemon(lab, "n2")?;
        is_not_healed(lab, "does not reach Ceph")?;
        stays(lab, &writer)?;

        lab.kubectl(&["create", "pdb", "db", "--selector=writer=db", "--min-available=1"])?;
        lab.nodes().iter().try_for_each(|node| lab.heal(node))?;
        told(lab, "Healing", &[("Pod", "db")])?;
        stays(lab, &writer)?;
        lab.kubectl(&["delete", "pdb", "db"])?;
        is_healed(lab, &writer)?;

        let node = writer.wait_for_owner(1, DEADLINE)?.first.node;
        kill_fuse_daemon(lab, &node)?;
        is_not_healed(lab, "the last try was a short while ago")?;
        stays(lab, &writer)?;
        expect::clean_audits(&[writer])
    })
}
