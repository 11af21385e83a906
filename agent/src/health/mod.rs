//! Liveness, readiness and role of this pod's server.

pub mod liveness;
pub mod local;
pub mod monitor;
pub mod plan;
pub mod port;
pub mod process;
pub mod report;
pub mod volume;
