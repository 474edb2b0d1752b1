//! The planner: from a snapshot and the time to actions. It has no client, clock or randomness.
//!
//! Its layers are declared in order, and each imports only from those before it. A test enforces
//! that. `docs/dev/architecture.md` says what each is for.

mod timing;

pub(crate) mod reason;

mod facts;

mod rules;

mod triggers;

mod protection;

mod action;

mod fence;

mod failover;

mod upkeep;

mod pass;

pub mod what_if;

pub use action::{Action, News, Plan};
pub use facts::Seen;
pub(crate) use facts::is_restored;
pub use pass::{Memory, plan};
pub use reason::{count, names};

#[cfg(test)]
mod tests;
