//! One node's false report harms no other.
