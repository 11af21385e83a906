//! One change to a server, a Sentinel or this member's state file. Each is safe to repeat.

use std::fmt;

use super::Server;
use super::lease::{Fence, Login};
use crate::model::data_files::Position;
use crate::model::state::lease::{LeaseRecord, LeaseState};
use crate::model::state::replication::{Membership, ReplicationState, SwitchoverRecord, Term};
use crate::model::{Endpoint, Problem};
use crate::sentinel::model::Hello;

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
    RecordFollowing(bool),
    /// Lets this primary prove after a restart that its AOF is ahead of a lagging replica.
    RecordWritten(Position),
    RecordLease(Option<LeaseState>),
    /// Fails unless the Lease still has this version.
    WriteLease {
        version: Option<String>,
        record: LeaseRecord,
    },
    SetFence(Fence),
    /// Leaves this server the replication users of these members only. The others lose their links.
    Admit(Vec<Endpoint>),
    /// The server logs in anew. With `Locked` it is also detached.
    SetLogin {
        server: Endpoint,
        login: Login,
    },
    /// Asks that member's agent to look at the group.
    Nudge(Endpoint),
    /// Removes the permit that `promote` left for the gate.
    ClearPermit,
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
    /// Waits, for 2.5 s at most, until the primary Service leads to no server.
    AwaitEmptyService,
    /// `listed_as` is the target's address in the primary's `INFO`, the only one that it accepts.
    FailOver {
        from: Endpoint,
        to: Endpoint,
        listed_as: Endpoint,
        /// The shortest `down-after` that the Sentinels report. This pod's settings may differ.
        down_after: Option<std::time::Duration>,
    },
    AbortFailover {
        server: Endpoint,
    },
    DropClients {
        server: Endpoint,
    },
    /// Closes the connections of the clients whose writes this replica has refused.
    DropWriters,
    /// Pauses this server's writes for `fence::PAUSE`, or ends that early.
    Fence(bool),
    /// Skipped if that Sentinel has moved past `epoch`: a second failover would undo the first.
    AskFailover {
        sentinel: Endpoint,
        epoch: u64,
    },
    /// Skipped if that Sentinel is failing over, or has moved past the hello's `replaces_epoch`.
    Announce {
        sentinel: Endpoint,
        hello: Hello,
    },
    /// Stops a Sentinel from starting a failover by itself, or allows that again.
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
    /// `Forget` and `Register` in one, which keeps the name and timings that an operator chose.
    Repoint {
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
    pub fn record_written(server: &Server) -> Self {
        let (replication_id, offset) = (server.id.clone(), server.offset);
        Self::RecordWritten(Position { replication_id, offset, exact: false })
    }

    /// Makes this step's change to the state file, if it has one.
    pub fn record(&self, state: &mut ReplicationState) {
        match self {
            Self::Record(term) => state.record(term),
            Self::RecordSwitchover(record) => state.handover.clone_from(record),
            Self::RecordMembership(entry) => state.learn(entry),
            Self::RecordElectable { run_id } => state.record_electable(run_id),
            Self::RecordBarred { run_id } => state.record_barred(run_id),
            Self::RecordStoppedAhead(ahead) => state.stopped_ahead = *ahead,
            Self::RecordFollowing(following) => state.following = *following,
            Self::RecordWritten(position) => state.written = Some(position.clone()),
            Self::RecordLease(lease) => state.lease.clone_from(lease),
            Self::KeepFiles { replication_id, .. } => state.files_kept.clone_from(replication_id),
            _ => {}
        }
    }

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
                | Self::RecordFollowing(_)
                | Self::RecordWritten(_)
                | Self::RecordLease(_)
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
            Self::RecordWritten(_) => write!(f, "record how far the primary has written"),
            Self::RecordFollowing(_) => write!(f, "record whether this member is in step"),
            Self::RecordLease(_) => write!(f, "keep a copy of the Lease"),
            Self::WriteLease { record, .. } => write!(f, "write the Lease: {record}"),
            Self::SetFence(fence) => {
                write!(f, "set min-replicas-to-write to {}", fence.min_replicas)
            }
            Self::Admit(members) if members.is_empty() => write!(f, "let no member replicate"),
            Self::Admit(members) => {
                let members: Vec<_> = members.iter().map(Endpoint::to_string).collect();
                write!(f, "let only {} replicate", members.join(", "))
            }
            Self::SetLogin { server, login: Login::Locked } => {
                write!(f, "stop {server} from replicating")
            }
            Self::SetLogin { server, .. } => write!(f, "give {server} its replication user"),
            Self::Nudge(member) => write!(f, "notify the agent of {member}"),
            Self::DropWriters => write!(f, "drop the clients that write to this replica"),
            Self::Fence(true) => write!(f, "pause writes"),
            Self::Fence(false) => write!(f, "end the pause of writes"),
            Self::ClearPermit => write!(f, "take back the permit to start"),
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
            Self::AwaitEmptyService => write!(f, "wait for the primary to leave its Service"),
            Self::Announce { sentinel, hello } => {
                write!(f, "tell Sentinel {sentinel} that {} is the primary", hello.primary)
            }
            Self::FailOver { from, to, .. } => write!(f, "move the primary from {from} to {to}"),
            Self::AbortFailover { server } => write!(f, "abort the failover on {server}"),
            Self::DropClients { server } => write!(f, "drop the clients of {server}"),
            Self::AskFailover { sentinel, .. } => write!(f, "ask Sentinel {sentinel} to fail over"),
            Self::Forget { sentinel } => {
                write!(f, "make Sentinel {sentinel} forget the old primary")
            }
            Self::Register { sentinel, primary } | Self::Repoint { sentinel, primary } => {
                write!(f, "make Sentinel {sentinel} monitor {primary}")
            }
        }
    }
}
