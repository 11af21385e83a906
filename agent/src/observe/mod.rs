//! Looks at this server, its peers and the Sentinels.

pub mod backlog;
pub mod cluster;
pub mod doctor;
pub mod replication;
pub mod rotation;
pub mod sentinel;

mod pod;

pub use pod::Pod;
pub mod health;
pub mod held;
pub mod liveness;
pub mod local;
mod port;
pub mod process;
pub mod volume;
