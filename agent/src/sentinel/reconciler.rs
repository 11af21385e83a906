//! Reports on this Sentinel, and takes the planned step when it is due.

use std::time::{Duration, Instant};

use super::model::{Monitor, Survey};
use super::moved::Moved;
use super::plan::{self, Local, Plan, Turn};
use super::steps::take;
use super::{observe, options};
use crate::client::Link;
use crate::model::assessment::RoleAssessment;
use crate::model::cause::Cause;
use crate::model::info::{Info, Role};
use crate::model::pass::ReconcileResult;
use crate::model::problem::Problem;
use crate::model::secrets::Certificate;
use crate::model::sentinel::managed_group;
use crate::model::snapshot::Snapshot;
use crate::model::status::sentinel::SentinelReport;
use crate::pod::PodContext;
use crate::secrets;
use crate::store::run_dir::Mark;

const AT_REST: Duration = Duration::from_secs(2);
const UNSETTLED: Duration = Duration::from_secs(1);
const BEFORE_A_STEP: Duration = Duration::from_millis(300);
/// A Sentinel with nothing to monitor for this long is no longer part of a start.
const STARTING: Duration = Duration::from_secs(60);
const LAST_HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Reconciler {
    /// The plan's step, and since when it has been that.
    planned: Option<(Plan, Instant)>,
    /// Whether the latest report told the other agents that this one wants its turn.
    claimed: bool,
    moved: Moved,
    options: options::OptionSync,
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_act: bool,
    ) -> anyhow::Result<ReconcileResult> {
        // A pass that fails publishes nothing, so it must not leave a claim to be relied on.
        let (claimed, planned) = (std::mem::take(&mut self.claimed), self.planned.take());
        let pod = &options::tuned(pod);
        let (settings, link) = (&pod.settings, pod.local().await?);
        let group = observe::group_name(&link, settings.group.name.as_deref()).await?;
        let answer = observe::ask(&link, group.as_deref()).await?;
        let own = answer.monitor();
        if may_act {
            self.options.reconcile(pod, &link, own).await;
        }
        let mut report = report(pod, &link, snapshot.info(), group, own).await;
        let lost_track = match snapshot.info().zip(own) {
            Some((info, own)) if settings.group.auto_join => {
                self.moved.needs_restart(pod, info, own).await
            }
            _ => false,
        };
        let local = Local {
            run_id: snapshot.info().map(Info::run_id).unwrap_or_default().to_owned(),
            quorum_ok: report.quorum_ok,
            restart_needed: lost_track || secrets::restart_needed(settings, &pod.run_dir),
            expiring: is_expiring(snapshot),
            supervised: pod.run_dir.has(Mark::Supervised),
        };
        let survey = match plan::is_at_rest(settings, own, &local) {
            true => None,
            false => Some(observe::survey(pod).await?),
        };
        let mut assessment = RoleAssessment {
            confirmed_role: Some(Role::Sentinel),
            troubles: plan::troubles(&report, own, survey.as_ref()),
            ..RoleAssessment::default()
        };
        let mut again_in = AT_REST;
        if let Some(survey) = &survey {
            let next = plan::next(settings, survey, &local);
            let since = planned.filter(|(was, _)| *was == next).map_or_else(Instant::now, |p| p.1);
            again_in = if own.is_none() { BEFORE_A_STEP } else { UNSETTLED };
            match &next {
                Plan::Wait(problem) => assessment.troubles.push(problem.clone()),
                Plan::Do(step, max_wait) if may_act && since.elapsed() >= *max_wait => {
                    let turn =
                        if step.needs_turn() { plan::turn(survey, claimed) } else { Turn::Go };
                    self.claimed = turn == Turn::Claim;
                    again_in = BEFORE_A_STEP;
                    if turn == Turn::Go
                        && let Some(_lock) = pod.run_dir.try_lock_action()?
                    {
                        take(pod, &link, step).await?;
                    }
                }
                Plan::Do(..) | Plan::Done => {}
            }
            if own.is_none() && since.elapsed() > STARTING {
                again_in = AT_REST;
            }
            assessment.unfit = unfit(pod, own, survey, &next);
            assessment.troubles.retain(|trouble| Some(trouble) != assessment.unfit.as_ref());
            self.planned = Some((next, since));
        }
        report.wants_turn = self.claimed;
        assessment.sentinel = Some(report);
        Ok(ReconcileResult { assessment, again_in })
    }
}

fn is_expiring(snapshot: &Snapshot) -> bool {
    let served = snapshot.served_certificate.as_ref().and_then(|der| Certificate::parse(der).ok());
    served.is_some_and(|leaf| leaf.not_after < snapshot.at + LAST_HOUR)
}

/// A Sentinel that is behind the others would tell clients that there is no primary. While none
/// monitors the group all are ready, since the data members may be waiting for just that.
fn unfit(pod: &PodContext, own: Option<&Monitor>, survey: &Survey, next: &Plan) -> Option<Problem> {
    let behind = own.is_none() && survey.views().latest().is_some();
    match next {
        Plan::Wait(problem) if problem.cause == Cause::Left => Some(problem.clone()),
        _ if !behind || managed_group(&pod.settings).is_none() => None,
        Plan::Wait(problem) => Some(problem.clone()),
        _ => Some(Problem::new(
            Cause::NotMonitoring,
            "this Sentinel does not monitor the group yet",
            "its agent adds the monitor unless it is paused",
        )),
    }
}

async fn report(
    pod: &PodContext,
    link: &Link,
    info: Option<&Info>,
    group: Option<String>,
    own: Option<&Monitor>,
) -> SentinelReport {
    let idle = SentinelReport {
        tilt: info.is_some_and(|info| info.is("sentinel_tilt", "1")),
        expected_peers: pod.settings.group.sentinels.len(),
        group,
        ..SentinelReport::default()
    };
    let Some(own) = own else { return idle };
    SentinelReport {
        primary: Some(own.primary.clone()),
        primary_down: own.watched.down,
        epoch: own.epoch,
        failover_in_progress: own.failover_in_progress,
        known_replicas: own.replicas.len(),
        quorum: own.quorum,
        quorum_ok: link.run(redis::cmd("SENTINEL").arg("CKQUORUM").arg(&idle.group)).await.is_ok(),
        known_peers: own.voters(),
        ..idle
    }
}
