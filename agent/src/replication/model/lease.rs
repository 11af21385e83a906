//! What the sidecar reads before it decides on the Lease.

use super::{Server, Survey};
use crate::model::Endpoint;
use crate::model::state::lease::LeaseRecord;

/// One read of the Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    /// Absent if the Lease does not exist.
    pub version: Option<String>,
    pub record: Option<LeaseRecord>,
}

/// The server settings that make up the fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence {
    pub min_replicas: u64,
    pub max_lag: u64,
    pub ping_period: u64,
}

/// This member's server, with what decides whether it takes writes.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnServer {
    pub server: Server,
    pub fence: Fence,
    /// The members whose replication users it has, sorted.
    pub admitted: Vec<Endpoint>,
    /// One of those users differs from the group's replication user, such as in its passwords.
    pub has_stale_user: bool,
    pub has_sentinels: bool,
}

/// Who a server logs in to its primary as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Login {
    /// The group's replication user, as without a Lease.
    #[default]
    Shared,
    Own,
    /// A user that exists nowhere, so the server cannot replicate.
    Locked,
}

#[derive(Debug)]
pub struct LeaseView {
    /// It is read first, so a write succeeds only if the record was the same throughout.
    pub lease: Result<Lease, String>,
    /// Absent at the gate.
    pub own: Option<OwnServer>,
    /// Left out where the decision does not need it.
    pub survey: Option<Survey>,
    /// Of the servers that answered.
    pub logins: Vec<(Endpoint, Login)>,
}

impl Default for Fence {
    /// Those of a server whose config sets none.
    fn default() -> Self {
        Self { min_replicas: 0, max_lag: 10, ping_period: 10 }
    }
}

impl Login {
    /// `prefix` is `credentials::follower_prefix`.
    pub fn user(self, prefix: &str, member: &Endpoint) -> String {
        match self {
            Self::Shared => prefix.trim_end_matches(':').to_owned(),
            Self::Own => format!("{prefix}{member}"),
            Self::Locked => format!("{prefix}nobody"),
        }
    }

    pub fn of(user: &str, prefix: &str, member: &Endpoint) -> Self {
        let is_it = |login: &Self| login.user(prefix, member) == user;
        [Self::Own, Self::Locked].into_iter().find(is_it).unwrap_or_default()
    }
}

impl LeaseView {
    pub fn login(&self, member: &Endpoint) -> Option<Login> {
        self.logins.iter().find(|(of, _)| of == member).map(|(_, login)| *login)
    }
}
