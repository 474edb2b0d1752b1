//! A well-formed input, together with what it has to parse to.

use std::fmt;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

type Assertion = dyn Fn(&[u8]);

pub struct Sample {
    input: Vec<u8>,
    /// It runs in the test and not in the strategy, where a failure would not be shrunk.
    assertion: Box<Assertion>,
}

impl Sample {
    pub fn new(input: impl Into<Vec<u8>>, assertion: impl Fn(&[u8]) + 'static) -> Self {
        Self { input: input.into(), assertion: Box::new(assertion) }
    }

    pub fn text(input: String, assertion: impl Fn(&str) + 'static) -> Self {
        Self::new(input, move |input| assertion(&String::from_utf8_lossy(input)))
    }

    /// The input, once it has parsed as it should.
    pub fn verified(self) -> Vec<u8> {
        (self.assertion)(&self.input);
        self.input
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "b\"{}\"", self.input.escape_ascii())
    }
}

/// One input, which `seed` chooses.
pub fn draw(samples: impl Strategy<Value = Sample>, seed: &mut fastrand::Rng) -> Vec<u8> {
    let rng = TestRng::from_seed(RngAlgorithm::XorShift, &seed.u128(..).to_le_bytes());
    let mut runner = TestRunner::new_with_rng(ProptestConfig::default(), rng);
    samples.new_tree(&mut runner).expect("no strategy rejects a value").current().verified()
}
