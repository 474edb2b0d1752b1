//! Properties of the parsers that read what a node or a monitor gives them.
//!
//! Each module's `sample` makes a well-formed input from random values, and asserts that it parses
//! to them. Its `check` asserts what must hold for any bytes at all.

pub mod handshake;
pub mod kernel_text;
pub mod monitor;
pub mod mountinfo;
pub mod netlink;
mod random;
pub mod vol_data;

use fastrand::Rng;

pub struct Parser {
    /// Its fuzz target's.
    pub name: &'static str,
    pub sample: fn(&mut Rng) -> Vec<u8>,
    pub check: fn(&[u8]),
}

macro_rules! parsers {
    ($($name:ident),*) => {
        pub const PARSERS: &[Parser] =
            &[$(Parser { name: stringify!($name), sample: $name::sample, check: $name::check }),*];

        #[cfg(test)]
        mod seeded {
            $(#[test]
            fn $name() {
                super::play(super::$name::sample, super::$name::check);
            })*
        }
    };
}

parsers!(handshake, kernel_text, monitor, mountinfo, netlink, vol_data);

/// Checks samples, whole and then ever more damaged.
#[cfg(test)]
fn play(sample: fn(&mut Rng) -> Vec<u8>, check: fn(&[u8])) {
    for seed in 0..2000 {
        let outcome = std::panic::catch_unwind(|| {
            let mut rng = Rng::with_seed(seed);
            let mut input = sample(&mut rng);
            for _ in 0..8 {
                check(&input);
                random::damage(&mut rng, &mut input);
            }
        });
        assert!(outcome.is_ok(), "seed {seed}");
    }
}
