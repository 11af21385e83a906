//! Signals that a mounted file may have changed. Events are only hints, so callers also poll.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// The kubelet updates a mounted volume with a burst of events within 4 ms.
const QUIET: Duration = Duration::from_millis(8);
const MAX_BURSTS: usize = 25;

pub struct FileHints {
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<(PathBuf, u64)>,
    hint: Arc<Notify>,
}

impl FileHints {
    pub fn start() -> Self {
        let hint = Arc::new(Notify::new());
        let handler = {
            let hint = hint.clone();
            move |_: notify::Result<Event>| hint.notify_one()
        };
        // The default mask includes opens, so reading a file would raise the next hint.
        let watcher = RecommendedWatcher::new(
            handler,
            Config::default().with_event_kinds(EventKindMask::CORE),
        )
        .inspect_err(|error| {
            tracing::warn!("cannot watch files ({error}); changes are found by a timer instead")
        })
        .ok();
        Self { watcher, watched: BTreeSet::new(), hint }
    }

    /// Watches the files' directories: a watch on a file dies when the file is replaced. The busy
    /// directories that the agent and the server write to are left to the timer.
    pub fn watch(&mut self, files: &[PathBuf], busy: &[&Path]) {
        let Some(watcher) = &mut self.watcher else { return };
        let with_inode = |dir: &Path| {
            let dir = if dir.as_os_str().is_empty() { Path::new(".") } else { dir };
            Some((dir.to_owned(), std::os::unix::fs::MetadataExt::ino(&dir.metadata().ok()?)))
        };
        let wanted: BTreeSet<_> = files
            .iter()
            .filter_map(|file| file.parent())
            .filter(|dir| !busy.contains(dir))
            .filter_map(with_inode)
            .collect();
        for (dir, _) in self.watched.difference(&wanted) {
            // The kernel has dropped the watch of a deleted directory already.
            let _ = watcher.unwatch(dir);
        }
        for (dir, _) in wanted.difference(&self.watched) {
            if let Err(error) = watcher.watch(dir, RecursiveMode::NonRecursive) {
                tracing::warn!(
                    "cannot watch {} ({error}); changes are found by a timer instead",
                    dir.display()
                );
            }
        }
        self.watched = wanted;
    }

    /// Ends when a burst of events has passed.
    pub async fn next(&self) {
        self.hint.notified().await;
        for _ in 0..MAX_BURSTS {
            if tokio::time::timeout(QUIET, self.hint.notified()).await.is_err() {
                break;
            }
        }
    }
}
