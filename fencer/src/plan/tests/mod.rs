//! The planner, driven through whole failovers with plain values.

mod discovery;
mod fencing;
mod rejoining;
mod verdicts;
mod workloads;
mod world;
