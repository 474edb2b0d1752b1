//! The fencer names what it lacks, and recovers when it gets it.
