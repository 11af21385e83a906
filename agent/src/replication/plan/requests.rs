//! Plans `switchover`, `join`, `leave` and `promote`, or says why they are refused.

use super::copies::DataCopy;
use super::election::elect;
use super::gate::may_lose_data;
use super::leader::{self, claim, leader, primaries};
use super::rejoin::check_follow;
use super::switchover::candidate::{self, Unfit};
use super::switchover::{begin, busy, prepare};
use super::{names, repair};
use crate::model::state::replication::{Membership, SwitchoverRecord};
use crate::model::{Cause, Endpoint, Problem};
use crate::replication::model::{Node, SentinelConsensus, Step, Survey};
use crate::sentinel::model::Answer;

/// The member that a user means by a pod name, a host or `host:port`.
pub fn resolve<'a>(survey: &'a Survey, text: &str) -> Result<&'a Node, Problem> {
    let exact = text.trim().parse::<Endpoint>().ok();
    let matches = |node: &&Node| match &exact {
        Some(endpoint) if node.is(endpoint) => true,
        _ => [&node.endpoint, node.recorded_as()].iter().any(|it| it.host.answers_to(text)),
    };
    let members = || names(survey.nodes().filter(|node| node.listed));
    match survey.nodes().filter(matches).collect::<Vec<_>>().as_slice() {
        [node] => Ok(node),
        [] => Err(Problem::new(
            Cause::UnknownMember,
            format!("{text:?} is not a member"),
            format!("name one of {}", members()),
        )),
        several => Err(Problem::new(
            Cause::AmbiguousMember,
            format!("{text:?} could be any of {}", names(several.iter().copied())),
            "write host:port",
        )),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Planned {
    Needless(String),
    Begin(SwitchoverRecord),
}

pub fn switchover(
    survey: &Survey,
    to: Option<&str>,
    expected: Option<&str>,
) -> Result<Planned, Problem> {
    let target = to.map(|to| resolve(survey, to)).transpose()?;
    let expected = expected.map(|expected| resolve(survey, expected)).transpose()?;
    if let Some((other, _)) = survey.foreign_switchovers().next() {
        return Err(busy(other));
    }
    let primary = leader(survey)?;
    if target == Some(primary) {
        return Ok(Planned::Needless(format!("{} is already the primary", primary.endpoint)));
    }
    if let Some(expected) = expected.filter(|expected| *expected != primary) {
        let detail = format!("the primary is {}, not {}", primary.endpoint, expected.endpoint);
        return Err(Problem::new(
            Cause::StalePrimary,
            detail,
            "look at `status`, and ask again if need be",
        ));
    }
    // A repeated request must not move the primary a second time.
    if target.is_none() && expected.is_none() && !survey.is_me(primary) {
        let primary = &primary.endpoint;
        return Ok(Planned::Needless(format!("this member is not the primary; {primary} is")));
    }
    let target = match target {
        Some(target) => candidate::check(survey, primary, target).map(|()| target),
        None => candidate::choose(survey, primary, &[]),
    };
    let target = target.map_err(Unfit::problem)?;
    candidate::check_format(survey, primary, target)?;
    prepare(survey, primary, target).map(Planned::Begin)
}

pub(super) fn membership(survey: &Survey, member: &Endpoint, left: bool) -> Step {
    let version = survey.membership(member).map_or(0, |latest| latest.version).saturating_add(1);
    Step::RecordMembership(Membership {
        member: Some(member.clone()),
        version,
        left,
        ..Membership::default()
    })
}

/// The primary to join, and the steps that make `node` its replica and register it with Sentinel.
pub fn join<'a>(survey: &'a Survey, node: &'a Node) -> Result<(&'a Node, Vec<Step>), Problem> {
    let primary = leader(survey).or_else(|problem| founder(survey).ok_or(problem))?;
    let mut steps = Vec::new();
    if survey.has_left(node) {
        steps.push(membership(survey, &node.endpoint, false));
    }
    if node != primary && node.server().is_some() && !node.follows(primary) {
        if node.is_paused() && !survey.is_me(node) {
            let detail = format!("{} is paused", node.endpoint);
            return Err(Problem::new(Cause::MemberPaused, detail, "run `resume` on it"));
        }
        check_follow(survey, node, primary)?;
        let (server, address) = (node.endpoint.clone(), survey.address_of(primary));
        steps.push(match node.server().filter(|server| server.is_primary()) {
            Some(own) if own.keys > 0 && own.forked_at != Some(own.offset) => {
                return Err(leader::two_primaries([node, primary]));
            }
            Some(_) => Step::Demote { server, primary: address },
            None => Step::Follow { server, primary: address },
        });
    }
    let named =
        survey.sentinels.latest().map(|monitor| &monitor.primary).filter(|it| primary.is(it));
    let address = named.unwrap_or(primary.announced());
    let idle = survey.sentinels.0.iter().filter(|view| view.answer == Answer::NotMonitoring);
    steps.extend(
        idle.map(|view| Step::Register {
            sentinel: view.sentinel.clone(),
            primary: address.clone(),
        }),
    );
    Ok((primary, steps))
}

