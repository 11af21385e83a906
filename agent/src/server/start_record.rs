//! The user's config as the server started with it, and as it has been changed since.
//!
//! `launch` writes the first file and the sidecar the second. Both may hold passwords, and so may
//! the copy on the volume.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::conf::line::Line;
use crate::conf::values::Values;
use crate::conf::{changes, table};
use crate::model::data_files::Layout;
use crate::model::{Problem, Settings, Timestamp};
use crate::store::files;
use crate::store::run_dir::RunDir;

const STARTED: &str = "config-started.json";
const CHANGED: &str = "config-changed.json";
const ON_VOLUME: &str = "redis-agent-config.json";
const MAX_BYTES: u64 = 64 << 20;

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
    /// If the server started on an earlier config: the lines that it refused, if they could be read,
    /// and why.
    pub refused: Option<(Option<Vec<Line>>, Problem)>,
}

/// The copy on the volume, which outlasts the pod.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct LastGood {
    arguments: Vec<Line>,
    /// Whether the settings gave a password, an ACL file and TLS. If one has moved into a refused
    /// config since, the fallback would start the server without it.
    guards: [bool; 3],
    /// The latest first. It may hold a value that waits for a restart, and that a start refuses.
    configs: Vec<Vec<Line>>,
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

/// The configs that worked with these arguments, the latest first: in this pod, then on its volume.
pub fn last_good(run_dir: &RunDir, settings: &Settings, arguments: &[Line]) -> Vec<Vec<Line>> {
    let on_volume = LastGood::read(settings).filter(|it| it.guards == guards(settings));
    let copies = LastGood::in_pod(run_dir, settings).into_iter().chain(on_volume);
    copies.filter(|it| it.arguments == arguments).flat_map(|it| it.configs).collect()
}

/// Copies the config in force to the volume, for the next pod. A failure only loses that fallback.
pub fn keep_on_volume(run_dir: &RunDir, settings: &Settings) {
    let Some(wanted) = LastGood::in_pod(run_dir, settings) else { return };
    let path = settings.data_dir.join(ON_VOLUME);
    let write = || files::write_durable(&path, &serde_json::to_vec(&wanted)?);
    if LastGood::read(settings).as_ref() != Some(&wanted)
        && let Err(error) = write()
    {
        tracing::warn!("a new pod cannot fall back on this config: {error}");
    }
}

fn guards(settings: &Settings) -> [bool; 3] {
    [settings.auth.password.is_some(), settings.auth.acl_file.is_some(), settings.tls.is_some()]
}

impl LastGood {
    fn in_pod(run_dir: &RunDir, settings: &Settings) -> Option<Self> {
        let started = ConfigRecord::started(run_dir)?;
        let mut configs = vec![started.latest(run_dir).read, started.read];
        configs.dedup();
        Some(Self { arguments: started.arguments, guards: guards(settings), configs })
    }

    fn read(settings: &Settings) -> Option<Self> {
        let bytes = files::read(&settings.data_dir.join(ON_VOLUME), MAX_BYTES).ok()?;
        serde_json::from_slice(&bytes).ok()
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
