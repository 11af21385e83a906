//! What Sentinels say.

mod survey;
mod views;

pub use self::survey::{DataMember, PeerAgent, SentinelPeer, Survey};
pub use self::views::{Answer, Consensus, Fields, Instance, Monitor, SentinelView, SentinelViews};
