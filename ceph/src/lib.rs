//! A client for Ceph's monitors, with only what Picket needs: the address that they see a node at,
//! their blocklist, and the daemons that they take to be up.
//!
//! From the bottom: `wire` has Ceph's encoding, `frame` the framing of messenger v2, `key` and
//! `cephx` the authentication, `session` one connection, `client` the race across the monitors, and
//! `blocklist` and `daemons` the commands.

pub mod blocklist;
pub mod cephx;
mod client;
pub mod daemons;
mod error;
pub mod frame;
pub mod handshake;
mod key;
pub mod message;
mod session;
mod wire;

pub use client::{Client, Monitor};
pub use error::Error;
pub use key::{BadKey, Key, User};
pub use message::{Fsid, Reply};
