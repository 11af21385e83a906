//! This server's place in its group, as the latest reconcile pass judged it.

use super::info::Role;
use super::problem::Problem;
use super::status::cluster::ClusterReport;
use super::status::replication::ReplicationReport;
use super::status::sentinel::SentinelReport;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleAssessment {
    /// The run of the server that was judged. A verdict on another run counts for nothing.
    pub run_id: String,
    /// The role that the group agrees on. Without it the agent does not say `primary`.
    pub confirmed_role: Option<Role>,
    /// Why the server should get no traffic.
    pub unfit: Option<Problem>,
    /// What is wrong in the group without making this server unfit.
    pub troubles: Vec<Problem>,
    pub cluster: Option<ClusterReport>,
    pub replication: Option<ReplicationReport>,
    pub sentinel: Option<SentinelReport>,
}
