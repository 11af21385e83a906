//! Decides when an AOF that was turned off may be set aside.
//!
//! Invariant: the AOF stays until a later snapshot exists, because until then it is the best copy.

use std::time::Duration;

use crate::model::data_files::{DataState, Volume};
use crate::model::{Cause, Info, Problem, Timestamp};

/// A save forks the server, so one that fails is not tried again at once.
const RETRY_SAVE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq)]
pub struct Persistence {
    run_id: String,
    pub aof_enabled: bool,
    /// After a full sync, the AOF is older than the snapshot until it has been rewritten.
    pub syncing: bool,
    rewriting: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Done,
    Wait,
    Save,
    SetAofAside,
}

impl Persistence {
    pub fn of(info: &Info) -> Self {
        Self {
            run_id: info.run_id().to_owned(),
            aof_enabled: info.is("aof_enabled", "1"),
            syncing: info.in_full_sync(),
            rewriting: info.is("aof_rewrite_in_progress", "1")
                || info.is("aof_rewrite_scheduled", "1"),
        }
    }

    pub fn record(&self, data: &mut DataState, config_has_aof: bool) {
        data.loading_since = None;
        data.aof_current =
            self.aof_enabled && !self.syncing && (data.aof_current || !self.rewriting);
        data.aof_on_for_loading &= self.aof_enabled && !config_has_aof;
    }
}

/// For a server whose AOF is off. `saved_ago` is the time since the agent's last BGSAVE.
pub fn next(
    volume: &Volume,
    info: &Info,
    at: Timestamp,
    saved_ago: Option<Duration>,
) -> Result<Next, Problem> {
    let Some(aof) = &volume.aof else { return Ok(Next::Done) };
    Ok(if volume.rdb.as_ref().is_some_and(|rdb| rdb.as_of > aof.stored.as_of) {
        Next::SetAofAside
    } else if info.is("rdb_bgsave_in_progress", "1") || at.seconds() <= aof.stored.as_of {
        Next::Wait
    } else if saved_ago.is_none_or(|ago| ago > RETRY_SAVE_AFTER) {
        Next::Save
    } else if info.is("rdb_last_bgsave_status", "err") {
        return Err(Problem::new(
            Cause::SaveFailed,
            "the AOF was turned off and no snapshot could be saved in its place",
            "free space or memory; the server's log has the reason",
        ));
    } else {
        Next::Wait
    })
}
