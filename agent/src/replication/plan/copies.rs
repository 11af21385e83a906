//! Compares the members' copies of the data.
//!
//! Invariants:
//! 1. `compare` compares offsets only within one replication id, and only against an exact offset.
//!    Between two ids, the later one wins (`order`).
//! 2. `is_ahead_of` and `covers` are false when a position or the order of the ids is unknown,
//!    except that identical files at two gates cover each other.
//! 3. `DataCopy::of` gives no copy for a silent member, or for damaged files at a gate.
//! 4. `check_same_data_set` keeps a member with keys from following an unrelated primary. It may
//!    allow it if one side has no history, or the member's successor was promoted before it synced.

use std::cmp::Ordering;

use crate::model::data_files::{Position, Source};
use crate::model::{Cause, Problem};
use crate::replication::model::{Node, Server, Survey};

/// The data that a member could serve.
#[derive(Clone, Debug, PartialEq)]
pub struct DataCopy<'a> {
    pub node: &'a Node,
    pub has_keys: bool,
    pub position: Option<Position>,
    /// It is in the memory of a server that has synced, and not only on a volume.
    pub live: bool,
    /// It is an AOF, which holds what its server wrote up to the end.
    pub logged: bool,
}

impl<'a> DataCopy<'a> {
    /// Absent if the member is silent or its files cannot be loaded.
    pub fn of(node: &'a Node) -> Option<Self> {
        let server = node.server();
        if let Some(server) = server.filter(|server| server.synced) {
            let (replication_id, offset) = (server.id.clone(), server.offset);
            // A full sync that failed after emptying the server leaves its old id, at offset 1.
            let is_real = server.keys > 0 || offset > 1;
            let position = is_real.then_some(Position { replication_id, offset, exact: true });
            return Some(Self {
                node,
                has_keys: server.keys > 0,
                position,
                live: true,
                logged: false,
            });
        }
        let Some(files) = node.files() else {
            let has_keys = server?.keys > 0;
            return Some(Self { node, has_keys, position: None, live: false, logged: false });
        };
        if server.is_none() && (!node.is_gated() || files.damage.is_some()) {
            return None;
        }
        let has_keys = server.map_or(files.has_keys, |server| server.keys > 0);
        let logged = files.source == Source::Aof && has_keys;
        let in_memory = server.filter(|_| has_keys).and_then(Server::position);
        let position = match &files.position {
            // A full sync that broke off has emptied the server since it read its files.
            _ if files.has_keys && !has_keys => None,
            _ if in_memory.is_some() => in_memory,
            Some(position) if position.exact => Some(position.clone()),
            found if logged => least_position(node, found.as_ref()),
            _ => None,
        };
        Some(Self { node, has_keys, position, live: false, logged })
    }

    /// Whether it takes part in comparisons. An empty copy with a position may be the newest.
    pub fn counts(&self) -> bool {
        self.has_keys || self.position.is_some()
    }

    /// It is the AOF of a primary that was drained while a replica was behind, so it holds every
    /// write although it has no offset to prove that.
    pub fn stopped_ahead(&self) -> bool {
        self.logged && self.node.stopped_ahead()
    }

    /// Whether it holds writes that `other` lacks.
    pub fn is_ahead_of(&self, other: &Self, survey: &Survey) -> bool {
        self.compare(other, survey, |mine, theirs| mine > theirs)
    }

    /// Whether it holds everything that `other` does.
    pub fn covers(&self, other: &Self, survey: &Survey) -> bool {
        let fingerprint = |copy: &Self| {
            let files = copy.node.files().filter(|_| copy.node.is_gated());
            files.map(|files| files.fingerprint.clone()).filter(|print| !print.is_empty())
        };
        fingerprint(self).is_some_and(|mine| Some(mine) == fingerprint(other))
            || self.compare(other, survey, |mine, theirs| mine >= theirs)
    }

    fn compare(&self, other: &Self, survey: &Survey, holds: fn(u64, u64) -> bool) -> bool {
        let (Some(mine), Some(theirs)) = (&self.position, &other.position) else { return false };
        match order(survey, &mine.replication_id, &theirs.replication_id) {
            Some(Ordering::Equal) => theirs.exact && holds(mine.offset, theirs.offset),
            later => later == Some(Ordering::Greater),
        }
    }
}

/// An AOF stores no offset, so the offset that its agent last recorded is used as a lower bound.
fn least_position(node: &Node, found: Option<&Position>) -> Option<Position> {
    let Some(latest) = node.term().and_then(|term| term.history.last()) else {
        return found.cloned();
    };
    let written = node.persisted().and_then(|persisted| persisted.written.as_ref());
    let bounds = found.into_iter().chain(written).filter(|at| at.replication_id == *latest);
    let offset = bounds.map(|at| at.offset).max().unwrap_or(0);
    Some(Position { replication_id: latest.clone(), offset, exact: false })
}

