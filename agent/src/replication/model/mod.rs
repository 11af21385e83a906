//! A primary and its replicas: what each member stores, and a survey of all of them.

pub mod lease;
mod node;
mod server;
mod step;
mod survey;

pub use self::node::{Agent, Node, Presence};
pub use self::server::{Failover, Server};
pub use self::step::{Step, nowhere};
pub use self::survey::{SentinelConsensus, Survey, Unwritten};

/// The `replica-priority` of a server whose config sets none.
pub const DEFAULT_PRIORITY: u32 = 100;
