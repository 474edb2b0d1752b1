//! The agent on a kernel that has what production uses: krbd, kernel CephFS, VLANs and bonds.

mod agent;
mod network;
mod volumes;
