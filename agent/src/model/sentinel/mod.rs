//! What Sentinels say.

mod report;
mod views;

use serde::{Deserialize, Serialize};

pub use self::report::SentinelReport;
pub use self::views::{Answer, Consensus, Fields, Instance, Monitor, SentinelView, SentinelViews};
use super::password::Password;
use super::state::UnknownFields;
use super::wanted::Wanted;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SentinelMemory {
    /// Set by `leave`. Until `join`, this Sentinel does not monitor the group again.
    pub left: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// How a Sentinel logs in to the data servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataLogin {
    pub user: Option<String>,
    pub password: Password,
}

/// The setting, else a majority of the listed Sentinels, else a majority of the usual three.
pub fn wanted_quorum(wanted: &Wanted) -> u16 {
    let majority = match wanted.group.sentinels.len() {
        0 => 2,
        listed => u16::try_from(listed / 2 + 1).unwrap_or(u16::MAX),
    };
    wanted.sentinel.quorum.unwrap_or(majority)
}
