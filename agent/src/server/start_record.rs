//! The user's config as the server started with it, and as it has been changed since.
//!
//! `launch` writes the first file and the sidecar the second. Both may hold passwords.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::conf::line::Line;
use crate::conf::values::Values;
use crate::conf::{changes, table};
use crate::model::Timestamp;
use crate::model::data_files::Layout;
use crate::store::run_dir::RunDir;

const STARTED: &str = "config-started.json";
const CHANGED: &str = "config-changed.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigRecord {
    /// Tells one start from the next.
    pub start: Timestamp,
    /// The lines given after `--`.
    pub arguments: Vec<Line>,
    /// The user's lines as they were read, arguments included: the last good config.
    pub read: Vec<Line>,
    /// The result of merging `read` with the defaults.
    pub merged: Vec<Line>,
    pub dropped: Vec<String>,
    pub overruled: Vec<String>,
    /// The keys whose value in `merged` waits for a restart.
    pub pending: Vec<String>,
    /// What each directive returns to when its line is removed.
    pub defaults: BTreeMap<String, String>,
}

impl ConfigRecord {
    pub fn started(run_dir: &RunDir) -> Option<Self> {
        run_dir.read_json(STARTED)
    }

    /// The latest change to the start that `self` records.
    pub fn latest(&self, run_dir: &RunDir) -> Self {
        let changed = run_dir.read_json::<Self>(CHANGED);
        changed.filter(|changed| changed.start == self.start).unwrap_or_else(|| self.clone())
    }

    pub fn write_started(&self, run_dir: &RunDir) -> io::Result<()> {
        run_dir.write_json(STARTED, self)
    }

    pub fn write_changed(&self, run_dir: &RunDir) -> io::Result<()> {
        run_dir.write_json(CHANGED, self)
    }
}

/// What the defaults, `redis_config` and the arguments give a directive on the running or gated
/// server. `None` if they leave it to the server.
pub fn value(run_dir: &RunDir, name: &str) -> Option<String> {
    let value = in_force(run_dir)?.remove(&table::identity(name))?;
    Some(String::from_utf8_lossy(&value.bytes).into_owned())
}

fn in_force(run_dir: &RunDir) -> Option<Values> {
    let started = ConfigRecord::started(run_dir)?;
    let latest = started.latest(run_dir);
    Some(changes::in_force(&started.merged, &latest.merged, &latest.pending))
}

pub fn layout(run_dir: &RunDir) -> Layout {
    let in_force = in_force(run_dir).unwrap_or_default();
    Layout::from_config(|name| Some(String::from_utf8_lossy(&in_force.get(name)?.bytes).into()))
}

/// Whether the config turns both the AOF and the snapshots off.
pub fn keeps_nothing(run_dir: &RunDir) -> bool {
    layout(run_dir).keeps_nothing
}
