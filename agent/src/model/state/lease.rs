//! The record that a Kubernetes Lease holds, and a member's copy of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Pause, UnknownFields};
use crate::model::Endpoint;

/// It is in the state file for as long as the member uses a Lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseState {
    /// The newest record that the sidecar has read or written.
    pub record: Option<LeaseRecord>,
    /// Why the latest read failed.
    pub fault: Option<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    /// Rises with each new primary, as the members' own epochs do.
    pub epoch: u64,
    /// Rises with each write, so that a Lease which was restored from a backup is recognised.
    pub revision: u64,
    pub primary: Endpoint,
    /// The primary's replication id. Until it runs as the primary, the copy that was chosen.
    pub history: String,
    /// The only members that may replicate from the primary.
    #[serde(default)]
    pub followers: Vec<Follower>,
    /// The primary's server refuses writes unless a follower is in step.
    #[serde(default)]
    pub protected: bool,
    /// The member that has begun a takeover.
    #[serde(default)]
    pub claimed_by: Option<Endpoint>,
    /// The primary's own pause, which must outlast its pod.
    #[serde(default)]
    pub pause: Option<Pause>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Follower {
    pub member: Endpoint,
    /// It has caught up with the primary since it was listed.
    #[serde(default)]
    pub synced: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Follower {
    pub fn new(member: Endpoint) -> Self {
        Self { member, synced: false, unknown: UnknownFields::new() }
    }
}

impl LeaseRecord {
    /// The first record of an epoch.
    pub fn new(primary: Endpoint, epoch: u64, history: String) -> Self {
        let (revision, followers, protected, claimed_by, pause, unknown) = Default::default();
        Self { epoch, revision, primary, history, followers, protected, claimed_by, pause, unknown }
    }

    /// A later record ranks higher.
    pub fn rank(&self) -> (u64, u64) {
        (self.epoch, self.revision)
    }
}

impl fmt::Display for LeaseRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protection = if self.protected { "protected" } else { "not protected" };
        write!(f, "epoch {}, primary {}, {protection}", self.epoch, self.primary)?;
        for follower in &self.followers {
            let state = if follower.synced { "" } else { " (not synced)" };
            write!(f, ", follower {}{state}", follower.member)?;
        }
        self.claimed_by.iter().try_for_each(|member| write!(f, ", {member} is taking over"))
    }
}
