//! One pass of the sidecar: reports on this Sentinel, and takes the planned step when it is due.

use std::mem;
use std::time::Duration;

use anyhow::Result;

use super::{Local, Plan, Step, Turn, troubles, turn};
use crate::model::sentinel::managed_group;
use crate::model::status::sentinel::SentinelReport;
use crate::model::{
    Authority, Cause, Decision, Machine, Problem, ReconcileResult, Role, RoleAssessment, Settings,
    StableFor, Tick,
};
use crate::sentinel::model::{Monitor, Survey};

const AT_REST: Duration = Duration::from_secs(2);
const UNSETTLED: Duration = Duration::from_secs(1);
const BEFORE_A_STEP: Duration = Duration::from_millis(300);
/// After this long with nothing to monitor, the group is not just starting, so poll less often.
const STARTING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Reconciler {
    planned: StableFor<Plan>,
    /// Whether the latest report told the other agents that this one wants its turn.
    claimed: bool,
    /// A step is due, so the next survey is made under the action lock.
    wants_lock: bool,
}

/// What the pod sees of its own Sentinel.
pub struct Own {
    pub monitor: Option<Monitor>,
    pub report: SentinelReport,
    pub local: Local,
}

pub struct Pass<'a> {
    state: &'a mut Reconciler,
    /// The previous state, moved out of `state` so that a failed pass leaves no claim to a turn.
    earlier: Reconciler,
    settings: &'a Settings,
    authority: Authority,
    own: Own,
    /// Whether the action lock was taken before the survey.
    pub has_lock: bool,
}

impl Reconciler {
    pub fn begin<'a>(
        &'a mut self,
        own: Own,
        settings: &'a Settings,
        authority: Authority,
    ) -> Pass<'a> {
        Pass { earlier: mem::take(self), state: self, settings, authority, own, has_lock: false }
    }
}

impl Pass<'_> {
    pub fn wants_survey(&self) -> bool {
        !super::is_at_rest(self.settings, self.own.monitor.as_ref(), &self.own.local)
    }

    pub fn wants_lock(&self) -> bool {
        self.earlier.wants_lock && self.authority.may_act()
    }
}

impl Machine for Pass<'_> {
    type Seen = Option<Survey>;
    type Step = Step;
    type Verdict = ReconcileResult;

    fn decide(
        &mut self,
        seen: Result<Option<Survey>>,
        tick: Tick,
    ) -> Result<Decision<Step, ReconcileResult>> {
        let (survey, own) = (seen?, self.own.monitor.as_ref());
        let mut assessment = RoleAssessment {
            confirmed_role: Some(Role::Sentinel),
            troubles: troubles(&self.own.report, own, survey.as_ref()),
            ..RoleAssessment::default()
        };
        let (mut again_in, mut due) = (AT_REST, None);
        if let Some(survey) = &survey {
            let next = super::next(self.settings, survey, &self.own.local);
            self.state.planned = mem::take(&mut self.earlier.planned);
            let lasted = self.state.planned.see(next.clone(), tick.now);
            again_in = if own.is_none() { BEFORE_A_STEP } else { UNSETTLED };
            match &next {
                Plan::Wait(problem) => assessment.troubles.push(problem.clone()),
                Plan::Do(step, after) if self.authority.may_act() && lasted >= *after => {
                    let turn = if step.needs_turn() {
                        turn(survey, self.earlier.claimed)
                    } else {
                        Turn::Go
                    };
                    (self.state.claimed, self.state.wants_lock) = (turn == Turn::Claim, true);
                    let lacks_only_the_lock = turn == Turn::Go && !self.earlier.wants_lock;
                    again_in = if lacks_only_the_lock { Duration::ZERO } else { BEFORE_A_STEP };
                    due = (turn == Turn::Go && self.has_lock).then(|| step.clone());
                }
                Plan::Do(..) | Plan::Done => {}
            }
            if own.is_none() && lasted > STARTING {
                again_in = AT_REST;
            }
            assessment.unfit = unfit(self.settings, own, survey, &next);
            assessment.troubles.retain(|trouble| Some(trouble) != assessment.unfit.as_ref());
        }
        assessment.sentinel =
            Some(SentinelReport { wants_turn: self.state.claimed, ..self.own.report.clone() });
        Ok(Decision::end(ReconcileResult { assessment, again_in }).after(due))
    }
}

/// A Sentinel that does not yet monitor the group would tell clients that there is no primary.
/// While none monitors it all are ready, since the data members may be waiting for ready Sentinels.
fn unfit(
    settings: &Settings,
    own: Option<&Monitor>,
    survey: &Survey,
    next: &Plan,
) -> Option<Problem> {
    let behind = own.is_none() && survey.views().latest().is_some();
    match next {
        Plan::Wait(problem) if problem.cause == Cause::Left => Some(problem.clone()),
        _ if !behind || managed_group(settings).is_none() => None,
        Plan::Wait(problem) => Some(problem.clone()),
        _ => Some(Problem::new(
            Cause::NotMonitoring,
            "this Sentinel does not monitor the group yet",
            "its agent adds the monitor unless it is paused",
        )),
    }
}
