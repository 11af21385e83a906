//! The one file in `data_dir` that holds what cannot be observed again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::de::IgnoredAny;

use super::files;
use super::lock::Lock;
use crate::model::state::replication::ReplicationState;
use crate::model::state::{FORMAT, State};
use crate::model::text::without_bom;
use crate::model::{Cause, Problem};

pub const FILE_NAME: &str = "redis-agent.json";
const MAX_BYTES: u64 = 4 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct StateFile {
    path: Arc<Path>,
    /// Caches the parsed file, which seldom changes but is read for every pass and status.
    parsed: Arc<Mutex<Option<Parsed>>>,
}

#[derive(Debug)]
struct Parsed {
    bytes: Vec<u8>,
    state: Arc<State>,
}

impl StateFile {
    pub fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join(FILE_NAME).into(), parsed: Arc::default() }
    }

    /// A missing file reads as an empty state. A damaged file is an error, never an empty state.
    pub fn read(&self) -> Result<State, Problem> {
        self.peek().map(Arc::unwrap_or_clone)
    }

    /// As `read`, without a copy.
    pub fn peek(&self) -> Result<Arc<State>, Problem> {
        let Some(bytes) = files::read_if_present(&self.path, MAX_BYTES).map_err(unusable)? else {
            return Ok(Arc::new(State { format: FORMAT, ..State::default() }));
        };
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = parsed.as_ref().filter(|known| known.bytes == bytes) {
            return Ok(known.state.clone());
        }
        let state = Arc::new(self.parse(&bytes)?);
        *parsed = Some(Parsed { bytes, state: state.clone() });
        Ok(state)
    }

    fn parse(&self, bytes: &[u8]) -> Result<State, Problem> {
        let state: State = serde_json::from_slice(without_bom(bytes)).map_err(|error| {
            Problem::new(
                Cause::StateFile,
                format!("{} is damaged: {error}", self.path.display()),
                "restart the server; if `launch` then waits, restore the file or move it away",
            )
        })?;
        if state.format > FORMAT {
            return Err(Problem::new(
                Cause::StateFile,
                format!(
                    "{} has format {}, and this agent reads up to {FORMAT}",
                    self.path.display(),
                    state.format
                ),
                "run the newer redis-agent that wrote it",
            ));
        }
        Ok(state)
    }

    /// Replaces a file that is not JSON by one which says that the history is lost, and returns
    /// where the old one is. Any JSON stays, as a newer release may have written it.
    pub fn replace_if_damaged(&self) -> Result<Option<PathBuf>, Problem> {
        let bytes = files::read_if_present(&self.path, MAX_BYTES).map_err(unusable)?;
        let is_json = |bytes| serde_json::from_slice::<IgnoredAny>(without_bom(bytes)).is_ok();
        let Some(damaged) = bytes.as_deref().filter(|bytes| !is_json(bytes)) else {
            return Ok(None);
        };
        let aside = self.path.with_added_extension("damaged");
        files::write_durable(&aside, damaged).map_err(unusable)?;
        let replication = ReplicationState { history_lost: true, ..Default::default() };
        self.write(State { replication, ..State::default() }).map(|()| Some(aside))
    }

    fn write(&self, state: State) -> Result<(), Problem> {
        let state = State { format: FORMAT, ..state };
        let json = serde_json::to_vec_pretty(&state).map_err(|error| unusable(error.into()))?;
        let json = files::within(MAX_BYTES, json).map_err(unusable)?;
        files::write_durable(&self.path, &json).map_err(unusable)
    }

    /// As `update`, on another thread, so that a slow disk holds up no timer. The lock and the disk
    /// are touched only for a real change.
    pub async fn change(
        &self,
        change: impl Fn(&mut State) + Send + 'static,
    ) -> Result<(), Problem> {
        let before = self.peek()?;
        let mut after = State::clone(&before);
        change(&mut after);
        if after == *before {
            return Ok(());
        }
        let file = self.clone();
        let written = tokio::task::spawn_blocking(move || file.update(change)).await;
        written.map_err(|error| unusable(error.into()))?
    }

    /// Reads, changes and writes under a lock. Nothing is written if nothing changed.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T, Problem> {
        let lock_path = self.path.with_extension("lock");
        let _lock =
            Lock::take_within(&lock_path, LOCK_TIMEOUT).map_err(unusable)?.ok_or_else(|| {
                Problem::new(
                    Cause::StateFile,
                    format!("{} has been locked for {LOCK_TIMEOUT:?}", lock_path.display()),
                    "look for a stopped redis-agent process, or a stalled volume",
                )
            })?;
        let before = self.read()?;
        let mut state = before.clone();
        let result = change(&mut state);
        if state != before {
            self.write(state)?;
        }
        Ok(result)
    }
}

fn unusable(error: io::Error) -> Problem {
    Problem::new(
        Cause::StateFile,
        format!("cannot use the state file: {error}"),
        "make `data_dir` an existing directory that this user can write, with free space",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::state::Pause;

    fn holding(content: &str) -> (tempfile::TempDir, StateFile) {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE_NAME), content).unwrap();
        let file = StateFile::new(dir.path());
        (dir, file)
    }

    #[test]
    fn fields_of_a_newer_release_survive_an_update() {
        let (dir, file) = holding(r#"{"format":1,"later":[1],"cluster":{"also_later":true}}"#);
        file.update(|state| state.pause = Some(Pause::default())).unwrap();
        let bytes = std::fs::read(dir.path().join(FILE_NAME)).unwrap();
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
        assert_eq!(json["later"][0], 1);
        assert_eq!(json["cluster"]["also_later"], true);
        assert!(json["pause"].is_object());
    }

    #[test]
    fn a_state_too_large_to_read_back_is_not_written() {
        let (_dir, file) = holding("{}");
        let grow = |state: &mut State| state.sentinel.departed.push("x".repeat(MAX_BYTES as usize));
        assert!(file.update(grow).unwrap_err().detail.contains("larger than the limit"));
        assert_eq!(file.read().unwrap(), State::default());
    }

    #[test]
    fn a_damaged_or_newer_file_is_refused_and_left_alone() {
        for (content, expected) in
            [("", "is damaged"), ("{\"for", "is damaged"), ("{\"format\":99}", "format 99")]
        {
            let (dir, file) = holding(content);
            let problem = file.update(|state| state.pause = Some(Pause::default())).unwrap_err();
            assert!(problem.detail.contains(expected), "{problem}");
            assert_eq!(std::fs::read_to_string(dir.path().join(FILE_NAME)).unwrap(), content);
        }
    }
}
