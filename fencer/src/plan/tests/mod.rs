//! The planner, driven through whole failovers with plain values.

mod checks;
mod clones;
mod discovery;
mod drills;
mod fence_path;
mod fencing;
mod layers;
mod lies;
mod limits;
mod long_names;
mod overrides;
mod rejoining;
mod released;
mod succession;
mod triggers;
mod verdicts;
mod what_if;
mod workloads;
mod world;
