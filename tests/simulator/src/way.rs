//! How a seed's backends fence. Each way has seeds of its own, so that a new fault in one changes no
//! history of another.

/// From this seed on, the policy has every option on, and the ways take turns.
pub const EVERY_OPTION_FROM: u64 = 4_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Way {
    #[default]
    CsiAddons,
    Monitors,
    Both,
}

impl Way {
    pub const fn first_seed(self) -> u64 {
        match self {
            Self::CsiAddons => 0,
            Self::Monitors => 2_000_000_000,
            Self::Both => 3_000_000_000,
        }
    }

    pub(crate) fn of(seed: u64) -> Self {
        if seed >= EVERY_OPTION_FROM {
            return [Self::CsiAddons, Self::Monitors, Self::Both][(seed % 3) as usize];
        }
        let mut ways = [Self::Both, Self::Monitors].into_iter();
        ways.find(|way| seed >= way.first_seed()).unwrap_or_default()
    }

    pub(crate) fn has_key(self) -> bool {
        self != Self::CsiAddons
    }
}
