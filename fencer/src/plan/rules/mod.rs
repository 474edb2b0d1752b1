//! One file for each promise of `docs/safety.md` that a rule can keep.
//!
//! A rule gives a permit, or says what to wait for. A permit's fields are private, so only its rule
//! can make one, and what needs it cannot be done without.

pub mod fence_first;
pub mod fresh_evidence;
pub mod no_stampede;
pub mod one_reboot;
pub mod only_fenced;
pub mod only_lost_daemons;
pub mod only_sick;
pub mod only_stateless;
pub mod quorum_sample;
pub mod right_addresses;
pub mod unfence_on_proof;
