//! Decisions: from what is wanted and what was observed, to a step, a wait or done.

pub mod aof_gap;
pub mod clock_step;
pub mod cluster;
pub mod data_files;
pub mod data_needs;
pub mod doctor;
pub mod health;
pub mod live_config;
pub mod live_settings;
pub mod lost_writes;
pub mod replication;
pub mod rotation;
pub mod sentinel;
pub mod slots;
