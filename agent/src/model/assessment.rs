//! This server's place in its group, as the latest reconcile pass judged it.

use std::time::Duration;

use super::status::backup::StandbyReport;
use super::status::cluster::ClusterReport;
use super::status::replication::ReplicationReport;
use super::status::sentinel::SentinelReport;
use super::{Endpoint, Problem, Role};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleAssessment {
    /// The `run_id` of the assessed server. The assessment is void once the server restarts.
    pub run_id: String,
    /// The role that the group agrees on. Without it the agent does not say `primary`.
    pub confirmed_role: Option<Role>,
    /// Why the server should get no traffic.
    pub unfit: Option<Problem>,
    /// This replica's primary is away, and an operator may bring it back only once this pod is ready.
    pub awaits_operator: bool,
    /// What is wrong in the group without making this server unfit.
    pub troubles: Vec<Problem>,
    /// For a primary under Sentinel.
    pub succession: Option<Succession>,
    /// The replica that this cluster primary should hand over to, to spread the primaries.
    pub spread_to: Option<Endpoint>,
    pub cluster: Option<ClusterReport>,
    pub replication: Option<ReplicationReport>,
    pub sentinel: Option<SentinelReport>,
    pub standby: Option<StandbyReport>,
}

/// What the fence needs to know of the group, so that it can act without a survey.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Succession {
    /// The addresses by which a Sentinel may know this primary.
    pub own_addresses: Vec<Endpoint>,
    /// The members that Sentinel could promote, by the addresses that the primary lists.
    pub electable: Vec<Endpoint>,
    /// Sentinel's epoch when this member was recorded as the primary, if it has been.
    pub sentinel_epoch: Option<u64>,
}

/// What a topology's reconciler gives back to the loop that calls it.
#[derive(Debug)]
pub struct ReconcileResult {
    /// The loop fills in `run_id`.
    pub assessment: RoleAssessment,
    pub again_in: Duration,
}
