//! The gate, the reconciler and the actions of a data member in the `replication` topology.

mod actions;
mod drain;
mod gate;
mod reconciler;
mod records;
mod stragglers;
mod switch;
pub mod sync_bar;

pub use self::actions::perform;
pub use self::drain::{hand_over, hold_failover};
pub use self::gate::Gate;
pub use self::reconciler::Reconciler;
