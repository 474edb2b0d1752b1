//! The planner, driven through whole failovers with plain values.

mod called_off;
mod checks;
mod clones;
mod clusters;
mod discovery;
mod drills;
mod fence_path;
mod fencing;
mod layers;
mod leases;
mod leftovers;
mod lies;
mod limits;
mod long_names;
mod monitors;
mod overrides;
mod rejoining;
mod released;
mod storms;
mod succession;
mod triggers;
mod verdicts;
mod ways_out;
mod what_if;
mod workloads;
mod world;
