//! The settings that the running server started with. The file may have changed since.

use std::io;

use serde::{Deserialize, Serialize};

use crate::model::{Settings, Timestamp};
use crate::store::clock;
use crate::store::run_dir::RunDir;

const STARTED: &str = "settings-started.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Started {
    /// Tells one start from the next.
    at: Timestamp,
    /// The settings file, for each process to read with its own flags and variables. `None` if
    /// the server started on the last good settings.
    pub text: Option<String>,
    pub settings: Settings,
}

impl Started {
    pub fn read(run_dir: &RunDir) -> Option<Self> {
        run_dir.read_json(STARTED)
    }
}

/// Keeps what `launch` is about to start the server with.
pub fn record_start(settings: &Settings, text: Option<String>) -> io::Result<()> {
    super::persist(settings)?;
    let started = Started { at: clock::now(), text, settings: settings.clone() };
    RunDir::new(&settings.run_dir).write_json(STARTED, &started)
}

/// Differs after each `record_start`.
pub fn latest_start(run_dir: &RunDir) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Stamp {
        at: Timestamp,
    }
    run_dir.read_json(STARTED).map(|Stamp { at }| at)
}
