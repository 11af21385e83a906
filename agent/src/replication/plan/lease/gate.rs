//! What the start gate and `drain` do under a Lease. Neither holds the token, so both go by the
//! sidecar's copy of the record.

use super::{choice, follows, has_chosen, holder, unreachable};
use crate::model::overrides::{MAX_LAG, MIN_REPLICAS};
use crate::model::state::lease::LeaseRecord;
use crate::model::state::replication::Term;
use crate::model::{Cause, Directive, Problem};
use crate::replication::model::lease::Login;
use crate::replication::model::{Node, Survey};
use crate::replication::plan::copies::DataCopy;
use crate::replication::plan::gate::Start;
use crate::replication::plan::leader::claim;

/// For a member that has no primary to follow.
pub fn without_a_leader(survey: &Survey) -> Start {
    let me = &survey.me;
    if let Some(record) = survey.lease().filter(|record| has_chosen(survey, record, me)) {
        return Start::Lead(term_as_chosen(survey, record));
    }
    if let Some(fault) = me.lease().and_then(|it| it.fault.as_deref()) {
        return Start::Wait(unreachable(fault));
    }
    Start::Wait(choice::choose(survey, survey.lease()).map_or_else(
        |problem| problem,
        |choice| {
            Problem::new(
                Cause::AwaitingPrimary,
                format!("{} is the best choice for primary", choice.winner.endpoint),
                "wait for its sidecar to take the Lease",
            )
        },
    ))
}

pub(super) fn term_as_chosen(survey: &Survey, record: &LeaseRecord) -> Term {
    let mut term = Term { epoch: record.epoch, ..claim(survey, false) };
    if survey.members().any(Node::is_silent) {
        let copy = DataCopy::of(&survey.me).filter(|copy| !copy.live);
        term.resumed_at = copy.and_then(|copy| copy.position).or(term.resumed_at);
    }
    term
}

/// The server neither takes a write nor replicates until a sidecar has read the Lease.
pub fn lines(survey: &Survey, prefix: &str, is_primary: bool) -> Vec<Directive> {
    // With no record, the primary may still be under Sentinel, and would never unlock this member.
    if !survey.has_lease || (survey.lease().is_none() && !is_primary) {
        return Vec::new();
    }
    vec![
        Directive::set(MIN_REPLICAS, 1),
        Directive::set(MAX_LAG, super::MAX_LAG),
        Directive::set("masteruser", Login::Locked.user(prefix, &survey.me.endpoint)),
    ]
}

/// The primary whose writes would stop with this replica, because it is the last follower in step.
pub fn depends_on_me(survey: &Survey) -> Option<&Node> {
    let record = survey.lease().filter(|record| record.protected)?;
    let primary = holder(survey, record).filter(|it| survey.me.is_linked_to(it))?;
    let stays = |node: &Node| {
        follows(survey, record, node) && node.is_linked_to(primary) && !node.is_draining()
    };
    (!survey.others.iter().any(stays)).then_some(primary)
}
