//! What was released under `picket_api::daemon` is still found there. It has only to compile:
//! cargo-semver-checks does not follow a re-export from another crate.

#![cfg(feature = "daemon")]

#[expect(unused_imports)]
use picket_api::daemon::{
    client::{call, connect, describe, describe_watch, watch},
    clip,
    endpoint::{Readiness, listen, register, serve},
    logging::{LogFormat, start},
    run, until_one_ends,
};
