//! Checks samples, whole and then ever more damaged.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::sample::Sample;
use crate::values;

#[derive(Clone, Debug)]
enum Damage {
    Truncate,
    Remove,
    Replace(Vec<u8>),
    Fill(u8),
    FlipBit(u8),
}

impl Damage {
    fn strategy() -> impl Strategy<Value = Self> {
        prop_oneof![
            1 => Just(Self::Truncate),
            1 => Just(Self::Remove),
            1 => values::bytes().prop_map(Self::Replace),
            1 => select(&[0, 0xff][..]).prop_map(Self::Fill),
            4 => (0..8u8).prop_map(Self::FlipBit),
        ]
    }

    fn apply(self, input: &mut Vec<u8>, place: Index, length: usize) {
        let start = place.index(input.len() + 1);
        let span = start..input.len().min(start + length);
        match self {
            Self::Truncate => input.truncate(start),
            Self::Remove => drop(input.drain(span)),
            Self::Replace(bytes) => drop(input.splice(span, bytes)),
            Self::Fill(byte) => input[span].fill(byte),
            Self::FlipBit(bit) => {
                input.iter_mut().skip(start).take(1).for_each(|it| *it ^= 1 << bit)
            }
        }
    }
}

pub fn play(samples: impl Strategy<Value = Sample>, check: fn(&[u8])) {
    // Every run has the same cases. Finding new ones is the fuzzer's job.
    let config = ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let damages = vec((Damage::strategy(), any::<Index>(), 0..=8usize), 0..16);
    proptest!(config, |(sample in samples, damages in damages)| {
        let mut input = sample.verified();
        check(&input);
        for (damage, place, length) in damages {
            damage.apply(&mut input, place, length);
            check(&input);
        }
    });
}
