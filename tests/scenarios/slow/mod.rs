//! The stories that only `make test-all` plays.

mod cleanup;
mod guest_cleanup;
mod replacement;
mod shapes;
