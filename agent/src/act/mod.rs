//! Carries out one step.

pub mod cluster;
pub mod full_server;
pub mod replication;
pub mod rotation;
pub mod sentinel;
pub mod set_aside;
pub mod shutdown;
pub mod slots;

mod progress;

pub use progress::Progress;
