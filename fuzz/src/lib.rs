//! Properties of the parsers that read what a node or a monitor gives them.
//!
//! Each module's `samples` makes well-formed inputs from random values, which they must parse to.
//! Its `sample` draws one for the fuzzer to start from. Its `check` asserts what must hold for any
//! bytes at all.

pub mod commands;
#[cfg(test)]
mod damage;
pub mod handshake;
pub mod kernel_text;
pub mod monitor;
pub mod mountinfo;
pub mod netlink;
mod sample;
mod values;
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
                super::damage::play(super::$name::samples(), super::$name::check);
            })*
        }
    };
}

parsers!(commands, handshake, kernel_text, monitor, mountinfo, netlink, vol_data);
