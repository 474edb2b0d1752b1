//! `kubectl picket` on a real cluster.
