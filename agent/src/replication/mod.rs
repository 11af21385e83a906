//! The gate, the reconciler and the actions of a data member in the `replication` topology.

pub mod act;
mod actions;
mod drain;
mod gate;
pub mod model;
pub mod observe;
pub mod plan;
mod readonly_clients;
mod reconciler;
mod records;
pub mod switchover;
pub mod sync_bar;

pub use self::actions::perform;
pub use self::drain::{hand_over, hold_failover};
pub use self::gate::Gate;
pub use self::reconciler::Reconciler;
