//! One seed: faults, then a calm in which some nodes stay lost, then a repair of everything.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::administrator;
use crate::checker::patience::Patience;
use crate::checker::{Checker, Promise, Violation, liveness};
use crate::faults::Fault;
use crate::plots::{Cue, Plot, THROUGHOUT};
use crate::tally::Tally;
use crate::world::layout::node_named;
use crate::world::time::{Agenda, MINUTE, Ms, SECOND};
use crate::world::{Deed, World};

const ROUNDS_EVERY: Ms = 2 * SECOND;
/// Bounds the faults that a failover's own progress brings on.
const MOST_AMBUSHES: usize = 6;

pub struct Outcome {
    pub violation: Option<Violation>,
    pub tally: Tally,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub fn run(seed: u64, is_traced: bool) -> Outcome {
    let mut run = Run {
        world: World::new(seed, is_traced),
        checker: Checker::default(),
        tally: Tally::default(),
        ambushes: Vec::new(),
    };
    let result = catch_unwind(AssertUnwindSafe(|| run.play(Plot::of(seed)))).unwrap_or_else(|_| {
        Err(Violation { promise: Promise::NoPanic, at: run.world.now, what: "a panic".into() })
    });
    run.tally.close(&run.world, &run.checker.exclusions);
    run.checker
        .gaps
        .iter()
        .for_each(|gap| run.tally.measure("Milliseconds to restore a fence", *gap));
    let trace = run.world.trace.unwrap_or_default();
    Outcome { violation: result.err(), tally: run.tally, trace }
}

struct Run {
    world: World,
    checker: Checker,
    tally: Tally,
    /// The nodes whose failover has just changed its phase.
    ambushes: Vec<usize>,
}

impl Run {
    fn play(&mut self, plot: Option<&Plot>) -> Result<(), Violation> {
        administrator::forget_an_unfence(&mut self.world);
        match plot {
            Some(plot) => self.follow(plot)?,
            None => self.suffer()?,
        }
        administrator::calm(&mut self.world);
        let excused = self.settle("Seconds to recover", liveness::workloads_run)?;
        self.checker.exclusions.extend(excused);
        administrator::repair(&mut self.world);
        self.settle("Seconds to rejoin", liveness::all_is_well)
    }

    fn follow(&mut self, plot: &Plot) -> Result<(), Violation> {
        for (cue, strike) in plot.script {
            self.wait_for(*cue)?;
            strike(&mut self.world);
            self.world.disturb(self.world.now + THROUGHOUT);
            self.judge()?;
        }
        self.wait_for(Cue::After(THROUGHOUT))
    }

    fn wait_for(&mut self, cue: Cue) -> Result<(), Violation> {
        let (delay, phase) = match cue {
            Cue::After(delay) => (delay, None),
            Cue::Entered(phase) => (THROUGHOUT, Some(phase)),
        };
        let end = self.world.now + delay;
        while !self.world.api.unfinished_failovers().any(|it| Some(it.phase()) == phase)
            && self.world.step(end)
        {
            self.judge()?;
        }
        Ok(())
    }

    /// Some faults come at set times. The others wait for a failover to change its phase, because
    /// the windows that matter are too short to be hit by chance.
    fn suffer(&mut self) -> Result<(), Violation> {
        let (dice, layout) = (&mut self.world.dice, &self.world.layout);
        let kinds = Fault::selection(dice, self.world.way, layout.has_every_option);
        let begin = dice.within(SECOND..=12 * SECOND);
        let end = begin + SECOND * dice.one_of([15, 20, 20, 30, 30, 30, 45, 90]);
        let end = if dice.percent(1) { begin + 7 * MINUTE } else { end };
        let (mut planned, mut agenda) = (Vec::new(), Agenda::default());
        let victim = layout.workloads[0].home;
        if layout.backends == 2 && dice.percent(30) {
            agenda.add(planned.len(), dice.within(0..=begin));
            planned.push((Fault::SecondClusterDown, victim));
        }
        for count in 0..dice.within(1..=7) {
            let is_loss = count == 0 || dice.percent(25);
            let fault = match is_loss {
                true if layout.has_every_option && dice.percent(30) => {
                    dice.one_of([Fault::MountBreaks, Fault::RemediationRequested])
                }
                true => Fault::loss(dice),
                false => kinds[dice.below(kinds.len())],
            };
            let node =
                if count == 0 || dice.percent(40) { victim } else { dice.below(layout.nodes) };
            let at = match dice.below(3) {
                _ if count == 0 => begin,
                0 => dice.within(begin - SECOND..=begin + 2 * SECOND),
                _ => dice.within(begin..=end),
            };
            agenda.add(planned.len(), at);
            planned.push((fault, node));
        }
        let (most, ambush_chance) = (planned.len() + MOST_AMBUSHES, dice.one_of([0, 30, 60]));
        while self.world.now < end {
            let is_busy = self.world.step(agenda.next_due().map_or(end, |due| due.min(end)));
            if !is_busy && let Some((_, index)) = agenda.next_until(self.world.now) {
                let (fault, node) = planned[index];
                if fault.strike(&mut self.world, node) {
                    self.tally.count("Faults", fault.into());
                }
            }
            self.judge()?;
            for node in std::mem::take(&mut self.ambushes) {
                let dice = &mut self.world.dice;
                while planned.len() < most && dice.percent(ambush_chance) {
                    let soon = dice.one_of([50, 500, 3000]);
                    agenda.add(planned.len(), self.world.now + dice.within(0..=soon));
                    planned.push((kinds[dice.below(kinds.len())], node));
                }
            }
        }
        Ok(())
    }

    fn judge(&mut self) -> Result<(), Violation> {
        let deeds = std::mem::take(&mut self.world.deeds);
        for deed in &deeds {
            self.tally.note(deed);
            if let Deed::FailoverWritten { before, after, .. } = deed
                && before.as_ref().is_none_or(|before| before.phase() != after.phase())
            {
                self.ambushes.extend(node_named(&after.spec.node_name));
            }
        }
        self.checker.judge(&self.world, &deeds)
    }

    /// Runs until the goal is reached with nothing on its way that could undo it.
    fn settle<T>(
        &mut self,
        measure: &'static str,
        goal: fn(&World) -> Result<T, Violation>,
    ) -> Result<T, Violation> {
        let began = self.world.now;
        let mut patience = Patience::new(began);
        // When the goal was last missed, and the most of its time that Picket had used by then.
        let (mut missed, mut used) = (goal(&self.world).is_err().then_some(began), 0);
        patience.observe(&self.world);
        loop {
            let next = self.world.now + ROUNDS_EVERY;
            while self.world.step(next) {
                self.judge()?;
            }
            self.checker.exclusions.extend(administrator::make_rounds(&mut self.world));
            self.judge()?;
            patience.observe(&self.world);
            let (now, reached) = (self.world.now, goal(&self.world));
            let is_overdue = patience.used(now) >= 100;
            match reached {
                Err(_) if is_overdue => return reached,
                Err(_) => (missed, used) = (Some(now), used.max(patience.used(now))),
                Ok(_) if is_overdue || self.world.is_quiet() => {
                    if let Some(missed) = missed {
                        self.tally.measure(measure, (missed + ROUNDS_EVERY - began) / SECOND);
                        self.tally.measure("Percent of the time allowed", used);
                    }
                    return reached;
                }
                Ok(_) => {}
            }
        }
    }
}
