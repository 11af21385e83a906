//! The memory-backed directory that the pod's containers share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use super::lock::Lock;
use crate::conf::owned;
use crate::model::silence::{ActivitySigns, LastAnswer};
use crate::model::{LaunchRecord, Permit};

/// A record holds the largest config twice, and an escaped byte takes five bytes.
const MAX_RECORD_BYTES: u64 = 16 << 20;
const LAUNCH_RECORD: &str = "launch.json";
const SILENCE: &str = "silence.json";
const LAST_ANSWER: &str = "last-answer.json";
const PERMIT: &str = "permit.json";

#[derive(Clone, Debug)]
pub struct RunDir(Arc<Path>);

/// A fact that one process leaves for the others, as an empty file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Set by `drain`; ends at the next start or `resume`.
    Draining,
    /// The server's next exit is planned, and `run` starts it again.
    Restart,
    /// `run` supervises this server, so `Restart` will be honoured.
    Supervised,
    /// The default user is switched off until the AOF has loaded and the sidecar restores it.
    DefaultUserSuspended,
}

impl RunDir {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> io::Result<()> {
        files::create_private_dir(&self.0)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn server_config(&self) -> PathBuf {
        self.join("redis.conf")
    }

    pub fn server_socket(&self) -> PathBuf {
        self.join(owned::SOCKET)
    }

    pub fn agent_socket(&self) -> PathBuf {
        self.join("agent.sock")
    }

    /// `None` if the file is absent or cannot be understood.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&files::read(&self.join(name), MAX_RECORD_BYTES).ok()?).ok()
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let (path, json) = (self.join(name), serde_json::to_vec(value)?);
        let json = files::within(MAX_RECORD_BYTES, json).map_err(files::naming(&path))?;
        files::write_private(&path, &json)
    }

    pub fn launch_record(&self) -> Option<LaunchRecord> {
        self.read_json(LAUNCH_RECORD)
    }

    pub fn write_launch_record(&self, record: &LaunchRecord) -> io::Result<()> {
        self.write_json(LAUNCH_RECORD, record)
    }

    /// Whether the server is one that `launch` starts.
    pub fn managed(&self) -> bool {
        self.join(LAUNCH_RECORD).exists()
    }

    /// Taken by `launch` and inherited by the server. `None` if another launch or server has it.
    pub fn lock_launch(&self) -> io::Result<Option<Lock>> {
        Lock::take_within(&self.join("launch.lock"), Duration::from_secs(5))
    }

    /// Whether `launch`, or the server that it became, still exists.
    pub fn launch_running(&self) -> bool {
        Lock::is_held(&self.join("launch.lock"))
    }

    /// Admits one change of topology at a time.
    pub fn try_lock_action(&self) -> io::Result<Option<Lock>> {
        Lock::try_take(&self.join("action.lock"))
    }

    /// Held for the length of a drain. It tells the holder of the action lock to stop.
    pub fn try_lock_drain(&self) -> io::Result<Option<Lock>> {
        Lock::try_take(&self.join("drain.lock"))
    }

    pub fn drain_running(&self) -> bool {
        Lock::is_held(&self.join("drain.lock"))
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.mark_path(mark).exists()
    }

    pub fn set(&self, mark: Mark) -> io::Result<()> {
        files::write_private(&self.mark_path(mark), b"")
    }

    pub fn clear(&self, mark: Mark) -> io::Result<()> {
        files::remove_if_present(&self.mark_path(mark))
    }

    fn mark_path(&self, mark: Mark) -> PathBuf {
        self.join(match mark {
            Mark::Draining => "draining",
            Mark::Restart => "restart",
            Mark::Supervised => "supervised",
            Mark::DefaultUserSuspended => "default-user-suspended",
        })
    }

    /// When `probe live` first got no reply, on the monotonic clock. It is cleared as soon as the
    /// probe or the sidecar gets a reply.
    pub fn silence(&self) -> Option<(Duration, ActivitySigns)> {
        self.read_json(SILENCE)
    }

    pub fn write_silence(&self, since: Duration, signs: ActivitySigns) -> io::Result<()> {
        self.write_json(SILENCE, &(since, signs))
    }

    /// What the server last told the sidecar before it stopped answering.
    pub fn last_answer(&self) -> Option<LastAnswer> {
        self.read_json(LAST_ANSWER)
    }

    pub fn write_last_answer(&self, answer: &LastAnswer) -> io::Result<()> {
        self.write_json(LAST_ANSWER, answer)
    }

    pub fn end_silence(&self) {
        for name in [SILENCE, LAST_ANSWER] {
            // A record that cannot be removed could not have been written either.
            let _ = std::fs::remove_file(self.join(name));
        }
    }

    pub fn permit(&self) -> Option<Permit> {
        self.read_json(PERMIT)
    }

    pub fn leave_permit(&self, permit: Permit) -> io::Result<()> {
        self.write_json(PERMIT, &permit)
    }

    pub fn clear_permit(&self) -> io::Result<()> {
        files::remove_if_present(&self.join(PERMIT))
    }
}
