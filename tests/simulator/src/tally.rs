//! Counts what the runs have reached, so that a clean result can be told from an idle one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use picket_api::Failover;
use strum::VariantArray;

use crate::checker::Exclusion;
use crate::world::{Deed, World};

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    counts: BTreeMap<&'static str, BTreeMap<String, u64>>,
    /// How often each measure has had each value.
    measures: BTreeMap<&'static str, BTreeMap<u64, u64>>,
}

const WITH_KEY: &str = "seeds with a key";
const WITH_OPTIONS: &str = "seeds with every option";
const EXCLUSIONS: &str = "Exclusions, in seeds";

/// The least value that this many percent of the values do not exceed.
fn percentile(values: &BTreeMap<u64, u64>, percent: u64) -> u64 {
    let (rank, mut seen) = ((values.values().sum::<u64>() * percent).div_ceil(100), 0);
    let found = values.iter().find(|(_, count)| {
        seen += **count;
        seen >= rank
    });
    found.map_or(0, |(value, _)| *value)
}

fn held_by(failover: &Failover) -> Option<&str> {
    failover.waiting().map(|condition| condition.reason.as_str())
}

impl Tally {
    pub fn get(&self, heading: &str, name: &str) -> u64 {
        self.counts.get(heading).and_then(|counts| counts.get(name)).copied().unwrap_or(0)
    }

    pub fn absorb(&mut self, other: Self) {
        for (heading, counts) in other.counts {
            counts.into_iter().for_each(|(name, count)| self.add(heading, &name, count));
        }
        for (measure, values) in other.measures {
            let own = self.measures.entry(measure).or_default();
            values.into_iter().for_each(|(value, count)| *own.entry(value).or_default() += count);
        }
    }

    /// A line for each exclusion that has applied more often than its cap allows.
    pub fn exceeded_caps(&self) -> Vec<String> {
        let [seeds, with_key, with_options] =
            ["seeds", WITH_KEY, WITH_OPTIONS].map(|it| self.get("Totals", it));
        let exceeded = |it: &Exclusion| {
            let (count, most) =
                (self.get(EXCLUSIONS, it.into()), it.most_among(seeds, with_key, with_options));
            (count > most).then(|| format!("{it:?} applied in {count} seeds, and may in {most}"))
        };
        Exclusion::VARIANTS.iter().filter_map(exceeded).collect()
    }

    pub(crate) fn measure(&mut self, measure: &'static str, value: u64) {
        *self.measures.entry(measure).or_default().entry(value).or_default() += 1;
    }

    fn add(&mut self, heading: &'static str, name: &str, count: u64) {
        *self.counts.entry(heading).or_default().entry(name.to_owned()).or_default() += count;
    }

    pub(crate) fn count(&mut self, heading: &'static str, name: &str) {
        self.add(heading, name, 1);
    }

    pub(crate) fn note(&mut self, deed: &Deed) {
        match deed {
            Deed::PodRemoved { .. } => self.count("Totals", "pods removed"),
            Deed::PodStopped { .. } => self.count("Totals", "pods restarted"),
            Deed::PodEvicted { .. } => self.count("Totals", "pods evicted"),
            Deed::PodDrained { .. } => self.count("Totals", "pods drained"),
            Deed::PodHealed { .. } => self.count("Totals", "pods of sick volumes evicted"),
            Deed::Rebooted { .. } => self.count("Totals", "reboots"),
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
        if world.layout.has_every_option {
            self.count("Totals", WITH_OPTIONS);
        } else if world.way.has_key() {
            self.count("Totals", WITH_KEY);
        }
        self.add("Totals", "simulated seconds", world.now / 1000);
        self.add("Totals", "planner passes", world.passes);
        exclusions.iter().for_each(|it| self.count(EXCLUSIONS, it.into()));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, counts) in &self.counts {
            writeln!(f, "{heading}")?;
            counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:>11}  {name}"))?;
        }
        for (measure, values) in &self.measures {
            let [median, p99, max] = [50, 99, 100].map(|percent| percentile(values, percent));
            let count: u64 = values.values().sum();
            writeln!(f, "{measure}: median {median}, p99 {p99}, max {max}, of {count}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_in_an_exclusion_exceeds_its_cap() {
        let mut tally = Tally::default();
        tally.add("Totals", "seeds", 100_000);
        tally.add(EXCLUSIONS, "Minority", Exclusion::Minority.most_among(100_000, 0, 0));
        assert_eq!(tally.exceeded_caps(), [""; 0]);
        tally.count(EXCLUSIONS, "Minority");
        assert_eq!(tally.exceeded_caps().len(), 1);
    }

    #[test]
    fn one_slow_seed_in_a_hundred_shows_only_as_the_maximum() {
        let values = [(2, 50), (4, 49), (600, 1)].into();
        assert_eq!([50, 99, 100].map(|percent| percentile(&values, percent)), [2, 4, 600]);
    }
}
