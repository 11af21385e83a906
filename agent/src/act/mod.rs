//! Carries out one step.

pub mod cluster;
pub mod replication;
pub mod rotation;
pub mod sentinel;
pub mod slots;

mod progress;

pub use progress::Progress;
