//! Stories that are played on real Kubernetes and real Ceph, each in a lab of its own.

mod addresses;
mod both_ways;
mod by_hand;
mod called_off;
mod compact;
mod control;
mod default_rook;
mod expect;
mod guest;
mod maintenance;
mod manifests;
mod power_cut;
mod refusals;
mod slow;
mod staying;
mod unconfirmed;
mod upgrade;
mod zombie;
