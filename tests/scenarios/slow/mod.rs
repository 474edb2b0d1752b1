//! The stories that only `make test-all` plays.

mod api_server;
mod cleanup;
mod fence_path;
mod fencer_crash;
mod guest_cleanup;
mod late_fence;
mod protocols;
mod relapse;
mod replacement;
mod shapes;
mod stand_ins;
mod unwitnessed;
