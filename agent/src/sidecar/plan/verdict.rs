//! What the sidecar publishes after a reconciler's pass, also after one that failed.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::{Cause, Problem, ReconcileResult, RoleAssessment};

pub const RETRY_AFTER: Duration = Duration::from_millis(500);

/// How long a role stays confirmed while no pass succeeds.
const TRUST_FOR: Duration = Duration::from_secs(10);

pub struct Verdicts {
    last_success: Instant,
}

impl Verdicts {
    pub fn new(now: Instant) -> Self {
        Self { last_success: now }
    }

    pub fn after(
        &mut self,
        pass: Result<ReconcileResult>,
        earlier: &RoleAssessment,
        run_id: &str,
        now: Instant,
    ) -> ReconcileResult {
        match pass {
            Ok(mut pass) => {
                (self.last_success, pass.assessment.run_id) = (now, run_id.to_owned());
                pass
            }
            Err(error) => ReconcileResult {
                assessment: after_failure(earlier, run_id, &error, now - self.last_success),
                again_in: RETRY_AFTER,
            },
        }
    }
}

/// Keeps the earlier assessment, so one failed pass takes no healthy server out of its Service.
fn after_failure(
    earlier: &RoleAssessment,
    run_id: &str,
    error: &anyhow::Error,
    failing_for: Duration,
) -> RoleAssessment {
    let problem = Problem::from_error(
        error,
        Cause::ReconcileFailed,
        "the agent keeps trying; if it lasts, correct what the message names",
    );
    if earlier.run_id != run_id {
        return RoleAssessment {
            run_id: run_id.to_owned(),
            unfit: Some(problem),
            ..RoleAssessment::default()
        };
    }
    let mut assessment = earlier.clone();
    assessment.confirmed_role = assessment.confirmed_role.filter(|_| failing_for < TRUST_FOR);
    assessment.troubles.retain(|trouble| trouble.cause != problem.cause);
    assessment.troubles.push(problem);
    assessment
}
