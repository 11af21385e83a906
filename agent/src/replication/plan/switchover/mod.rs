//! A switchover, one step at a time. The next step follows from the record and a fresh survey,
//! so whoever finds the record can carry on.
//!
//! The server's own `FAILOVER` moves the primary, and starts and ends the write pause without the
//! agent. Beforehand Sentinel is left only the target to choose, and the primary leaves its Service,
//! so that no client reconnects to it. Afterwards Sentinel is updated.

pub mod abort;
pub mod adoption;
pub mod candidate;
pub mod machine;
pub mod steering;

use std::time::Duration;

use self::candidate::Unfit;
use super::leader::{latest_term, leader};
use super::repair::record_term;
use crate::model::state::replication::SwitchoverRecord;
use crate::model::{Cause, Problem};
use crate::replication::model::{Failover, Node, SentinelConsensus, Step, Survey};

/// How long a primary may wait for its target's answer before the agent that finds it aborts.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Do(Vec<Step>),
    Wait(Problem),
    /// The target is the agreed primary. These steps tidy up.
    Finish(Vec<Step>),
    /// The target will not become the primary. These steps undo what was changed.
    Unwind(Vec<Step>, Problem),
}

pub fn begin(survey: &Survey, from: Option<&Node>, to: &Node) -> SwitchoverRecord {
    SwitchoverRecord {
        from: from.map(|node| node.endpoint.clone()),
        to: Some(to.endpoint.clone()),
        since: survey.at,
        epoch: latest_term(survey, to).map_or(0, |term| term.epoch),
        sentinel_epoch: survey.sentinel_epoch().unwrap_or(0),
        ..SwitchoverRecord::default()
    }
}

/// The record for a switchover, unless Sentinel could not be steered to its target.
pub fn prepare(survey: &Survey, from: &Node, to: &Node) -> Result<SwitchoverRecord, Problem> {
    let handover = begin(survey, Some(from), to);
    if survey.sentinels.latest().is_some() {
        steering::steer(survey, &handover, to)?;
    }
    Ok(handover)
}

/// The first steps. A server remembers only its last two replication ids, so the current one is
/// recorded now. After a second quick switchover nothing else would link the members' histories.
pub fn opening(survey: &Survey, record: SwitchoverRecord) -> Vec<Step> {
    record_term(survey).into_iter().chain([Step::RecordSwitchover(Some(record))]).collect()
}

/// With `give_up`, a switchover is rolled back, unless the primary has already moved.
pub fn next(survey: &Survey, handover: &SwitchoverRecord, give_up: Option<&Problem>) -> Next {
    let unwind = |problem| Next::Unwind(steering::release(survey, handover), problem);
    let from = handover.from.as_ref().and_then(|from| survey.find(from));
    let Some(to) = handover.to.as_ref().and_then(|to| survey.find(to)) else {
        return unwind(failed("its target is no longer a member"));
    };
    if let Some(from) = from
        && let Some(server) = from.server().filter(|server| server.failover != Failover::None)
    {
        if server.failover == Failover::Switching && handover.age(survey.at) > ANSWER_TIMEOUT {
            return Next::Do(vec![Step::AbortFailover { server: from.endpoint.clone() }]);
        }
        return Next::Wait(waiting(format!(
            "{} is handing over to {}",
            from.endpoint, to.endpoint
        )));
    }
    match from {
        Some(from) if from.is_primary() => {
            match before_the_switch(survey, handover, from, to, give_up) {
                Ok(next) => next,
                Err(problem) => unwind(problem),
            }
        }
        _ if to.is_primary() => adoption::next(survey, handover, from, to),
        // The target took over and then fell silent. Sentinel must not be freed to choose another
        // while it may still be taking writes.
        Some(from) if handover.sent.is_some() && from.follows(to) && to.replica().is_none() => {
            adoption::without_target(survey, handover, to)
        }
        _ => unwind(failed("the primary changed or stopped meanwhile")),
    }
}

