//! Failover by a Kubernetes Lease, with no Sentinels.
//!
//! The Lease holds one record, and every change of it is a compare-and-swap. Nothing is renewed.
//!
//! Invariants:
//! 1. Only a listed follower can replicate from the primary. Its user exists there only while the
//!    record lists it, and only that primary unlocks its login (`primary`).
//! 2. While the record says `protected`, the primary's server refuses writes within `FENCE_CLOSES`
//!    of losing every follower, with no agent involved (`primary`). Every other server has that
//!    fence too, and admits only the recorded primary, so that `FAILOVER` can reach it (`arbiter`).
//! 3. Under `protected`, a follower is dropped only once another holds all that it confirmed.
//! 4. A server starts fenced and locked (`gate`). It writes its replication id to the record before
//!    it opens, so a takeover that began while it was down can no longer succeed.
//! 5. A silent primary is replaced only under `protected`, by the best copy among all followers,
//!    once they have all been stopped for `FENCE_CLOSES` (`choice`, `takeover`).

pub mod arbiter;
mod choice;
pub mod gate;
pub mod look;
mod primary;
pub mod report;
mod takeover;

use std::time::Duration;

use super::leader::{latest_term, primaries};
use crate::model::state::lease::LeaseRecord;
use crate::model::{Cause, Problem};
use crate::replication::model::lease::Fence;
use crate::replication::model::{Node, Survey};

/// Replicas acknowledge once a second, so 1 would refuse writes now and then.
const MAX_LAG: u64 = 2;
/// The server counts the lag in whole seconds, and checks it once a second.
pub const FENCE_CLOSES: Duration = Duration::from_secs(MAX_LAG + 2);

/// The user's settings, tightened so that a write needs at least this many replicas.
pub fn fence(configured: Fence, replicas: u64) -> Fence {
    let max_lag = match configured.max_lag {
        lag if replicas == 0 => lag,
        0 => MAX_LAG,
        lag => lag.min(MAX_LAG),
    };
    Fence { min_replicas: configured.min_replicas.max(replicas), max_lag, ping_period: 1 }
}

pub fn holder<'a>(survey: &'a Survey, record: &LeaseRecord) -> Option<&'a Node> {
    survey.find_recorded(&record.primary)
}

pub fn holds(survey: &Survey, record: &LeaseRecord, node: &Node) -> bool {
    holder(survey, record).is_some_and(|holder| holder.endpoint == node.endpoint)
}

pub fn follows(survey: &Survey, record: &LeaseRecord, node: &Node) -> bool {
    let mut listed = record.followers.iter().filter_map(|it| survey.find_recorded(&it.member));
    listed.any(|it| it.endpoint == node.endpoint)
}

/// The running primary that the record names, or one that has succeeded it and will write the next.
pub fn leader<'a>(survey: &'a Survey, record: &LeaseRecord) -> Result<&'a Node, Problem> {
    let holder = holder(survey, record);
    // A switchover, a role that was taken back and `promote` move the role before the record.
    let moved_to = |node: &Node| {
        let term = latest_term(survey, node).filter(|term| term.epoch > record.epoch)?;
        term.primary.as_ref()
    };
    let has_succeeded = |node: &&Node| {
        holder.is_some_and(|holder| holder.is_linked_to(node))
            || moved_to(node).is_some_and(|it| node.is(it))
    };
    let stays = |node: &&Node| holds(survey, record, node) && moved_to(node).is_none();
    primaries(survey).find(has_succeeded).or_else(|| primaries(survey).find(stays)).ok_or_else(
        || {
            Problem::new(
                Cause::NoPrimary,
                format!("the Lease names {}, which is not running as the primary", record.primary),
                "wait for it to start, or for a failover",
            )
        },
    )
}

/// What a record calls the copy that it has chosen, until that runs as the primary.
fn copy_name(node: &Node) -> String {
    match (node.server(), node.files()) {
        (Some(server), _) => format!("run {}", server.run_id),
        (None, files) => format!("files {}", files.map_or("", |it| &it.fingerprint)),
    }
}

/// Whether the record's primary has written its replication id, which unlike a name has no space.
fn has_begun(record: &LeaseRecord) -> bool {
    !record.history.contains(' ')
}

/// Whether the record has chosen this member, and waits for it to become the primary.
fn has_chosen(survey: &Survey, record: &LeaseRecord, node: &Node) -> bool {
    // A gate records the epoch as it opens, so a later start cannot use the same choice again.
    let is_unused = node.server().is_some() || node.epoch() < record.epoch;
    holds(survey, record, node) && record.history == copy_name(node) && is_unused
}

fn unreachable(fault: &str) -> Problem {
    Problem::new(
        Cause::LeaseUnreachable,
        format!("cannot use the Lease: {fault}"),
        "a healthy group keeps serving, but nothing fails over or starts until the API server answers",
    )
}
