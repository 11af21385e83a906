//! The loops, each owning its state.

pub mod cluster;
pub mod data_files;
pub mod live_config;
pub mod replication;
pub mod role_label;
pub mod rotate;
pub mod sentinel;
pub mod slots;

mod pass;

pub use pass::Pass;
