//! The stories that only `make test-all` plays.

mod api_server;
mod checks;
mod cleanup;
mod drill;
mod false_alarms;
mod fence_path;
mod fencer_crash;
mod guest_cleanup;
mod late_fence;
mod manual;
mod operator;
mod protocols;
mod relapse;
mod replacement;
mod restraint;
mod shapes;
mod stand_ins;
mod storms;
mod teardown;
mod triggers;
mod two_nodes;
mod unwitnessed;
