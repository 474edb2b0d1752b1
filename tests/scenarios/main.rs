//! Stories that are played on real Kubernetes and real Ceph, each in a lab of its own.

mod by_hand;
mod control;
mod stand_ins;
mod teardown;
