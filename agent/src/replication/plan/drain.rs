//! What a member that is about to stop does next.

use std::time::Duration;

use super::leader::leader;
use super::switchover::candidate::{self, Unfit};
use super::switchover::{busy, prepare};
use crate::model::address::Endpoint;
use crate::model::problem::Problem;
use crate::model::state::replication::SwitchoverRecord;
use crate::replication::model::{Node, Survey};

/// A replica that is silent or at its gate may be back in a moment.
const ABSENT_REPLICA: Duration = Duration::from_secs(3);
/// A replica that is neither linked nor syncing retries every second, so it has a lasting fault.
const STUCK_REPLICA: Duration = Duration::from_secs(15);
/// Covers a Sentinel's restart, or its adoption of this member.
const UNCONFIRMED: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    NothingToHandOver,
    /// No wait would help: the other members are going too, are paused, or do not exist.
    Alone(Problem),
    /// For at most this long, or else until the drain's deadline.
    Wait(Problem, Option<Duration>),
    HandOver(SwitchoverRecord),
}

pub fn next(survey: &Survey, failed_targets: &[Endpoint]) -> Next {
    let me = &survey.me;
    if let Some(unfinished) = survey.my_switchover() {
        return Next::HandOver(unfinished.clone());
    }
    for (other, handover) in survey.foreign_switchovers() {
        let is_me = |end: &Option<Endpoint>| end.as_ref().is_some_and(|end| me.is(end));
        if me.is_primary()
            || (handover.sent.is_some() && (is_me(&handover.to) || is_me(&handover.from)))
        {
            return Next::Wait(busy(other), Some(UNCONFIRMED));
        }
    }
    if !me.is_primary() {
        return Next::NothingToHandOver;
    }
    let others = || survey.members().filter(|node| *node != me);
    let target = match candidate::choose(survey, me, failed_targets) {
        Ok(target) => target,
        Err(Unfit::NotYet(problem)) => {
            let advancing =
                |node: &Node| node.replica().is_some_and(|s| s.link_up || s.syncing || s.loading);
            // A primary that is still writing the snapshot lists its replica, which sees no sync yet.
            let serving = me.server().is_some_and(|server| !server.replicas.is_empty());
            let max_wait = (!serving && !others().any(advancing)).then_some(STUCK_REPLICA);
            return Next::Wait(problem, max_wait);
        }
        Err(Unfit::No(problem))
            if others().any(|node| node.server().is_none() && !node.is_draining()) =>
        {
            return Next::Wait(problem, Some(ABSENT_REPLICA));
        }
        Err(Unfit::No(problem)) => return Next::Alone(problem),
    };
    match leader(survey) {
        Ok(primary) if primary == me => {
            prepare(survey, me, target).map_or_else(Next::Alone, Next::HandOver)
        }
        Ok(_) => Next::NothingToHandOver,
        Err(problem) => Next::Wait(problem, Some(UNCONFIRMED)),
    }
}
