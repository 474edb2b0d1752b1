//! The real API server accepts every shipped manifest.
