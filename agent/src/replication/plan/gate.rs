//! The start gate: the role that a member may start in, or what it must wait for.

use super::copies::DataCopy;
use super::election::{elect, is_first_install};
use super::leader::{self, claim, incumbent, no_majority, primaries, term_under};
use super::rejoin::{self, Rejoin};
use super::requests::membership;
use super::switchover::steering::electable;
use crate::model::action::Permit;
use crate::model::address::Endpoint;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::model::state::replication::Term;
use crate::replication::model::{Node, Presence, SentinelConsensus, Step, Survey};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The term must be on the volume before the server takes a write.
    Lead(Term),
    /// Take these steps, which demote the running primary, and then start as the primary.
    TakeRoleBack(Vec<Step>),
    /// With a reason, set the data files aside first.
    Follow(Endpoint, Option<Problem>),
    /// Take these steps, and go on waiting for this reason.
    Act(Vec<Step>, Problem),
    Wait(Problem),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GateInputs {
    pub permit: Option<Permit>,
    /// Sentinel has had ample time to replace this member, and has not.
    pub sentinel_overdue: bool,
}

pub fn decide(survey: &Survey, inputs: GateInputs) -> Decision {
    let me = &survey.me;
    if let Some(primary) = followable(survey) {
        return join(survey, primary);
    }
    let decision = without_a_leader(survey, inputs);
    let (Decision::Wait(problem) | Decision::Act(_, problem), Some(permit)) =
        (&decision, inputs.permit)
    else {
        return decision;
    };
    if let Some(damage) = me.files().and_then(|files| files.damage.clone()) {
        return Decision::Wait(damage);
    }
    if primaries(survey).next().is_some() {
        return Decision::Wait(problem.clone());
    }
    if permit.accept_data_loss || is_first_install(survey) {
        return Decision::Lead(claim(survey, permit.accept_data_loss));
    }
    match decision {
        Decision::Wait(problem) => Decision::Wait(may_lose_data(&problem.detail)),
        acting => acting,
    }
}

/// Where an operator owns the topology, a member follows only what Sentinel has already settled.
pub fn decide_unmanaged(survey: &Survey) -> Option<(Endpoint, Option<Problem>)> {
    let primary = leader::leader(survey).ok()?;
    match (survey.consensus(), join(survey, primary)) {
        (SentinelConsensus::Names { .. }, Decision::Follow(address, set_aside)) => {
            Some((address, set_aside))
        }
        _ => None,
    }
}

fn join(survey: &Survey, primary: &Node) -> Decision {
    let address = survey.address_of(primary);
    match rejoin::decide(survey, primary) {
        Ok(Rejoin::Follow) => Decision::Follow(address, None),
        Ok(Rejoin::SetFilesAside(why)) => Decision::Follow(address, Some(why)),
        Ok(Rejoin::TakeRoleBack(steps)) => Decision::TakeRoleBack(steps),
        Err(problem) => Decision::Wait(problem),
    }
}

/// What a member records before it starts. A `leave` lasts for one run of the server, so that a
/// pod that is scaled in and out again on the same volume rejoins.
pub fn before_start(survey: &Survey) -> Vec<Step> {
    let rejoin =
        survey.has_left(&survey.me).then(|| membership(survey, &survey.me.endpoint, false));
    rejoin.into_iter().collect()
}

/// With the Sentinels away, the members' own word will do if all of them give it.
pub fn followable(survey: &Survey) -> Option<&Node> {
    let all_answer = survey.members().all(|node| !matches!(node.presence, Presence::Silent(_)));
    let undisputed = |node: &&Node| {
        primaries(survey).count() == 1
            && survey.sentinels.monitors().all(|m| node.is(&m.primary) && !m.failover_in_progress)
    };
    match survey.consensus() {
        SentinelConsensus::Unknown if all_answer => {
            leader::recorded_leader(survey).ok().filter(undisputed)
        }
        _ => leader::leader(survey).ok(),
    }
}

