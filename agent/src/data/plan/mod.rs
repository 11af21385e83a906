//! Decisions about the data files.

pub mod aof_gap;
pub mod aof_retirement;
pub mod config_change;
pub mod files;
pub mod lost_writes;
pub mod new_group;
