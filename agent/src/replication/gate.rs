//! Surveys the group until this member may start.

use std::time::Duration;

use anyhow::Result;

use super::act::{apply, persist};
use super::model::Step;
use super::observe::survey_at_gate;
use super::plan::gate::{self, Decision, GateInputs};
use crate::model::address::Endpoint;
use crate::model::cause::Cause;
use crate::model::directive::Directive;
use crate::model::launch::{LaunchRecord, Verdict};
use crate::model::problem::Problem;
use crate::model::state::replication::ReplicationState;
use crate::pod::PodContext;
use crate::pod::streak::StableFor;

/// On top of `down-after`: a round of Sentinel's `INFO`, and its election.
const SENTINEL_GRACE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Gate {
    /// By Sentinel's epoch, so that each failover gets the whole patience.
    awaiting_failover: StableFor<Option<u64>>,
}

impl Gate {
    pub async fn reconcile(&mut self, pod: &PodContext, record: &LaunchRecord) -> Result<Verdict> {
        if !pod.settings.group.auto_join {
            // What was recorded behind a gate would vouch for a start that nothing has checked.
            if let Err(error) = persist(pod, |persisted| *persisted = ReplicationState::default()) {
                tracing::warn!("{error:#}");
            }
            return Ok(unmanaged(pod, record).await);
        }
        let survey = survey_at_gate(pod, record).await?;
        let down_after = survey.sentinels.latest().map(|monitor| monitor.down_after);
        let max_wait = down_after.unwrap_or_default() + SENTINEL_GRACE;
        let inputs = GateInputs {
            permit: pod.run_dir.permit(),
            sentinel_overdue: self.awaiting_failover.of(&survey.sentinel_epoch()) > Some(max_wait),
        };
        // The pause and the priorities of an earlier handover ended with the server, or are the
        // other agents' to undo.
        let mut steps = gate::before_start(&survey);
        steps.push(Step::RecordSwitchover(None));
        let problem = match gate::decide(&survey, inputs) {
            Decision::Lead(term) => {
                tracing::info!("starting as the primary, in epoch {}", term.epoch);
                steps.insert(0, Step::Record(term));
                apply(pod, &steps).await?;
                return Ok(Verdict::Start(Vec::new()));
            }
            Decision::TakeRoleBack(take) => {
                tracing::warn!(
                    "the primary lacks writes that this member holds, and has no others"
                );
                steps.extend(take);
                apply(pod, &steps).await?;
                return Ok(Verdict::Start(Vec::new()));
            }
            Decision::Follow(primary, set_aside) => {
                apply(pod, &steps).await?;
                // Until it has synced, Sentinel must not promote it.
                let unelectable = Directive::set("replica-priority", 0);
                return Ok(start(set_aside, vec![replica_of(&primary), unelectable]));
            }
            Decision::Act(steps, mut problem) => {
                if let Err(error) = apply(pod, &steps).await {
                    problem.detail = format!("{} ({error:#})", problem.detail);
                }
                problem
            }
            Decision::Wait(problem) => problem,
        };
        if problem.cause == Cause::AwaitingFailover {
            self.awaiting_failover.see(survey.sentinel_epoch());
        }
        // The refusal is in the record now, so `promote` can stop waiting and print it.
        let is_refusal = |problem: &Problem| problem.cause == Cause::PromotionMayLoseData;
        if is_refusal(&problem) && record.problem.as_ref().is_some_and(is_refusal) {
            pod.run_dir.clear_permit()?;
        }
        Ok(Verdict::Wait(problem))
    }
}

async fn unmanaged(pod: &PodContext, record: &LaunchRecord) -> Verdict {
    if !pod.settings.group.sentinels.is_empty()
        && let Ok(survey) = survey_at_gate(pod, record).await
        && let Some((primary, set_aside)) = gate::decide_unmanaged(&survey)
    {
        return start(set_aside, vec![replica_of(&primary)]);
    }
    Verdict::Start(Vec::new())
}

fn start(set_aside: Option<Problem>, lines: Vec<Directive>) -> Verdict {
    match set_aside {
        Some(why) => Verdict::StartEmpty(why, lines),
        None => Verdict::Start(lines),
    }
}

fn replica_of(primary: &Endpoint) -> Directive {
    Directive::new("replicaof", [primary.host.to_string(), primary.port.to_string()])
}