/// Which of two replication ids came later, if any member has had both.
pub fn order(survey: &Survey, first: &str, second: &str) -> Option<Ordering> {
    if first == second {
        return Some(Ordering::Equal);
    }
    // A member that takes its role back reverses the order of two ids, so the latest record counts.
    let orders = survey
        .nodes()
        .filter_map(Node::term)
        .filter_map(|term| Some((term.epoch, term.index_of(first)?.cmp(&term.index_of(second)?))));
    let recorded = orders.max_by_key(|(epoch, _)| *epoch).map(|(_, order)| order);
    // A running server's id is later than all that its agent has recorded.
    let running = || {
        survey.nodes().find_map(|node| {
            let server = node.server().filter(|server| server.synced)?;
            let earlier = |id: &str| {
                server.previous_id == id
                    || node
                        .term()
                        .is_some_and(|t| t.index_of(&server.id).is_none() && t.shares(&[id]))
            };
            let later = (server.id == first && earlier(second)).then_some(Ordering::Greater);
            later.or((server.id == second && earlier(first)).then_some(Ordering::Less))
        })
    };
    recorded.or_else(running)
}

/// Whether two members hold copies of one data set, directly or by a third member's history.
pub fn related(survey: &Survey, first: &Node, second: &Node) -> bool {
    let (first, second) = (first.ids(), second.ids());
    let meets = |ids: &[&str], others: &[&str]| ids.iter().any(|id| others.contains(id));
    survey.nodes().map(Node::ids).any(|ids| meets(&ids, &first) && meets(&ids, &second))
}

/// Whether `node` has seen a later epoch or replication id of the group than `primary` has.
pub fn is_superseded_by(survey: &Survey, primary: &Node, node: &Node) -> bool {
    let (Some(mine), Some(server)) = (node.term(), primary.server()) else { return false };
    let Some(latest) = mine.history.last() else { return false };
    let outranked = primary.term().is_some_and(|theirs| {
        mine.epoch > theirs.epoch
            && mine.primary.as_ref().is_some_and(|recorded| !primary.is(recorded))
            && !primary.ids().contains(&latest.as_str())
    });
    outranked || order(survey, latest, &server.id) == Some(Ordering::Greater)
}

pub fn refusal(cause: Cause, node: &Node, primary: &Node, what: &str) -> Problem {
    let (name, upstream) = (&node.endpoint, &primary.endpoint);
    let cure = format!(
        "to keep this data, stop {upstream} and run `promote` on {name}; \
         to give it up, empty the volume of {name}"
    );
    Problem::new(cause, format!("{name} holds data, and the primary {upstream} {what}"), cure)
}

/// Checks that `primary` serves the same data set as `node`, if `node` has keys. Only a person may
/// choose between two data sets.
pub fn check_same_data_set(survey: &Survey, node: &Node, primary: &Node) -> Result<(), Problem> {
    let Some(server) = primary.server().filter(|server| !server.loading) else {
        let detail = format!("the primary {} is still loading its data", primary.endpoint);
        return Err(Problem::new(Cause::PrimaryLoading, detail, "wait for it"));
    };
    let copy = DataCopy::of(node);
    let has_keys = copy.as_ref().map_or(node.is_gated(), |copy| copy.has_keys);
    // A member promoted before its first sync has none of the group's ids, but belongs to it.
    let is_unsynced_member = server.promoted_unsynced()
        && primary.listed
        && primary.agent.is_some()
        && node.was_primary()
        && copy.is_some();
    if !has_keys || is_unsynced_member || related(survey, node, primary) {
        return Ok(());
    }
    let refusal = |cause, what| Err(refusal(cause, node, primary, what));
    if server.keys == 0 {
        return refusal(Cause::EmptyPrimary, "is empty");
    }
    // In a conversion or with a dead sidecar there are no ids to compare, so having keys must do.
    let unnamed = copy.is_none_or(|copy| !copy.position.is_some_and(|position| position.exact));
    let plausible = match (node.has_history(), primary.term()) {
        (false, None) => unnamed,
        (false, Some(term)) => unnamed && (term.inherited || node.term().is_some()),
        (true, None) => survey.sentinels.latest().is_some_and(|named| primary.is(&named.primary)),
        (true, Some(_)) => false,
    };
    if plausible { Ok(()) } else { refusal(Cause::UnrelatedPrimary, "holds another data set") }
}
