//! What the state file holds about backups, and about where the group's first data came from.

use serde::{Deserialize, Serialize};

use super::UnknownFields;
use crate::model::Timestamp;
use crate::model::backup::StoreUrl;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupState {
    /// The directory of this installation's backups. Retention deletes nothing outside it.
    pub series: Option<String>,
    /// When this member first had a schedule. No earlier scheduled time is made up for.
    pub scheduled_since: Option<Timestamp>,
    pub last: Option<LastBackup>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// The newest whole backup, whichever member took it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LastBackup {
    pub url: String,
    pub taken_at: Timestamp,
    pub finished_at: Timestamp,
    pub bytes: u64,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestoreState {
    /// `restore_url` at the time.
    pub asked: Vec<StoreUrl>,
    /// The one backup, or the files, that it stood for. Every member must load the same.
    pub chosen: Vec<StoreUrl>,
    pub stage: RestoreStage,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestoreStage {
    #[default]
    Chosen,
    /// This member's share is on its volume.
    Loaded,
    /// The server has started, so this volume is never restored to again.
    #[serde(other)]
    Over,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StandbyState {
    /// The replication ids of the source that this member's data has had, oldest first.
    pub history: Vec<String>,
    /// The `run_id` of the source when it was last followed as a primary.
    pub source_run: String,
    /// Set by `cutover`, after which the source is never followed again.
    pub ended: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl BackupState {
    /// Gives the same result in any order. The oldest series wins, as its name begins with a time.
    pub fn merge(&mut self, other: &Self) {
        self.series = self.series.iter().chain(&other.series).min().cloned();
        self.last = self.last.iter().chain(&other.last).max_by_key(|it| it.taken_at).cloned();
    }
}

impl StandbyState {
    pub fn extend_history(&mut self, id: &str) {
        const KEPT: usize = 64;
        if !id.is_empty() && !self.history.iter().any(|known| known == id) {
            self.history.push(id.to_owned());
            self.history.drain(..self.history.len().saturating_sub(KEPT));
        }
    }
}
