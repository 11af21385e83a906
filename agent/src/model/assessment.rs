//! This server's place in its group, as the latest reconcile pass judged it.

use std::time::Duration;

use super::status::cluster::ClusterReport;
use super::status::replication::ReplicationReport;
use super::status::sentinel::SentinelReport;
use super::{Problem, Role};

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
    pub cluster: Option<ClusterReport>,
    pub replication: Option<ReplicationReport>,
    pub sentinel: Option<SentinelReport>,
}

/// What a topology's reconciler gives back to the loop that calls it.
#[derive(Debug)]
pub struct ReconcileResult {
    /// The loop fills in `run_id`.
    pub assessment: RoleAssessment,
    pub again_in: Duration,
}
