//! Which folder a lab has, and how many scenarios are played at once.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::env;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

/// Held while waiting for a place, and by a test that has the machine to itself.
static QUEUE: Mutex<()> = Mutex::new(());
static TAKEN: Mutex<BTreeSet<u8>> = Mutex::new(BTreeSet::new());
static FREED: Condvar = Condvar::new();
static COMPACT: Mutex<()> = Mutex::new(());

thread_local! {
    /// The place of the scenario that this thread plays.
    static PLACE: Cell<u8> = const { Cell::new(1) };
}

/// Where the lab keeps its state and logs while it is up: `.lab`, or `.lab-NAME` with
/// `PICKET_LAB=NAME`. In a scenario, it is the folder of that scenario's lab.
pub fn folder() -> PathBuf {
    let name = env::var("PICKET_LAB").unwrap_or_default();
    picket_image::checkout().join(folder_name(&name, PLACE.get()))
}

/// The value of `PICKET_LAB` that leads another process to [`folder`]. The usual lab has none.
pub fn name() -> Option<String> {
    Some(folder().file_name()?.to_str()?.strip_prefix(".lab-")?.to_owned())
}

fn folder_name(name: &str, place: u8) -> String {
    // The folder is removed with the lab, so a name must not lead anywhere else.
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let place = if place > 1 { place.to_string() } else { String::new() };
    let parts = [".lab", &name, &place].into_iter().filter(|part| !part.is_empty());
    Vec::from_iter(parts).join("-")
}

/// Waits until no scenario is being played, and lets none start while this is held. A test that
/// does without [`crate::scenario`] holds it while it has a lab.
pub fn take_turn() -> MutexGuard<'static, ()> {
    let turn = lock(&QUEUE);
    drop(FREED.wait_while(lock(&TAKEN), |taken| !taken.is_empty()));
    turn
}

/// Waits until no other scenario has a compact lab. Each runs three control planes, and several
/// of them on two cores starve one another until Leases run out.
pub(crate) fn take_compact_turn() -> MutexGuard<'static, ()> {
    lock(&COMPACT)
}

/// One of the `PICKET_LABS` places for a lab. Until it is dropped, [`folder`] is that lab's.
pub(crate) struct Place(u8);

impl Place {
    pub fn take() -> Result<Self> {
        let places = env::var("PICKET_LABS").map_or(Ok(NonZeroU8::MIN), |text| text.parse());
        Ok(Self::among(places.context("PICKET_LABS must be a number of labs, from 1")?))
    }

    fn among(places: NonZeroU8) -> Self {
        let _turn = lock(&QUEUE);
        let mut taken = lock(&TAKEN);
        loop {
            if let Some(free) = (1..=places.get()).find(|&place| taken.insert(place)) {
                PLACE.set(free);
                return Self(free);
            }
            taken = FREED.wait(taken).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        PLACE.set(1);
        lock(&TAKEN).remove(&self.0);
        FREED.notify_all();
    }
}

/// A scenario that fails by panicking does not fail the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn every_folder_is_beside_the_usual_one() {
        let names = [("", 1), ("", 2), ("2", 1), ("mine", 3), ("../x", 1)];
        assert_eq!(
            names.map(|(name, place)| folder_name(name, place)),
            [".lab", ".lab-2", ".lab-2", ".lab-mine-3", ".lab----x"]
        );
    }

    #[test]
    fn no_two_scenarios_share_a_folder_and_none_is_beside_one_that_has_the_machine() {
        let (in_use, places) = (Mutex::new(BTreeSet::new()), NonZeroU8::new(3).unwrap());
        let play = |round| {
            if round % 10 == 0 {
                let _turn = take_turn();
                thread::yield_now();
                assert!(lock(&in_use).is_empty());
            } else {
                let _place = Place::among(places);
                assert!(lock(&in_use).insert(folder()));
                thread::yield_now();
                assert!(lock(&in_use).len() <= 3);
                lock(&in_use).remove(&folder());
            }
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..100).for_each(play));
            }
        });
    }
}
