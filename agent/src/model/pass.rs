//! What a topology's reconciler gives back to the loop that calls it.

use std::time::Duration;

use super::assessment::RoleAssessment;

pub struct ReconcileResult {
    /// The loop fills in `run_id`.
    pub assessment: RoleAssessment,
    pub again_in: Duration,
}
