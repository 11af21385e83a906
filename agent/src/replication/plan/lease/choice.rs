//! Which member replaces a primary that does not run, and what must happen first.

use std::time::Duration;

use super::{FENCE_CLOSES, follows, holder, holds};
use crate::model::data_files::Source;
use crate::model::state::lease::LeaseRecord;
use crate::model::timers::NAMES_SETTLE;
use crate::model::{Cause, Problem, Unreachable};
use crate::replication::model::{Node, Presence, Survey};
use crate::replication::plan::copies::DataCopy;
use crate::replication::plan::election::{elect, elect_among_answering};

pub struct Choice<'a> {
    pub winner: &'a Node,
    /// The replicas that could keep another primary writable.
    pub to_stop: Vec<&'a Node>,
    /// For how long they must have been stopped.
    pub wait: Duration,
}

/// Without a record that can be trusted, every member must answer.
pub fn choose<'a>(survey: &'a Survey, record: Option<&LeaseRecord>) -> Result<Choice<'a>, Problem> {
    let at_once = |winner| Choice { winner, to_stop: Vec::new(), wait: Duration::ZERO };
    let Some(record) = record else { return elect(survey).map(at_once) };
    let holder = holder(survey, record);
    let followers: Vec<_> = survey.nodes().filter(|node| follows(survey, record, node)).collect();
    let has_all_followers = record.protected
        && followers.len() == record.followers.len()
        && followers.iter().all(|node| answers(node));
    let is_paused = is_paused(survey, record);
    if has_all_followers
        && !is_paused
        && let Some(choice) = among_followers(survey, record, followers)
    {
        return Ok(choice);
    }
    if let Some(holder) = holder.filter(|holder| has_every_write(survey, holder)) {
        // As a replica it may have handed over to a member that is now silent.
        let to_stop = Vec::from_iter(holder.replica().map(|_| holder));
        let wait = if to_stop.is_empty() { Duration::ZERO } else { FENCE_CLOSES };
        return Ok(Choice { winner: holder, to_stop, wait });
    }
    let choice = elect(survey).map(at_once).or_else(|problem| {
        // A silent member may hold more than a snapshot, so it gets time to come back.
        let has_data = |node: &&Node| DataCopy::of(node).is_some_and(|copy| copy.has_keys);
        let winner = elect_among_answering(survey).ok().filter(has_data);
        let winner = winner.filter(|_| holder.is_some_and(answers)).ok_or(problem)?;
        Ok::<_, Problem>(Choice { wait: NAMES_SETTLE, ..at_once(winner) })
    })?;
    if is_paused && !holds(survey, record, choice.winner) {
        let detail = format!("{} would take over, but a member is paused", choice.winner.endpoint);
        return Err(Problem::new(Cause::Paused, detail, "run `resume` on it"));
    }
    Ok(choice)
}

fn among_followers<'a>(
    survey: &'a Survey,
    record: &LeaseRecord,
    followers: Vec<&'a Node>,
) -> Option<Choice<'a>> {
    let has_synced = |node: &Node| {
        let mut synced = record.followers.iter().filter(|it| it.synced);
        synced.any(|it| survey.find_recorded(&it.member) == Some(node)) && node.has_history()
    };
    let is_live = |node: &Node| node.server().is_some_and(|server| server.synced);
    let is_electable = |node: &Node| {
        holds(survey, record, node)
            || (followers.contains(&node)
                && node.wanted_priority() > 0
                && (is_live(node) || has_synced(node)))
    };
    let mut electorate = survey.clone();
    for node in electorate.others.iter_mut().chain([&mut electorate.me]) {
        node.listed &= survey.find(&node.endpoint).is_some_and(is_electable);
    }
    let winner = survey.find(&elect_among_answering(&electorate).ok()?.endpoint)?;
    let has_data = |copy: DataCopy| {
        copy.counts() || copy.live || winner.files().is_some_and(|it| it.source == Source::Aof)
    };
    if !is_electable(winner) || !DataCopy::of(winner).is_some_and(has_data) {
        return None;
    }
    let holder = holder(survey, record);
    let wait = match holder {
        Some(holder) if answers(holder) => Duration::ZERO,
        // After a full stop the primary's own files are the best, so it gets time to come back.
        _ if !is_live(winner) => NAMES_SETTLE,
        Some(holder) if has_stopped(holder) => Duration::ZERO,
        _ => FENCE_CLOSES,
    };
    let to_stop = followers.into_iter().chain(holder).filter(|it| it.replica().is_some());
    Some(Choice { winner, to_stop: to_stop.collect(), wait })
}

fn answers(node: &Node) -> bool {
    node.is_gated() || node.server().is_some_and(|server| !server.loading)
}

/// A firewall can refuse connections too, so the member's own agent must answer at that address.
pub fn has_stopped(node: &Node) -> bool {
    node.is_gated()
        || (node.presence == Presence::Silent(Unreachable::NotListening) && node.agent.is_some())
}

/// Whether the recorded primary still has all that it wrote: in memory, or in its AOF.
fn has_every_write(survey: &Survey, holder: &Node) -> bool {
    let Some(own) = DataCopy::of(holder).filter(|_| answers(holder)) else { return false };
    let is_whole = match holder.server() {
        Some(server) => !server.partial && (server.synced || server.position().is_some()),
        None => holder.was_primary() && holder.files().is_some_and(|it| it.source == Source::Aof),
    };
    // The offset of an AOF is only a lower bound, so only a later replication id can be ahead of it.
    is_whole && !survey.members().filter_map(DataCopy::of).any(|it| it.is_ahead_of(&own, survey))
}

pub fn is_paused(survey: &Survey, record: &LeaseRecord) -> bool {
    let is_unheard = holder(survey, record).is_none_or(|holder| holder.agent.is_none());
    let recorded = record.pause.as_ref().filter(|_| is_unheard);
    recorded.is_some_and(|pause| pause.until.is_none_or(|until| survey.at < until))
        || survey.nodes().any(Node::is_paused)
}
