//! Runs `kubectl picket`.
