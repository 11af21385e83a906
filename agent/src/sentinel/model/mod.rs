//! What Sentinels say.

mod survey;
mod views;

pub use self::survey::{AgentSays, DataMember, Fellow, Survey};
pub use self::views::{Answer, Consensus, Fields, Instance, Monitor, SentinelView, SentinelViews};
