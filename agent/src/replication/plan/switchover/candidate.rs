//! Which replica should take over from a running primary.

use crate::model::{Cause, Endpoint, Problem};
use crate::replication::model::{Node, Survey};
use crate::replication::plan::lease;

#[derive(Clone, Debug, PartialEq)]
pub enum Unfit {
    /// It is still catching up, so waiting may help.
    NotYet(Problem),
    No(Problem),
}

impl Unfit {
    pub fn problem(self) -> Problem {
        let (Self::NotYet(problem) | Self::No(problem)) = self;
        problem
    }
}

/// The best eligible replica. Those in `shunned` have just failed a switchover, and come last.
pub fn choose<'a>(
    survey: &'a Survey,
    primary: &Node,
    shunned: &[Endpoint],
) -> Result<&'a Node, Unfit> {
    let others = || survey.members().filter(|node| *node != primary);
    let best = others().filter(|node| check(survey, primary, node).is_ok()).min_by_key(|node| {
        let failures = shunned.iter().filter(|failed| node.is(failed)).count();
        let stays_in_zone = node.placement().zip(primary.placement());
        (failures, preference(survey, node), !stays_in_zone.is_some_and(|(a, b)| a.shares_zone(b)))
    });
    best.ok_or_else(|| {
        let reasons: Vec<_> =
            others().filter_map(|node| check(survey, primary, node).err()).collect();
        let hopeful = reasons.iter().any(|reason| matches!(reason, Unfit::NotYet(_)));
        let mut details: Vec<_> =
            reasons.into_iter().map(|reason| reason.problem().detail).collect();
        if details.is_empty() {
            details.push("the group has no other member".into());
        }
        let detail = format!("no replica can take over: {}", details.join("; "));
        let problem =
            Problem::new(Cause::NoCandidate, detail, "wait for a replica to sync, or add one");
        if hopeful { Unfit::NotYet(problem) } else { Unfit::No(problem) }
    })
}

/// Lower is better: a server that all can sync from, with an agent, by priority. The first listed
/// wins a tie, and a rolling update reaches it last.
pub fn preference(survey: &Survey, node: &Node) -> (bool, usize, bool, u32) {
    let priority = node.wanted_priority();
    (priority == 0, stranded_by(survey, node).count(), node.agent.is_none(), priority)
}

/// The members that could not load a full sync from `primary`.
fn stranded_by<'a>(survey: &'a Survey, primary: &Node) -> impl Iterator<Item = &'a Node> {
    survey.members().filter(move |node| !node.can_sync_from(primary))
}

/// The outgoing primary does not count: in an upgrade it is the last to be replaced.
pub fn check_format(survey: &Survey, primary: &Node, target: &Node) -> Result<(), Problem> {
    let stranded = stranded_by(survey, target).find(|node| *node != primary);
    match stranded.and_then(|node| Some((node, node.version?, target.version?))) {
        None => Ok(()),
        Some((node, old, new)) => Err(Problem::new(
            Cause::RdbFormat,
            format!(
                "{} runs {old} and could not sync from {}, which runs {new}",
                node.endpoint, target.endpoint
            ),
            format!("upgrade {} first, or switch over to it", node.endpoint),
        )),
    }
}

pub fn check(survey: &Survey, primary: &Node, node: &Node) -> Result<(), Unfit> {
    let problem = |cause, what: &str, cure: &str| {
        Problem::new(cause, format!("{} {what}", node.endpoint), cure)
    };
    let no = |cause, what, cure| Err(Unfit::No(problem(cause, what, cure)));
    if survey.has_left(node) {
        return no(Cause::CandidateLeft, "has left the group", "run `join` on it");
    }
    if node.is_draining() {
        return no(
            Cause::CandidateDraining,
            "is draining",
            "choose another, or run `resume` on it",
        );
    }
    if node.is_paused() {
        return no(Cause::CandidatePaused, "is paused", "choose another, or run `resume` on it");
    }
    // Sentinel and the demoted primary dial it by that name too, so its IP would not do instead.
    if node.is_silent() && listed_as(primary, node).is_some() {
        let what = "is in step, but does not answer at its name, which DNS may have cached";
        return Err(Unfit::NotYet(problem(Cause::CandidateAbsent, what, "try again in 30 s")));
    }
    let Some(replica) = node.replica() else {
        return no(
            Cause::CandidateAbsent,
            "does not answer as a replica",
            "choose another, or start it",
        );
    };
    if node.wanted_priority() == 0 {
        return no(
            Cause::CandidateBarred,
            "has `replica-priority 0`",
            "choose another, or raise that",
        );
    }
    if !node.is_linked_to(primary) || replica.loading || listed_as(primary, node).is_none() {
        let what = "has not caught up with the primary";
        return Err(Unfit::NotYet(problem(
            Cause::CandidateNotSynced,
            what,
            "wait for its sync to end",
        )));
    }
    lease::report::check_target(survey, primary, node)
}

/// The address under which `primary` lists `node` as in step.
pub fn listed_as<'a>(primary: &'a Node, node: &Node) -> Option<&'a Endpoint> {
    primary.server()?.replicas_in_step().map(|r| &r.endpoint).find(|endpoint| node.is(endpoint))
}
