//! What a Sentinel's agent does next. Sentinel detects failures and elects; the agent only tells
//! it what to monitor, and when to forget or restart.

pub mod action;
mod leave;
mod monitor;
pub mod reconciler;
#[cfg(test)]
mod tests;
mod troubles;
mod turns;

use std::time::Duration;

use super::model::{Monitor, Survey};
use crate::model::sentinel::{Followers, managed_group, tuning};
use crate::model::{Cause, Endpoint, Problem, Settings};

pub use self::leave::{leave_obstacle, staying};
pub use self::monitor::primary_to_monitor;
pub use self::troubles::troubles;
pub use self::turns::{Turn, attached_replicas, is_whole, turn};

/// A switchover may itself be waiting for this Sentinel, so the wait for it is limited.
const WAIT_FOR_HANDOVER: Duration = Duration::from_secs(10);
const END_HOLD_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Monitor(Endpoint),
    /// Stop monitoring an address from which no failover can lead to the real primary.
    Remove,
    Tune,
    /// Block failovers, as another Sentinel already does. The value is the normal quorum.
    Hold(u16),
    /// Forget members that are gone.
    Reset,
    /// Load what a running Sentinel cannot: a certificate, a password, a member's new address.
    Restart,
    /// Make another Sentinel monitor the primary.
    Register {
        sentinel: Endpoint,
        primary: Endpoint,
    },
    /// Record that this Sentinel has left, and make it stop monitoring. One that cannot be reached
    /// is only forgotten, and if it runs, its next hello brings it back.
    Dismiss(Option<Endpoint>),
    /// As `Reset`, for a `leave`. Without an address, it is this pod's own Sentinel.
    Forget(Option<Endpoint>),
    RecordFollowers(Followers),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    Done,
    Wait(Problem),
    /// Take the step once it has been the plan for this long without a break.
    Do(Step, Duration),
}

/// What only this pod knows about its Sentinel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Local {
    pub run_id: String,
    pub quorum_ok: bool,
    pub restart_needed: bool,
    /// The served certificate expires so soon that waiting is riskier than a restart.
    pub expiring: bool,
    pub supervised: bool,
}

impl Step {
    /// Whether it takes this Sentinel out of service for a moment.
    pub fn needs_turn(&self) -> bool {
        matches!(self, Self::Reset | Self::Restart)
    }
}

pub fn next(settings: &Settings, survey: &Survey, local: &Local) -> Plan {
    let departed = survey.own().is_none() && survey.has_departed(&local.run_id);
    if departed {
        let detail = "this Sentinel was made to leave its group";
        return Plan::Wait(Problem::new(
            Cause::Left,
            detail,
            "stop its pod, or run `redis-agent join`",
        ));
    }
    let handing_over = survey.member_agents().any(|(_, agent)| agent.hands_over);
    let delay = if handing_over { WAIT_FOR_HANDOVER } else { Duration::ZERO };
    let has_lease = survey.member_agents().any(|(_, agent)| agent.has_lease);
    let repair = match survey.own() {
        _ if !settings.group.auto_join || settings.group.name.is_none() => Plan::Done,
        Some(_) if has_lease => Plan::Do(Step::Remove, Duration::ZERO),
        None if has_lease => Plan::Wait(Problem::new(
            Cause::NotMonitoring,
            "a member still uses a Lease for failover",
            "wait until every member has `sentinels` in place of `lease`",
        )),
        None => match primary_to_monitor(survey) {
            Ok(primary) => Plan::Do(Step::Monitor(primary), delay),
            Err(problem) => Plan::Wait(problem),
        },
        Some(own) if monitor::monitors_wrong_primary(survey, own) => {
            Plan::Do(Step::Remove, own.down_after.saturating_mul(2).max(delay))
        }
        // The primary's agent normally ends a hold. This covers one that does not know about it.
        Some(own) if own.held && primary_stays(survey, own) => Plan::Do(Step::Tune, END_HOLD_AFTER),
        Some(own) if own.held => Plan::Done,
        Some(own) if missed_a_hold(survey, own) => Plan::Do(Step::Hold(own.quorum), Duration::ZERO),
        Some(own) if is_untuned(settings, own) => Plan::Do(Step::Tune, Duration::ZERO),
        Some(own) => turns::prune(survey, own, !settings.group.sentinels.is_empty()),
    };
    // An old certificate may be what blocks the repair, so a restart does not wait for it.
    match repair {
        Plan::Done | Plan::Wait(_) if local.restart_needed => turns::restart(survey, local),
        repair => repair,
    }
}

/// Whether this Sentinel's own view shows that `next` has nothing to do, which saves asking the
/// rest of the group.
pub fn is_at_rest(settings: &Settings, own: Option<&Monitor>, local: &Local) -> bool {
    let group = &settings.group;
    let is_whole = |own: &Monitor| {
        own.watched.is_up()
            && own.watched.says_primary
            && own.replicas.iter().all(|replica| !turns::has_strayed(own, replica))
            && own.sentinels.iter().all(|sentinel| !sentinel.down)
            && (group.sentinels.is_empty() || own.voters() == group.sentinels.len())
            && own.addressless_sentinels == 0
            && !own.held
            && !is_untuned(settings, own)
    };
    !local.restart_needed && (!group.auto_join || group.name.is_none() || own.is_some_and(is_whole))
}

/// Whether the primary runs, and its agent says that it is not draining.
fn primary_stays(survey: &Survey, own: &Monitor) -> bool {
    !survey.views().could_fail_over()
        && survey.member_at(&own.primary).is_some_and(|member| {
            member.is_primary
                && member.agent.as_ref().is_some_and(|it| it.announce.is_some() && !it.busy)
        })
}

/// One Sentinel without the hold is enough for a failover, as the others still vote.
fn missed_a_hold(survey: &Survey, own: &Monitor) -> bool {
    let is_held = |other: &Monitor| other.held && other.primary == own.primary;
    !own.watched.is_up() && survey.views().monitors().any(is_held)
}

fn is_untuned(settings: &Settings, own: &Monitor) -> bool {
    let found = [own.quorum.into(), own.down_after.as_millis(), own.failover_timeout.as_millis()];
    managed_group(settings).is_some() && found != tuning(settings).map(|(_, value)| value)
}
