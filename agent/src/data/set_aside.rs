//! Keeps a member's data from the full sync that is about to replace it.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::files;
use crate::model::Problem;
use crate::model::data_files::Layout;
use crate::pod::PodContext;
use crate::server::start_record;

/// This is shorter than the timeout of a reconciler's pass.
const SAVE_DEADLINE: Duration = Duration::from_secs(45);

/// Moves the data files aside. The server must not have started yet.
pub async fn move_files(pod: &PodContext, why: &Problem) -> io::Result<()> {
    let aside = files::set_aside(&pod.settings.data_dir, &layout(pod), true)?;
    report(pod, why, &aside).await;
    Ok(())
}

/// Keeps a copy of a running server's data. The caller must have stopped writes. No copy is made if
/// persistence is off.
pub async fn keep_copy(pod: &PodContext, why: &Problem) -> Result<()> {
    if start_record::keeps_nothing(&pod.run_dir) {
        tracing::warn!("{}; its config keeps no data on the volume", why.detail);
        return Ok(());
    }
    let saved = tokio::time::timeout(SAVE_DEADLINE, save_if_aof_is_off(pod)).await;
    if let Err(error) = saved.context("the snapshot takes too long").flatten() {
        tracing::warn!("only an older snapshot can be set aside: {error:#}");
    }
    report(pod, why, &files::link_aside(&pod.settings.data_dir, &layout(pod))?).await;
    Ok(())
}

pub fn layout(pod: &PodContext) -> Layout {
    start_record::layout(&pod.run_dir)
}

/// Logs and records the reason, which `status` shows for as long as the files exist.
async fn report(pod: &PodContext, why: &Problem, aside: &Path) {
    let detail = format!("{}; its data files are kept in {}", why.detail, aside.display());
    let report = Problem { detail, ..why.clone() };
    tracing::warn!(cause = report.cause.as_str(), "{report}");
    if let Err(problem) =
        pod.state.change(move |state| state.data.set_aside = Some(report.clone())).await
    {
        tracing::warn!("{problem}");
    }
}

/// Saves a snapshot if the AOF is off, because the latest writes are then only in memory. If a full
/// sync has emptied the server, its files are the better copy.
async fn save_if_aof_is_off(pod: &PodContext) -> Result<()> {
    let mut asked = false;
    loop {
        let link = pod.local().await?;
        let info = link.info("default").await?;
        let is_saved = info.is("aof_enabled", "1") || info.is("rdb_changes_since_last_save", "0");
        if is_saved || !info.holds_whole_copy(true) {
            return Ok(());
        }
        if !info.is("rdb_bgsave_in_progress", "1") {
            ensure!(!asked, "BGSAVE failed; see the server's log");
            link.run(&redis::cmd("BGSAVE")).await?;
            asked = true;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
