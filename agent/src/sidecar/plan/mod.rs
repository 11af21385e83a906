//! Decisions that are the same for every topology.

pub mod clock_step;
pub mod verdict;
