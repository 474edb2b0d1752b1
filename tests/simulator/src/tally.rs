//! Counts what the runs have reached, so that a clean result can be told from an idle one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use picket_api::Failover;

use crate::checker::Exclusion;
use crate::world::{Deed, World};

#[derive(Debug, Default, PartialEq)]
pub struct Tally(BTreeMap<&'static str, BTreeMap<String, u64>>);

fn held_by(failover: &Failover) -> Option<&str> {
    failover.waiting().map(|condition| condition.reason.as_str())
}

impl Tally {
    pub fn get(&self, heading: &str, name: &str) -> u64 {
        self.0.get(heading).and_then(|counts| counts.get(name)).copied().unwrap_or(0)
    }

    pub fn absorb(&mut self, other: Self) {
        for (heading, counts) in other.0 {
            counts.into_iter().for_each(|(name, count)| self.add(heading, &name, count));
        }
    }

    fn add(&mut self, heading: &'static str, name: &str, count: u64) {
        *self.0.entry(heading).or_default().entry(name.to_owned()).or_default() += count;
    }

    pub(crate) fn count(&mut self, heading: &'static str, name: &str) {
        self.add(heading, name, 1);
    }

    pub(crate) fn note(&mut self, deed: &Deed) {
        match deed {
            Deed::PodRemoved { .. } => self.count("Totals", "pods removed"),
            Deed::VolumeReleased { .. } => self.count("Totals", "volumes released"),
            Deed::FailoverWritten { before: Some(before), after, .. } => {
                self.note_change(before, after)
            }
            _ => {}
        }
    }

    fn note_change(&mut self, before: &Failover, after: &Failover) {
        if before.status.is_none() {
            self.count("Failovers by trigger", after.spec.trigger.into());
        }
        if before.phase() != after.phase() {
            self.count("Phases entered", after.phase().into());
        }
        if let Some(reason) = held_by(after).filter(|reason| held_by(before) != Some(reason)) {
            self.count("Holds", reason);
        }
        let known = before.status.as_ref().map_or(0, |status| status.timeline.len());
        for entry in after.status.iter().flat_map(|status| &status.timeline).skip(known) {
            self.count("Timeline entries", &entry.reason);
        }
    }

    pub(crate) fn close(&mut self, world: &World, exclusions: &BTreeSet<Exclusion>) {
        self.count("Totals", "seeds");
        self.add("Totals", "simulated seconds", world.now / 1000);
        self.add("Totals", "planner passes", world.passes);
        exclusions.iter().for_each(|it| self.count("Exclusions, in seeds", it.into()));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, counts) in &self.0 {
            writeln!(f, "{heading}")?;
            counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:>11}  {name}"))?;
        }
        Ok(())
    }
}