/// The first primary of servers that an operator started: the only one in use, else the first.
fn founder(survey: &Survey) -> Option<&Node> {
    let formed = survey.nodes().any(|node| node.term().is_some());
    if formed
        || !matches!(
            survey.consensus(),
            SentinelConsensus::NoSentinels | SentinelConsensus::Unmonitored
        )
    {
        return None;
    }
    let in_use = |node: &&Node| node.server().is_some_and(|s| s.keys > 0 || !s.replicas.is_empty());
    match primaries(survey).filter(in_use).collect::<Vec<_>>().as_slice() {
        [] => survey.members().next().filter(|first| first.is_primary()),
        [only] => Some(only),
        _ => None,
    }
}

/// For a member that is not the primary. Its data stays where it is.
pub fn leave(survey: &Survey, node: &Node) -> Result<Vec<Step>, Problem> {
    let mut steps = Vec::new();
    if !survey.has_left(node) {
        // Without a primary, the member may hold the newest data, and the gates must wait for it.
        leader(survey)?;
        if node.is_primary() {
            return Err(leader::two_primaries(primaries(survey)));
        }
        let is_target = |it: &SwitchoverRecord| it.to.as_ref().is_some_and(|to| node.is(to));
        if let Some((other, _)) = survey.foreign_switchovers().find(|(_, it)| is_target(it)) {
            return Err(busy(other));
        }
        steps.push(membership(survey, &node.endpoint, true));
    }
    if node.replica().is_some() && (survey.is_me(node) || !node.is_paused()) {
        steps.extend(repair::detach(node));
    }
    // The primary may refuse writes until it has noticed.
    steps.extend(survey.lease().map(|record| Step::Nudge(record.primary.clone())));
    Ok(steps)
}

/// The steps that make this running server the primary; none if it is.
pub fn promote(survey: &Survey, accept_data_loss: bool) -> Result<Vec<Step>, Problem> {
    let me = &survey.me;
    let rival = match leader(survey) {
        Ok(primary) if survey.is_me(primary) => return Ok(Vec::new()),
        Ok(primary) => Some(primary),
        Err(_) => primaries(survey).find(|node| !survey.is_me(node)),
    };
    if let Some(primary) = rival {
        let detail = format!("{} is running as a primary", primary.endpoint);
        return Err(Problem::new(
            Cause::PrimaryRunning,
            detail,
            "run `switchover --to`, or stop it first",
        ));
    }
    if survey.sentinels.failover_in_progress() {
        return Err(Problem::new(
            Cause::AwaitingFailover,
            "Sentinel is failing over",
            "wait for it to end",
        ));
    }
    let doubt = match elect(survey) {
        _ if survey.consensus() == SentinelConsensus::Unknown => {
            Some(leader::no_majority(survey).detail)
        }
        Ok(winner) if survey.is_me(winner) => None,
        Ok(winner) => {
            let both = DataCopy::of(me).zip(DataCopy::of(winner));
            let as_good = both.is_some_and(|(mine, best)| mine.covers(&best, survey));
            (!as_good).then(|| format!("{} has a better copy", winner.endpoint))
        }
        Err(problem) => Some(problem.detail),
    };
    if let (Some(doubt), false) = (&doubt, accept_data_loss) {
        return Err(may_lose_data(doubt));
    }
    let rejoin = survey.has_left(me).then(|| membership(survey, &me.endpoint, false));
    let steps = [
        Step::Record(claim(survey, doubt.is_some())),
        Step::Promote { server: me.endpoint.clone() },
        Step::RecordSwitchover(Some(begin(survey, None, me))),
    ];
    Ok(rejoin.into_iter().chain(steps).collect())
}
