//! What a data member keeps in its state file.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::UnknownFields;
use super::lease::LeaseState;
use crate::model::data_files::Position;
use crate::model::{Endpoint, Timestamp};

/// Each promotion and each start of a primary adds one or two ids.
const MAX_HISTORY: usize = 64;
const MAX_MEMBERSHIPS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicationState {
    pub term: Term,
    /// The state file was damaged, so nothing shows what the data files hold.
    pub history_lost: bool,
    /// This primary's offset while a replica was missing. The AOF does not record offsets.
    pub written: Option<Position>,
    /// It was drained as the primary while a replica lagged, so its files hold the newest data.
    pub stopped_ahead: bool,
    /// It has synced as a replica, and has not been drained since. So if it stopped, it crashed.
    pub following: bool,
    /// The replication id under which the running server's files were linked into `set-aside/`.
    pub files_kept: String,
    /// The `run_id` of the server whose `replica-priority` was raised after its first sync.
    pub electable_run: String,
    /// The `run_id` of the server whose `replica-priority` was lowered for a full sync.
    pub barred_run: String,
    /// Written before the first step of a switchover, and removed after the last.
    pub handover: Option<SwitchoverRecord>,
    pub memberships: Vec<Membership>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseState>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The last primary that a member knew, and where its own data comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Term {
    /// Rises at each promotion. Zero on a volume that has never been in a group.
    pub epoch: u64,
    pub primary: Option<Endpoint>,
    /// This member's own address at the time, by which `primary` is found if addresses change.
    pub known_as: Option<Endpoint>,
    /// Sentinel's own epoch at the time. A higher one is a failover that this member missed.
    pub sentinel_epoch: u64,
    /// The replication ids that this data has had, oldest first. Copies of one data set share some.
    pub history: Vec<String>,
    /// The offset at which this data switched away from each id in `history`, where known.
    pub forks: Vec<Position>,
    /// How far this member's files are known to have gone when it started without a silent member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<Position>,
    /// The group began from existing data, so members may hold older copies with no history.
    pub inherited: bool,
    /// The id that this member's server ran under, as a replica that had only loaded its files, when
    /// its agent elected it. Unlike one that Sentinel promotes, it was compared with the others.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub elected_as: String,
    /// Under an operator: the pods that Sentinel could elect in this primary's place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub successors: Vec<Endpoint>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SwitchoverRecord {
    pub from: Option<Endpoint>,
    pub to: Option<Endpoint>,
    pub since: Timestamp,
    /// The group's epoch and Sentinel's when it began.
    pub epoch: u64,
    pub sentinel_epoch: u64,
    /// When the sidecar of `from` was asked to take it out of the primary Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_service: Option<Timestamp>,
    /// Set before `FAILOVER` is sent: from then on `to` may be a primary.
    pub sent: Option<Timestamp>,
    pub steered: Vec<Steered>,
    /// The Sentinels that were told to remove the group, and must be told to monitor it again.
    pub cleared: Vec<Endpoint>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// A replica whose `replica-priority` is set to zero during a switchover.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steered {
    pub run_id: String,
    pub priority: u32,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The latest `leave` or `join` of a member. Agents copy the highest version from each other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    pub member: Option<Endpoint>,
    pub version: u64,
    pub left: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl ReplicationState {
    pub fn membership(&self, member: &Endpoint) -> Option<&Membership> {
        self.memberships.iter().find(|entry| entry.member.as_ref() == Some(member))
    }

    pub fn has_left(&self, member: &Endpoint) -> bool {
        self.membership(member).is_some_and(|entry| entry.left)
    }

    pub fn record_electable(&mut self, run_id: &str) {
        (self.electable_run, self.barred_run) = (run_id.to_owned(), String::new());
    }

    pub fn record_barred(&mut self, run_id: &str) {
        (self.electable_run, self.barred_run) = (String::new(), run_id.to_owned());
    }

    pub fn learn(&mut self, entry: &Membership) {
        let Some(member) = &entry.member else { return };
        if self.membership(member).is_none_or(|known| known.rank() < entry.rank()) {
            self.memberships.retain(|known| known.member != entry.member);
            self.memberships.push(entry.clone());
            let excess = self.memberships.len().saturating_sub(MAX_MEMBERSHIPS);
            self.memberships.drain(..excess);
        }
    }

    /// Stores `term` unless it is an older epoch of the same data set.
    pub fn record(&mut self, term: &Term) {
        let other_data = !term.history.is_empty() && !self.term.shares(&term.history);
        self.history_lost &= term.history.is_empty();
        if term.epoch >= self.term.epoch || other_data {
            self.term = Term { unknown: std::mem::take(&mut self.term.unknown), ..term.clone() };
        }
    }
}

impl SwitchoverRecord {
    /// The time since `FAILOVER` was due, or else since the beginning. A clock that was set back
    /// counts as time gone by, so that it cannot stretch a wait.
    pub fn age(&self, now: Timestamp) -> Duration {
        now.distance(self.sent.unwrap_or(self.since))
    }
}

impl Membership {
    /// At equal versions, a join beats a leave, so that the start gate waits for the member.
    pub fn rank(&self) -> (u64, bool) {
        (self.version, !self.left)
    }
}

impl Term {
    pub fn shares(&self, ids: &[impl AsRef<str>]) -> bool {
        ids.iter().any(|id| self.index_of(id.as_ref()).is_some())
    }

    pub fn index_of(&self, id: &str) -> Option<usize> {
        self.history.iter().position(|known| known == id)
    }

    pub fn fork(&self, id: &str) -> Option<&Position> {
        self.forks.iter().find(|fork| fork.replication_id == id)
    }

    pub fn record_fork(&mut self, fork: Position) {
        if self.fork(&fork.replication_id) != Some(&fork) {
            let history = &self.history;
            self.forks.retain(|known| {
                known.replication_id != fork.replication_id
                    && history.contains(&known.replication_id)
            });
            self.forks.push(fork);
        }
    }

    /// The first id is never dropped, so a member that was away for long is still recognised.
    pub fn extend_history(&mut self, id: &str) {
        if !id.is_empty() && self.index_of(id).is_none() {
            self.history.push(id.to_owned());
            if self.history.len() > MAX_HISTORY {
                self.history.remove(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(epoch: u64, history: &[&str]) -> Term {
        Term { epoch, history: history.iter().map(|&id| id.into()).collect(), ..Term::default() }
    }

    #[test]
    fn a_long_history_keeps_its_first_and_latest_ids() {
        let mut term = Term::default();
        (0..500).for_each(|id| term.extend_history(&id.to_string()));
        assert_eq!(term.history.len(), MAX_HISTORY);
        assert_eq!((term.index_of("0"), term.index_of("499")), (Some(0), Some(MAX_HISTORY - 1)));
    }

    #[test]
    fn a_handover_ages_also_when_the_clock_is_set_back() {
        let handover =
            SwitchoverRecord { since: Timestamp(100_000), ..SwitchoverRecord::default() };
        let ages = [100_000, 130_000, 40_000].map(|now| handover.age(Timestamp(now)).as_secs());
        assert_eq!(ages, [0, 30, 60]);
    }

    #[test]
    fn the_epoch_falls_only_with_another_data_set() {
        let mut persisted = ReplicationState { term: term(5, &["a"]), ..Default::default() };
        persisted.record(&term(4, &["a", "b"]));
        assert_eq!(persisted.term, term(5, &["a"]));
        persisted.record(&term(1, &["x"]));
        assert_eq!(persisted.term, term(1, &["x"]));
    }

    #[test]
    fn memberships_merge_alike_in_any_order() {
        let member: Endpoint = "a:1".parse().unwrap();
        let entry = |version, left| Membership {
            member: Some(member.clone()),
            version,
            left,
            ..Membership::default()
        };
        for (entries, left) in [
            ([entry(1, true), entry(2, false)], false),
            ([entry(3, true), entry(2, false)], true),
            ([entry(2, true), entry(2, false)], false),
        ] {
            for order in [[0, 1], [1, 0]] {
                let mut persisted = ReplicationState::default();
                order.iter().for_each(|&index| persisted.learn(&entries[index]));
                assert_eq!(persisted.has_left(&member), left, "{entries:?}");
            }
        }
    }
}
