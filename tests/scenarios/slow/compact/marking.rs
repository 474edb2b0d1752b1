//! Ceph is told only of daemons that are lost, and a wrong mark loses nothing.

use std::time::SystemTime;

use anyhow::{Context, Result};
use picket_api::failover::Phase;
use picket_lab::compact::Role;
use picket_lab::{Lab, Network, Storage, Way, Writer, holds_for, scenario, wait_until};
use serde_json::{Value, json};

use super::{DEADLINE, compact, healed, timeline};
use crate::expect::{self, LONG_ENOUGH};

/// Since when n2's OSD is up, and the gid of the active MDS. A mark changes each.
fn instances(lab: &Lab) -> Result<[Value; 2]> {
    let osd = lab.ceph_json(&["osd", "dump"])?["osds"][1].take();
    let mds = lab.ceph_json(&["fs", "get", "myfs"])?["mdsmap"]["up"]["mds_0"].take();
    Ok([json!([osd["up"], osd["up_from"]]), mds])
}

/// The writers on n2, which has the active MDS too, and then those on n1.
fn prepare(lab: &Lab) -> Result<(Vec<Writer<'_>>, Vec<Writer<'_>>)> {
    expect::settle_quickly(lab)?;
    lab.unmount_on_return()?;
    lab.give_role(Role::ActiveMds, "n2", "n3")?;
    let stays = |it: Storage| lab.start_writer(&format!("by-{}", it.name()), it, "n1");
    Ok((lab.start_writers("n2")?, Storage::BOTH.into_iter().map(stays).collect::<Result<_>>()?))
}

fn keep_writing(writers: &[Writer]) -> Result<()> {
    writers.iter().try_for_each(|it| it.wait_for_write_after(SystemTime::now(), DEADLINE))?;
    expect::clean_audits(writers)
}

#[test]
fn a_node_that_is_alive_or_cut_off_from_the_cluster_alone_has_none_marked() -> Result<()> {
    scenario(compact(Way::Monitors), |lab| {
        let (writers, bystanders) = prepare(lab)?;
        let before = instances(lab)?;
        lab.apply(&[json!({
            "apiVersion": "picket.dev/v1", "kind": "Failover",
            "metadata": {"name": "by-hand"}, "spec": {"nodeName": "n2"},
        })])?;
        expect::moved_off("n2", &writers, 1)?;
        healed(lab, "n2")?;
        assert_eq!(lab.latest_failover("n2")?.status.unwrap_or_default().lost_daemons, []);

        lab.bring_writers_to("n2", &writers)?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        expect::moved_off("n2", &writers, 3)?;
        let spared = timeline(lab, "n2", "DaemonsNotMarked")?;
        assert!(
            spared.contains("osd.1 (it still answers), mds.myfs-a (it still answers)"),
            "{spared}"
        );
        assert_eq!(instances(lab)?, before);
        lab.heal("n2")?;
        healed(lab, "n2")?;
        keep_writing(&writers)?;
        keep_writing(&bystanders)
    })
}

#[test]
fn a_wrong_mark_loses_nothing_and_is_not_repeated() -> Result<()> {
    scenario(compact(Way::Monitors), |lab| {
        let (writers, bystanders) = prepare(lab)?;
        let before = instances(lab)?;
        // The daemons work on, and only the fencer is kept from them.
        let fencer = lab.get(&format!("-n picket-system pod/{}", lab.fencer_leader()?.pod))?;
        let fencer = fencer["status"]["podIP"].as_str().context("the fencer has no address")?;
        let rule = format!("ip saddr {fencer} tcp dport 6800-7300 drop");
        let table = format!(
            "table ip deaf {{ chain passing {{ type filter hook forward priority 0; {rule}; }}; }}"
        );
        lab.on("n2", &["nft", &table])?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        let marked = timeline(lab, "n2", "DaemonsMarked")?;
        assert!(marked.contains("osd.1") && marked.contains("mds.myfs-a"), "{marked}");

        wait_until("the OSD and the MDS to be back", DEADLINE, || {
            let now = instances(lab)?;
            let is_standby = lab.ceph(&["mds", "stat"])?.contains("up:standby-replay");
            Ok(now[0][0] == 1 && now[0] != before[0] && now[1] != before[1] && is_standby)
        })?;
        let after = instances(lab)?;
        holds_for("neither is marked again", LONG_ENOUGH, || Ok(instances(lab)? == after))?;
        lab.heal("n2")?;
        healed(lab, "n2")?;
        keep_writing(&writers)?;
        keep_writing(&bystanders)
    })
}

#[test]
fn a_key_that_may_not_mark_is_named_and_holds_nothing_up() -> Result<()> {
    scenario(compact(Way::Monitors), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.set_key_caps(r#"allow r, allow command "osd blocklist""#)?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        assert!(expect::event(lab, "MarkingFailed")?.contains("no daemon can be marked"));
        assert!(timeline(lab, "n2", "MarkingFailed")?.contains("may not run `osd down`"));
        Ok(())
    })
}