fn without_a_leader(survey: &Survey, inputs: GateInputs) -> Decision {
    if survey.consensus() == SentinelConsensus::Unknown {
        return Decision::Wait(no_majority(survey));
    }
    if survey.sentinels.failover_in_progress() {
        return Decision::Wait(awaiting_failover("Sentinel is failing over"));
    }
    if let (Some(_), Err(problem)) = (primaries(survey).next(), leader::leader(survey)) {
        return Decision::Wait(problem);
    }
    if let Some(decision) = through_sentinel(survey).filter(|_| !inputs.sentinel_overdue) {
        return decision;
    }
    let winner = match elect(survey) {
        Ok(winner) => winner,
        Err(problem) => return Decision::Wait(problem),
    };
    if survey.is_me(winner) {
        return Decision::Lead(claim(survey, false));
    }
    let waiting = Problem::new(
        Cause::AwaitingPrimary,
        format!("{} has the best claim to be the primary", winner.endpoint),
        "wait for it to take over",
    );
    // Only one agent may promote, or two could pick differently from different moments.
    let was_primary = incumbent(survey, winner).is_some_and(|last| survey.me.is(last));
    if !was_primary || winner.replica().is_none() {
        return Decision::Wait(waiting);
    }
    if let Some(paused) = [&survey.me, winner].into_iter().find(|node| node.is_paused()) {
        let cure = format!("run `resume` on {}", paused.endpoint);
        return Decision::Wait(Problem::new(Cause::Paused, waiting.detail, cure));
    }
    // A gate killed between the two leaves a record that the winner's own agent carries out.
    let promote = Step::Promote { server: winner.endpoint.clone() };
    Decision::Act(vec![Step::Record(term_under(survey, winner)), promote], waiting)
}

/// Has Sentinel replace this former primary, if a running replica holds its data.
fn through_sentinel(survey: &Survey) -> Option<Decision> {
    let SentinelConsensus::Names { primary, epoch } = survey.consensus() else { return None };
    let me = &survey.me;
    let replicas: Vec<_> = (survey.others.iter().filter(|node| node.follows(me)))
        .filter_map(DataCopy::of)
        .filter(|copy| copy.live && copy.counts())
        .collect();
    let is_best = |copy: &&DataCopy| {
        let own = DataCopy::of(me).filter(DataCopy::counts);
        replicas.iter().all(|other| copy.covers(other, survey))
            && own.is_none_or(|own| match copy.has_keys || !own.has_keys {
                true => !own.is_ahead_of(copy, survey),
                false => copy.covers(&own, survey),
            })
    };
    let best: Vec<_> = replicas.iter().filter(is_best).map(|copy| copy.node).collect();
    let within_reach = best.iter().any(|node| {
        node.server().and_then(|server| server.priority).is_some_and(|priority| priority > 0)
            && survey.sentinels.monitors().any(|m| m.replicas.iter().any(|r| node.is(&r.endpoint)))
    });
    if !me.is(primary) || !within_reach || DataCopy::of(me).is_some_and(|own| own.stopped_ahead()) {
        return None;
    }
    let reason = awaiting_failover("this member was the primary, and a replica now has its data");
    // Sentinel's offsets may be ten seconds old. Once it finds this member down, they are fresh.
    let sure = survey.sentinels.0.iter().find(|view| {
        view.monitor().filter(|monitor| monitor.epoch == epoch).is_some_and(|monitor| {
            let mut choices = electable(monitor).peekable();
            choices.peek().is_some() && choices.all(|r| best.iter().any(|n| n.is(&r.endpoint)))
        })
    });
    Some(match sure.filter(|_| !survey.nodes().any(Node::is_paused)) {
        Some(view) => Decision::Act(
            vec![Step::AskFailover { sentinel: view.sentinel.clone(), epoch }],
            reason,
        ),
        None => Decision::Wait(reason),
    })
}

fn awaiting_failover(detail: &str) -> Problem {
    Problem::new(Cause::AwaitingFailover, detail, "wait for Sentinel to promote a replica")
}

pub(super) fn may_lose_data(doubt: &str) -> Problem {
    let detail = format!("`promote` may lose data here: {doubt}");
    Problem::new(Cause::PromotionMayLoseData, detail, "wait, or run `promote --accept-data-loss`")
}