fn before_the_switch(
    survey: &Survey,
    handover: &SwitchoverRecord,
    from: &Node,
    to: &Node,
    give_up: Option<&Problem>,
) -> Result<Next, Problem> {
    if let Some(reason) = give_up {
        return Err(reason.clone());
    }
    // Of two agents that began at once, the first listed goes on.
    let place = |node: &Node| survey.nodes().position(|other| other == node);
    if let Some((other, theirs)) = survey.foreign_switchovers().next() {
        if theirs.sent.is_some() || place(other) < place(&survey.me) {
            return Err(busy(other));
        }
        return Ok(Next::Wait(busy(other)));
    }
    match leader(survey) {
        Ok(leader) if leader == from => {}
        Ok(leader) => {
            return Err(failed(&format!("{} became the primary meanwhile", leader.endpoint)));
        }
        Err(problem) => return Ok(Next::Wait(problem)),
    }
    match candidate::check(survey, from, to) {
        Ok(()) => {}
        Err(Unfit::NotYet(problem)) => return Ok(Next::Wait(problem)),
        Err(Unfit::No(problem)) => return Err(problem),
    }
    if survey.sentinels.latest().is_some() {
        let mut steps = steering::steer(survey, handover, to)?;
        if to.server().is_some_and(|server| server.priority == Some(0)) {
            steps.extend(steering::set_priority(to, to.wanted_priority()));
        }
        if !steps.is_empty() {
            return Ok(Next::Do(steps));
        }
        if let Some(problem) = sentinels_not_ready(survey, from, to) {
            return Ok(Next::Wait(problem));
        }
    }
    if survey.has_role_label
        && from.agent.is_some()
        && handover.left_service.or(handover.sent).is_none()
    {
        let record = SwitchoverRecord { left_service: Some(survey.at), ..handover.clone() };
        let nudge = Step::Nudge(from.endpoint.clone());
        return Ok(Next::Do(vec![
            Step::RecordSwitchover(Some(record)),
            nudge,
            Step::AwaitEmptyService,
        ]));
    }
    // The target sets its drain mark and then checks for this record. This agent writes the record
    // and then checks for the mark, so at least one of them sees the other.
    if handover.sent.is_none() {
        let sent = SwitchoverRecord { sent: Some(survey.at), ..handover.clone() };
        return Ok(Next::Do(vec![Step::RecordSwitchover(Some(sent))]));
    }
    let listed_as = candidate::listed_as(from, to).unwrap_or(&to.endpoint).clone();
    let nudge = to.agent.as_ref().map(|_| Step::Nudge(to.endpoint.clone()));
    let mut announcements = adoption::announcements(survey, to);
    let (from, to) = (from.endpoint.clone(), to.endpoint.clone());
    if !announcements.is_empty() {
        // Clients that came back before Sentinel had heard would stay, and get `READONLY`.
        announcements.push(Step::DropClients { server: from.clone() });
    }
    let down_after = survey.sentinels.monitors().map(|monitor| monitor.down_after).min();
    let fail_over = Step::FailOver { from, to, listed_as, down_after };
    Ok(Next::Do([fail_over].into_iter().chain(announcements).chain(nudge).collect()))
}

/// Any Sentinel may lead the failover if this agent dies, so each must see only the target.
fn sentinels_not_ready(survey: &Survey, from: &Node, to: &Node) -> Option<Problem> {
    let views = &survey.sentinels;
    if views.failover_in_progress() || views.monitors().any(|monitor| !from.is(&monitor.primary)) {
        return Some(waiting("Sentinel is finishing an earlier failover".into()));
    }
    if survey.consensus() == SentinelConsensus::Unmonitored {
        return Some(waiting("the Sentinels are still being given the group".into()));
    }
    let behind = |monitor| !steering::is_steered(monitor, to);
    let view = views.0.iter().find(|view| view.monitor().is_some_and(behind))?;
    Some(Problem::new(
        Cause::Steering,
        format!(
            "Sentinel {} does not yet see {} as the only candidate",
            view.sentinel, to.endpoint
        ),
        "it looks every 10 s; if this lasts, check that it reaches every replica",
    ))
}

pub fn busy(other: &Node) -> Problem {
    waiting(format!("the agent of {} is carrying out a switchover", other.endpoint))
}

pub(super) fn waiting(detail: String) -> Problem {
    Problem::new(Cause::SwitchoverRunning, detail, "wait for it to end")
}

pub(super) fn failed(why: &str) -> Problem {
    Problem::new(
        Cause::SwitchoverFailed,
        format!("the switchover ended: {why}"),
        "see `status`, and try again",
    )
}
