//! One change to a server, a Sentinel or this member's state file. Each is safe to repeat.

use std::fmt;

use crate::model::address::Endpoint;
use crate::model::problem::Problem;
use crate::model::state::replication::{Membership, SwitchoverRecord, Term};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Record(Term),
    RecordSwitchover(Option<SwitchoverRecord>),
    RecordMembership(Membership),
    RecordElectable {
        run_id: String,
    },
    RecordBarred {
        run_id: String,
    },
    RecordStoppedAhead(bool),
    /// Links this member's data files into `set-aside/`, where a full sync leaves them alone.
    KeepFiles {
        replication_id: String,
        why: Problem,
    },
    /// Skipped if the server has restarted since it was seen.
    SetPriority {
        server: Endpoint,
        run_id: String,
        priority: u32,
    },
    /// Skipped if the server has become a primary since it was seen.
    Follow {
        server: Endpoint,
        primary: Endpoint,
    },
    Demote {
        server: Endpoint,
        primary: Endpoint,
    },
    Promote {
        server: Endpoint,
    },
    /// Makes the primary `from` follow `to`. It fails if a client has written to `from` after the
    /// offset, or with no offset, if `from` has any key.
    TakeRole {
        from: Endpoint,
        to: Endpoint,
        unwritten_since: Option<u64>,
    },
    /// `listed_as` is the target's address in the primary's `INFO`, the only one that it accepts.
    FailOver {
        from: Endpoint,
        to: Endpoint,
        listed_as: Endpoint,
        /// The shortest of the Sentinels' own, which this pod's settings need not know.
        down_after: Option<std::time::Duration>,
    },
    AbortFailover {
        server: Endpoint,
    },
    DropClients {
        server: Endpoint,
    },
    /// Skipped if that Sentinel has moved past `epoch`: a second failover would undo the first.
    AskFailover {
        sentinel: Endpoint,
        epoch: u64,
    },
    /// Keeps a Sentinel from starting a failover by itself, or lets it again.
    SetHold {
        sentinel: Endpoint,
        quorum: u16,
        held: bool,
    },
    Forget {
        sentinel: Endpoint,
    },
    Register {
        sentinel: Endpoint,
        primary: Endpoint,
    },
}

/// What a member that has left follows: a closed port on its own host. Its own port will not do,
/// as a server blocks for seconds while it waits for its own reply.
pub fn nowhere(server: &Endpoint) -> Endpoint {
    Endpoint::new(server.host.clone(), 1)
}

impl Step {
    /// Whether it only writes the state file.
    pub fn is_record(&self) -> bool {
        matches!(
            self,
            Self::Record(_)
                | Self::RecordSwitchover(_)
                | Self::RecordMembership(_)
                | Self::RecordElectable { .. }
                | Self::RecordBarred { .. }
                | Self::RecordStoppedAhead(_)
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record(term) => write!(f, "record epoch {}", term.epoch),
            Self::RecordSwitchover(_) => write!(f, "record the handover"),
            Self::RecordMembership(_) => write!(f, "record who is a member"),
            Self::RecordElectable { .. } => write!(f, "record the completed sync"),
            Self::RecordBarred { .. } => write!(f, "record the full sync"),
            Self::RecordStoppedAhead(_) => write!(f, "record whether a replica is behind"),
            Self::KeepFiles { .. } => write!(f, "set the data files aside"),
            Self::TakeRole { from, .. } => write!(f, "take the primary's role back from {from}"),
            Self::SetHold { sentinel, held: true, .. } => {
                write!(f, "keep Sentinel {sentinel} from failing over")
            }
            Self::SetHold { sentinel, .. } => write!(f, "let Sentinel {sentinel} fail over again"),
            Self::SetPriority { server, priority, .. } => {
                write!(f, "set the priority of {server} to {priority}")
            }
            Self::Follow { server, primary } if *primary == nowhere(server) => {
                write!(f, "detach {server}")
            }
            Self::Follow { server, primary } => write!(f, "make {server} follow {primary}"),
            Self::Demote { server, primary } => write!(f, "demote {server} to follow {primary}"),
            Self::Promote { server } => write!(f, "promote {server}"),
            Self::FailOver { from, to, .. } => write!(f, "move the primary from {from} to {to}"),
            Self::AbortFailover { server } => write!(f, "abort the failover on {server}"),
            Self::DropClients { server } => write!(f, "drop the clients of {server}"),
            Self::AskFailover { sentinel, .. } => write!(f, "ask Sentinel {sentinel} to fail over"),
            Self::Forget { sentinel } => {
                write!(f, "make Sentinel {sentinel} forget the old primary")
            }
            Self::Register { sentinel, primary } => {
                write!(f, "make Sentinel {sentinel} monitor {primary}")
            }
        }
    }
}
