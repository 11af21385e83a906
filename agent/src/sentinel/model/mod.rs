//! What Sentinels say.

mod hello;
mod survey;
mod views;

pub use self::hello::Hello;
pub use self::survey::{DataMember, PeerAgent, SentinelPeer, Survey};
pub use self::views::{Answer, Consensus, Fields, Instance, Monitor, SentinelView, SentinelViews};
