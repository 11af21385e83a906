//! A cluster as one agent sees it.

pub mod nodes_file;
mod server;
mod survey;

pub use self::server::{ClusterView, DEFAULT_FAILOVER_TIMEOUT, Replies, Server};
pub use self::survey::{OwnConfig, Peer, Scope, Survey};
