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

impl MemberState {
    fn as_str(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Replica => "replica",
            Self::Syncing => "syncing",
            Self::Unlinked => "unlinked",
            Self::Gated => "gated",
            Self::Left => "left",
            Self::Silent => "silent",
        }
    }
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
                write!(f, " ({} silent)", listed - self.sentinels_answering)?;
            }
        }
        if let Some(lease) = &self.lease {
            let can = if lease.can_fail_over { "can" } else { "cannot" };
            write!(f, ", {can} fail over by its Lease")?;
        }
        if let Some(target) = &self.handover_to {
            write!(f, ", switching over to {target}")?;
        }
        write!(f, ", as of {}", self.surveyed_at)?;
        let name = |member: &MemberReport| {
            member.endpoint.as_ref().map_or_else(String::new, Endpoint::to_string)
        };
        let width = self.members.iter().map(|member| name(member).len()).max().unwrap_or(0);
        for member in &self.members {
            let facts = [
                member.version.map(|version| version.to_string()),
                member.keys.map(|keys| format!("{keys} keys")),
                member.offset.map(|offset| format!("offset {offset}")),
                (member.follows.as_ref())
                    .filter(|&upstream| Some(upstream) != self.primary.as_ref())
                    .map(|upstream| format!("follows {upstream}")),
            ];
            let facts: Vec<_> = facts.into_iter().flatten().chain(member.notes.clone()).collect();
            let state = member.state.as_str();
            let line = format!("{:width$}  {state:8}  {}", name(member), facts.join(", "));
            write!(f, "\n  {}", line.trim_end())?;
        }
        Ok(())
    }
}
