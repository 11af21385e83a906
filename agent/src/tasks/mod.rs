//! The loops, each owning its state.

pub mod actions;
mod aof_gap;
pub mod cluster;
pub mod data_files;
pub mod drain;
pub mod eye;
pub mod gate;
mod kept_links;
pub mod launch;
pub mod live_config;
mod pass;
pub mod reconcile;
pub mod reload;
pub mod replication;
pub mod role_label;
pub mod rotate;
pub mod sentinel;
pub mod sidecar;
pub mod slots;
mod streak;
pub mod supervise;
pub mod topology;

pub use pass::Pass;
