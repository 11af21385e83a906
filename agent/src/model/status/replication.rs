//! A data member's part of `status`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Endpoint, ServerVersion, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ReplicationReport {
    /// When the other members were last asked. A settled group is asked seldom.
    pub surveyed_at: Timestamp,
    /// The running primary that the group agrees on.
    pub primary: Option<Endpoint>,
    pub epoch: u64,
    /// The `replica-priority` that this member's config asks for.
    pub priority: Option<u32>,
    pub members: Vec<MemberReport>,
    pub sentinels_listed: usize,
    pub sentinels_answering: usize,
    /// How many of them name `primary`.
    pub sentinels_agreeing: usize,
    /// The target of a switchover that is under way.
    pub handover_to: Option<Endpoint>,
    /// Present where a Lease decides the failovers.
    pub lease: Option<LeaseReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LeaseReport {
    pub holder: Option<Endpoint>,
    /// The members that may replicate from it.
    pub followers: Vec<Endpoint>,
    /// The holder refuses writes unless a follower is in step.
    pub protected: bool,
    /// If not, a trouble says why.
    pub can_fail_over: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct MemberReport {
    pub endpoint: Option<Endpoint>,
    pub state: MemberState,
    pub version: Option<ServerVersion>,
    pub follows: Option<Endpoint>,
    pub offset: Option<u64>,
    pub keys: Option<u64>,
    /// Whatever is out of the ordinary, in words.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum MemberState {
    Primary,
    Replica,
    Syncing,
    Unlinked,
    Gated,
    Left,
    #[default]
    #[serde(other)]
    Silent,
}

impl fmt::Display for ReplicationReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.primary {
            Some(primary) => write!(f, "primary {primary}, epoch {}", self.epoch)?,
            None => write!(f, "no agreed primary, epoch {}", self.epoch)?,
        }
        if self.sentinels_listed > 0 {
            let (agreeing, listed) = (self.sentinels_agreeing, self.sentinels_listed);
            write!(f, ", named by {agreeing} of {listed} Sentinels")?;
            if self.sentinels_answering < listed {
                write!(f, " ({} not answering)", listed - self.sentinels_answering)?;
            }
        }
        if let Some(lease) = &self.lease {
            let can = if lease.can_fail_over { "can" } else { "cannot" };
            write!(f, ", {can} fail over by its Lease")?;
        }
        if let Some(target) = &self.handover_to {
            write!(f, ", switching over to {target}")?;
        }
        write!(f, ", as of {}", self.surveyed_at)
    }
}
