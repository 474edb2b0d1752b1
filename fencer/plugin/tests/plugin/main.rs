//! The real plugin against a stand-in for the API server.

mod release;
mod released;
mod server;

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-picket");
