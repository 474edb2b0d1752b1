//! The planner, driven through whole failovers with plain values.

mod checks;
mod discovery;
mod fencing;
mod rejoining;
mod verdicts;
mod workloads;
mod world;
