//! What a member that holds data does before it follows the primary.
//!
//! `data::plan::lost_writes` has the rule. This file gathers the evidence for it from a survey.

use super::copies::{DataCopy, check_same_data_set, is_superseded_by};
use super::failover;
use super::leader::{FORCED_EPOCHS, claim};
use super::switchover::begin;
use crate::data::plan::lost_writes::{self, Held, Lacks, Remedy};
use crate::model::data_files::{Position, Source};
use crate::model::state::replication::Term;
use crate::model::{Cause, Endpoint, Problem};
use crate::replication::model::{Node, Server, Step, Survey};

#[derive(Clone, Debug, PartialEq)]
pub enum Rejoin {
    Follow,
    /// These steps make the primary a replica of this member.
    TakeRoleBack(Vec<Step>),
    /// Set the data files aside so that the full sync does not overwrite them, and report this.
    SetFilesAside(Problem),
}

/// The backlogs that `decide` needs read, each with the offset to read from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BacklogQuery {
    pub primary: Option<(Endpoint, u64)>,
    pub own: Option<u64>,
}

pub fn decide(survey: &Survey, primary: &Node) -> Result<Rejoin, Problem> {
    let me = &survey.me;
    let is_unknown = me.persisted().is_some_and(|persisted| persisted.history_lost)
        && me.is_gated()
        && DataCopy::of(me).is_some_and(|copy| copy.has_keys);
    if is_unknown && primary.server().is_some_and(|server| server.keys > 0 && !server.loading) {
        return Ok(Rejoin::SetFilesAside(lost_writes::report(Lacks::Perhaps, &primary.endpoint)));
    }
    check_same_data_set(survey, me, primary)?;
    let Some((held, lacks)) = compare(survey, me, primary).filter(|_| !survey.unwritten.own) else {
        return Ok(Rejoin::Follow);
    };
    // A snapshot can be older than the record beside it, and then lacks writes that the primary has.
    let is_snapshot = me.is_gated() && me.files().is_some_and(|files| files.source != Source::Aof);
    let since = shared_offset(me, primary).filter(|since| !is_snapshot || held.offset >= *since);
    let is_blank = primary.server().is_some_and(|it| it.promoted_unsynced() && it.keys == 0);
    let unwritten = is_blank || (since.is_some() && survey.unwritten.primary);
    match lost_writes::remedy(&held, lacks, unwritten && may_take_back(survey, primary)) {
        Remedy::Follow => Ok(Rejoin::Follow),
        Remedy::TakeRoleBack => take_back(survey, primary, since).map(Rejoin::TakeRoleBack),
        // `--accept-data-loss` chose this member's data, so wait for a person to decide.
        Remedy::SetFilesAside if was_forced_over(me, primary) => Err(stale_primary(me, primary)),
        Remedy::SetFilesAside => {
            Ok(Rejoin::SetFilesAside(lost_writes::report(lacks, &primary.endpoint)))
        }
    }
}

/// Whether `node` can be pointed at `primary` with nothing else done first.
pub fn check_follow(survey: &Survey, node: &Node, primary: &Node) -> Result<(), Problem> {
    check_same_data_set(survey, node, primary)?;
    compare(survey, node, primary).map_or(Ok(()), |_| Err(stale_primary(node, primary)))
}

pub fn backlog_query(survey: &Survey, primary: &Node) -> BacklogQuery {
    let me = &survey.me;
    if survey.is_me(primary) || compare(survey, me, primary).is_none() {
        return BacklogQuery::default();
    }
    let own = me.server().filter(|server| server.is_primary());
    let fork = own.and_then(|server| fork_of(primary, &server.id)).filter(|fork| fork.exact);
    let since = shared_offset(me, primary).filter(|_| may_take_back(survey, primary));
    BacklogQuery {
        primary: since.map(|offset| (primary.endpoint.clone(), offset)),
        own: fork.map(|fork| fork.offset),
    }
}

