//! Without a fence, the audit must fail. Otherwise a clean audit would prove nothing.

use std::process::Command;

use anyhow::Result;
use picket_lab::{Network, Writer, scenario, wait_until};

use crate::by_hand::{DEADLINE, move_by_force, without_picket};

fn audit_exit_code(writer: &Writer) -> Result<Option<i32>> {
    let mut lab = Command::new(env!("CARGO_BIN_EXE_picket-lab"));
    // The scenario may be played in any of several labs.
    lab.env("PICKET_LAB", picket_lab::name().unwrap_or_default());
    Ok(lab.args(["audit", writer.name()]).status()?.code())
}

#[test]
fn a_volume_moved_without_a_fence_fails_the_audit() -> Result<()> {
    scenario(without_picket(), |lab| {
        let writers = lab.start_writers("n2")?;
        for writer in &writers {
            assert_eq!(audit_exit_code(writer)?, Some(0), "{}", writer.name());
        }

        lab.cut("n2", &[Network::Cluster])?;
        move_by_force(lab, "n2", &writers)?;

        for writer in &writers {
            let new = writer.wait_for_owner(1, DEADLINE)?;
            assert_ne!(new.first.node, "n2");
            wait_until("both owners to write to the same slots", DEADLINE, || {
                let owners = writer.owners()?;
                let (old, new) = (&owners[0], &owners[1]);
                Ok(old.last.begun > new.first.acknowledged && old.last.slot >= new.first.slot)
            })?;

            let audit = writer.audit()?;
            assert!(!audit.lost.is_empty(), "{}: {audit}", writer.name());
            assert!(!audit.stale.is_empty(), "{}: {audit}", writer.name());
            assert_eq!(audit_exit_code(writer)?, Some(1), "{}", writer.name());
        }
        assert!(lab.blocklist()?.ranges.is_empty());
        Ok(())
    })
}
