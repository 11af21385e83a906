//! Keeps a running server's data from the full sync that is about to replace it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::model::data_files::Layout;
use crate::model::problem::Problem;
use crate::observe::Pod;
use crate::server::start_record;
use crate::store::data_files;

/// Under the deadline of a reconciler's pass.
const SAVE_DEADLINE: Duration = Duration::from_secs(45);

/// The caller has stopped the writes. A config that keeps nothing on the volume gets no copy.
pub async fn keep_copy(pod: &Pod, why: &Problem) -> Result<()> {
    if start_record::keeps_nothing(&pod.run_dir) {
        tracing::warn!("{}; its config keeps no data on the volume", why.detail);
        return Ok(());
    }
    let saved = tokio::time::timeout(SAVE_DEADLINE, save_unless_logged(pod)).await;
    if let Err(error) = saved.context("the snapshot takes too long").flatten() {
        tracing::warn!("only an older snapshot can be set aside: {error:#}");
    }
    let layout = Layout::from_config(|name| start_record::value(&pod.run_dir, name));
    let aside = data_files::link_aside(&pod.wanted.data_dir, &layout)?;
    let detail = format!("{}; kept the data files in {}", why.detail, aside.display());
    tracing::warn!(cause = &*why.cause, "{}", Problem { detail, ..why.clone() });
    Ok(())
}

/// Without an AOF, the latest writes are only in memory.
async fn save_unless_logged(pod: &Pod) -> Result<()> {
    let mut asked = false;
    loop {
        let link = pod.local().await?;
        let info = link.info("persistence").await?;
        if info.is("aof_enabled", "1") || info.is("rdb_changes_since_last_save", "0") {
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
