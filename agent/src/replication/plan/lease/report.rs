//! Whether the group could fail over right now, and if not, why.

use super::{choice, follows, has_begun, holder, holds, unreachable};
use crate::model::state::lease::LeaseRecord;
use crate::model::status::replication::LeaseReport;
use crate::model::{Cause, Problem};
use crate::replication::model::{Node, Survey};
use crate::replication::plan::switchover::candidate::Unfit;

pub fn report(survey: &Survey) -> Option<LeaseReport> {
    let record = survey.lease();
    let followers = record.iter().flat_map(|it| &it.followers).map(|it| it.member.clone());
    survey.has_lease.then(|| LeaseReport {
        holder: record.map(|it| it.primary.clone()),
        followers: followers.collect(),
        protected: record.is_some_and(|it| it.protected),
        can_fail_over: obstacle(survey).is_none(),
    })
}

pub fn obstacle(survey: &Survey) -> Option<Problem> {
    if let Some(fault) = survey.me.lease().and_then(|it| it.fault.as_deref()) {
        return Some(unreachable(fault));
    }
    let no = |why: &str, cure: &str| {
        Some(Problem::new(Cause::NoFailover, format!("no failover is possible, as {why}"), cure))
    };
    let Some(record) = survey.lease() else {
        return no("the Lease names no primary yet", "give every member the `lease` setting");
    };
    let followers = || survey.nodes().filter(|node| follows(survey, record, node));
    let is_ready = |node: &Node| {
        node.replica().is_some_and(|it| it.synced)
            && node.wanted_priority() > 0
            && node.lease().is_some_and(|it| it.fault.is_none())
    };
    let lacks_lease = |node: &&Node| node.agent.is_some() && node.lease().is_none();
    if let Some(node) = survey.members().find(lacks_lease) {
        no(&format!("{} does not use the Lease", node.endpoint), "give it the `lease` setting")
    } else if choice::is_paused(survey, record) {
        no("a member is paused", "run `resume` on it")
    } else if !record.protected && followers().any(|it| is_ready(it) && !it.is_draining()) {
        no(
            "the primary has not yet recorded a synced replica in the Lease",
            "if this lasts, check the primary's sidecar, and that no Sentinel monitors the group",
        )
    } else if !record.protected {
        no("no replica is in sync", "bring a replica back, or add one")
    } else if let Some(node) = followers().find(|node| node.is_silent()) {
        no(
            &format!("the follower {} does not answer", node.endpoint),
            "check the primary's sidecar",
        )
    } else if !followers().any(is_ready) {
        no("no follower has a sidecar that reaches the Lease", "see `status` on the replicas")
    } else {
        None
    }
}

/// Whether this member's own copy of the record lets it say `primary`.
pub fn confirms(survey: &Survey) -> bool {
    let me = &survey.me;
    let (Some(state), Some(server)) = (me.lease(), me.server()) else { return false };
    let Some(record) = state.record.as_ref() else { return false };
    let may_be_replaced =
        state.fault.is_some() && record.protected && server.replicas_in_step().next().is_none();
    holds(survey, record, me) && has_begun(record) && !may_be_replaced
}

/// The target of a switchover writes the next record, so its sidecar must be able to.
pub fn check_target(survey: &Survey, primary: &Node, target: &Node) -> Result<(), Unfit> {
    let problem = |what: &str| {
        let detail = format!("{} {what}", target.endpoint);
        Problem::new(Cause::LeaseUnreachable, detail, "see `status` there, or choose another")
    };
    let is_current = |record: &LeaseRecord| {
        survey.lease().is_some_and(|newest| newest.epoch == record.epoch)
            && holder(survey, record) == Some(primary)
    };
    match target.lease() {
        _ if !survey.has_lease => Ok(()),
        Some(state) if state.fault.is_none() && state.record.as_ref().is_some_and(is_current) => {
            Ok(())
        }
        Some(state) if state.fault.is_none() => {
            Err(Unfit::NotYet(problem("has not read the Lease yet")))
        }
        _ => Err(Unfit::No(problem("has no sidecar that reaches the Lease"))),
    }
}
