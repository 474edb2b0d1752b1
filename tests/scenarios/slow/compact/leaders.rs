//! Any node can be lost, whichever leaders it holds.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::compact::Role;
use picket_lab::{CephRelease, Lab, Network, Options, Way, Writer, scenario};

use super::{DEADLINE, compact, healed, ranges_of};
use crate::expect;

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    PowerCut,
    Partition,
}

/// The node holds every role that it can be given.
fn lose(lab: &Lab, writers: &[Writer], (node, standby): (&str, &str), loss: Loss) -> Result<()> {
    let roles = || Role::ALL.into_iter().filter(|it| *it != Role::Monitors || node == "n1");
    roles().try_for_each(|role| lab.give_role(role, node, standby))?;
    lab.wait_until_protected()?;
    for role in roles() {
        assert_eq!(lab.node_with(role)?, node, "{role:?}");
    }
    let (epoch, owner) = (lab.osd_epoch()?, writers[0].owners()?.len());
    match loss {
        Loss::PowerCut => lab.power_off(node)?,
        Loss::Partition => lab.cut(node, &Network::BOTH)?,
    }
    lab.wait_for_failover(node, Phase::Quarantined, "NodeAway", DEADLINE)?;
    expect::moved_off(node, writers, owner)?;
    match loss {
        Loss::PowerCut => lab.power_on(node)?,
        Loss::Partition => lab.heal(node)?,
    }
    healed(lab, node)?;
    assert_eq!(lab.fenced_since(epoch)?, ranges_of(lab, node)?);
    assert_eq!(lab.failovers()?.len(), 1);
    lab.kubectl(&["delete", "failovers", "--all"])?;
    expect::clean_audits(writers)
}

pub fn play(options: Options, losses: &[(&str, &str, Loss)]) -> Result<()> {
    scenario(options, |lab| {
        expect::settle_quickly(lab)?;
        if losses.iter().any(|it| it.2 == Loss::Partition) {
            lab.unmount_on_return()?;
        }
        let writers = lab.start_writers(losses[0].0)?;
        for (index, &(node, standby, loss)) in losses.iter().enumerate() {
            if index > 0 {
                lab.bring_writers_to(node, &writers)?;
            }
            lose(lab, &writers, (node, standby), loss)?;
        }
        Ok(())
    })
}

#[test]
fn each_node_loses_power_in_turn() -> Result<()> {
    let turns = [("n1", "n2"), ("n2", "n3"), ("n3", "n1")];
    play(compact(Way::Monitors), &turns.map(|(node, standby)| (node, standby, Loss::PowerCut)))
}

#[test]
fn each_node_is_cut_off_in_turn() -> Result<()> {
    let turns = [("n1", "n3"), ("n2", "n1"), ("n3", "n2")];
    play(compact(Way::Both), &turns.map(|(node, standby)| (node, standby, Loss::Partition)))
}

#[test]
fn on_the_current_ceph() -> Result<()> {
    let options = Options { ceph: CephRelease::Current, ..compact(Way::Monitors) };
    play(options, &[("n2", "n3", Loss::PowerCut)])
}
