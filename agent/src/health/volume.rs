//! Reads what a status needs from the data volume, which may hang.

use std::fs::{DirEntry, ReadDir};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;

use crate::data::files::SET_ASIDE_DIR;
use crate::model::state::State;
use crate::model::{Cause, Problem};
use crate::pod::PodContext;
use crate::store::files;

/// This is shorter than a peer's timeout for a status request.
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ENTRIES: usize = 1000;
/// The depth of `set-aside/`: a timestamped directory, an AOF directory in it, and the files.
const LEVELS: u8 = 3;

pub struct Volume {
    pub state: Result<State, Problem>,
    /// The entries of `set-aside/` that hold data, with their bytes. Absent if the volume hangs.
    pub set_aside: Option<Vec<(PathBuf, u64)>>,
    pub free_bytes: Option<u64>,
}

/// Reads on another thread. If the volume hangs, at most one thread stays blocked.
#[derive(Default)]
pub struct Reader {
    turn: Arc<Mutex<()>>,
    overdue: AtomicBool,
}

impl Reader {
    pub async fn read(&self, pod: &PodContext) -> Volume {
        let still_hangs = self.overdue.load(Ordering::Relaxed) && self.turn.try_lock().is_err();
        let (file, dir) = (pod.state.clone(), pod.settings.data_dir.clone());
        let read = async {
            let turn = self.turn.clone().lock_owned().await;
            let read = move || {
                let _turn = turn;
                let set_aside = Some(sizes_in(&dir.join(SET_ASIDE_DIR), LEVELS));
                Volume { state: file.read(), set_aside, free_bytes: files::free_bytes(&dir) }
            };
            tokio::task::spawn_blocking(read).await.ok()
        };
        let volume = match still_hangs {
            true => None,
            false => tokio::time::timeout(TIMEOUT, read).await.ok().flatten(),
        };
        self.overdue.store(volume.is_none(), Ordering::Relaxed);
        volume.unwrap_or_else(|| {
            let dir = pod.settings.data_dir.display();
            let detail = format!("a read of the volume at {dir} has had no answer for {TIMEOUT:?}");
            let cure = "check the volume, and the node's connection to its storage";
            let state = Err(Problem::new(Cause::VolumeStalled, detail, cure));
            Volume { state, set_aside: None, free_bytes: None }
        })
    }
}

/// Follows no link, and leaves out what is empty or cannot be read.
fn sizes_in(dir: &Path, levels: u8) -> Vec<(PathBuf, u64)> {
    let size = |entry: &DirEntry| match entry.metadata() {
        Ok(it) if it.is_file() => it.len(),
        Ok(it) if it.is_dir() && levels > 1 => total(&sizes_in(&entry.path(), levels - 1)),
        _ => 0,
    };
    let entries = dir.read_dir().into_iter().flat_map(|it: ReadDir| it.take(MAX_ENTRIES)).flatten();
    entries.map(|entry| (entry.path(), size(&entry))).filter(|(_, bytes)| *bytes > 0).collect()
}

pub fn total(sizes: &[(PathBuf, u64)]) -> u64 {
    sizes.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add)
}
