//! A real Prometheus that scrapes both daemons.