/// `None` if `primary` lacks nothing that `node` holds.
fn compare(survey: &Survey, node: &Node, primary: &Node) -> Option<(Held, Lacks)> {
    let copy = DataCopy::of(node).filter(|copy| copy.has_keys)?;
    let server = node.server();
    // Once a full sync has begun, or the files are kept, there is nothing left to decide.
    let is_kept =
        |id: &String| node.persisted().is_some_and(|persisted| persisted.files_kept == *id);
    if server.is_some_and(|it| it.partial || it.link_up || is_kept(&it.id)) {
        return None;
    }
    let at = server.and_then(Server::position).or(copy.position).unwrap_or_default();
    let latest = node.term().and_then(|term| term.history.last());
    let id = Some(&at.replication_id).filter(|id| !id.is_empty()).or(latest)?;
    let held = Held {
        offset: at.offset,
        exact: at.exact,
        was_primary: node.was_primary() && latest == Some(id),
        stopped_ahead: node.stopped_ahead(),
    };
    let fingerprint = |node: &Node| node.files().map(|files| files.fingerprint.clone());
    let same_files = node.is_gated()
        && fingerprint(node).filter(|it| !it.is_empty()).is_some_and(|mine| {
            fingerprint(primary) == Some(mine)
                && primary.server().is_some_and(|server| server.previous_id.is_empty())
        });
    let lacks = if is_superseded_by(survey, primary, node) {
        Lacks::Certainly
    } else if same_files || primary.server()?.id == *id {
        Lacks::Nothing
    } else {
        // The primary never compared its files with a member that was silent then.
        let resumed_at = primary.term().and_then(|term| term.resumed_at.clone());
        let resumed_at = resumed_at.filter(|at| held.exact && at.replication_id == *id);
        lost_writes::lacks(&held, fork_of(primary, id).or(resumed_at).as_ref())
    };
    (lacks != Lacks::Nothing).then_some((held, lacks))
}

/// The position at which the data of `primary` diverged from the replication id `id`.
fn fork_of(primary: &Node, id: &str) -> Option<Position> {
    let latest = primary.fork().filter(|fork| fork.replication_id == id || !fork.exact);
    latest.or_else(|| primary.term()?.fork(id).cloned())
}

/// The offset in the stream of `primary` up to which `me` holds everything that it does.
fn shared_offset(me: &Node, primary: &Node) -> Option<u64> {
    let server = primary.server()?;
    let left_it = me.term().and_then(|term| term.fork(&server.id)).cloned();
    let it_left = server.fork().filter(|fork| me.ids().contains(&&*fork.replication_id));
    left_it.or(it_left).filter(|fork| fork.exact).map(|fork| fork.offset)
}

fn may_take_back(survey: &Survey, primary: &Node) -> bool {
    let me = &survey.me;
    me.replica().is_none()
        && me.term().is_some()
        && !survey.has_left(me)
        && !me.is_draining()
        && !me.is_paused()
        && !primary.is_paused()
        && !was_forced_over(primary, me)
        && primary.can_sync_from(me)
}

/// Whether `promote --accept-data-loss` put the data of `chosen` before that of `other`.
fn was_forced_over(chosen: &Node, other: &Node) -> bool {
    // Half is enough, as the other member may have counted a few promotions of its own since.
    chosen.epoch() > other.epoch().saturating_add(FORCED_EPOCHS / 2)
}

fn take_back(survey: &Survey, primary: &Node, since: Option<u64>) -> Result<Vec<Step>, Problem> {
    let me = &survey.me;
    let wait =
        |detail: String| Problem::new(Cause::AwaitingPrimary, detail, "wait for that to end");
    if survey.sentinels.failover_in_progress() || survey.foreign_switchovers().next().is_some() {
        return Err(wait(format!("{} is still being made the primary", primary.endpoint)));
    }
    let recorded = me.term().and_then(|term| survey.find_recorded(term.primary.as_ref()?));
    if let Some(last) = recorded.filter(|last| last.is_gated() && !survey.is_me(last))
        && last.was_primary()
    {
        return Err(wait(format!("{} was the primary, and is starting first", last.endpoint)));
    }
    let latest = survey.nodes().map(Node::epoch).max().unwrap_or(0);
    let mut term = Term { epoch: latest.saturating_add(1), ..claim(survey, false) };
    // From now on the history that the other member began counts as the older one.
    if let Some(server) = primary.server().filter(|it| !term.shares(&[&it.id])) {
        term.history.insert(term.history.len().saturating_sub(1), server.id.clone());
    }
    let take = Step::TakeRole {
        from: primary.endpoint.clone(),
        to: me.announced().clone(),
        unwritten_since: since,
    };
    let tell_the_others = Step::RecordSwitchover(Some(begin(survey, None, me)));
    Ok([take, Step::Record(term), tell_the_others]
        .into_iter()
        .chain(failover::hold(survey))
        .collect())
}

fn stale_primary(node: &Node, primary: &Node) -> Problem {
    super::copies::refusal(Cause::StalePrimary, node, primary, "has an older copy of it")
}
