//! Real faults against the real agent. Each must be reported with the right reason, and clear.

mod bad_input;
mod block_devices;
mod filesystems;
mod harmlessness;
mod links;
mod storage_path;
mod teardown;
mod volumes;
