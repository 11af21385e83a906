//! One look at a whole cluster, and changes to nodes.conf.

pub mod nodes_file;
mod survey;

pub use self::survey::{Absence, Peer, Server, Survey};
