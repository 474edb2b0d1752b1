//! Stories that are played on real Kubernetes and real Ceph, each in a lab of its own.

mod addresses;
mod by_hand;
mod control;
mod default_rook;
mod expect;
mod guest;
mod maintenance;
mod manifests;
mod power_cut;
mod refusals;
mod slow;
mod unconfirmed;
mod zombie;
