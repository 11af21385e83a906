//! Records what the running server does with its files, and retires an AOF that was turned off.

use std::time::{Duration, Instant};

use super::files::{self, Depth};
use super::{layout, unusable};
use crate::model::cause::Cause;
use crate::model::info::Info;
use crate::model::problem::Problem;
use crate::model::settings::Topology;
use crate::model::snapshot::Snapshot;
use crate::pod::PodContext;

/// A save forks the server, so one that fails is not tried again at once.
const RETRY_SAVE_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AofRetirement {
    /// There is nothing to do while the server stays like this.
    settled: Option<Persistence>,
    last_save: Option<Instant>,
}

#[derive(Clone, PartialEq, Eq)]
struct Persistence {
    run_id: String,
    aof_enabled: bool,
    /// A full sync leaves the AOF behind the snapshot until the rewrite after it.
    syncing: bool,
    rewriting: bool,
}

impl AofRetirement {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_act: bool,
    ) -> anyhow::Result<()> {
        let Some(info) = snapshot.info().filter(|info| !info.loading()) else { return Ok(()) };
        let now = Persistence {
            run_id: info.run_id().to_owned(),
            aof_enabled: info.is("aof_enabled", "1"),
            syncing: info.is("master_sync_in_progress", "1"),
            rewriting: info.is("aof_rewrite_in_progress", "1")
                || info.is("aof_rewrite_scheduled", "1"),
        };
        let idle =
            self.settled.as_ref() == Some(&now) || pod.settings.topology == Topology::Sentinel;
        if idle || !pod.run_dir.managed() {
            return Ok(());
        }
        let on_for_loading = pod.state.update(|state| {
            let data = &mut state.data;
            data.loading_since = None;
            data.aof_current =
                now.aof_enabled && !now.syncing && (data.aof_current || !now.rewriting);
            data.aof_on_for_loading &= now.aof_enabled && !layout(pod).append_only;
            data.aof_on_for_loading
        })?;
        let done = match (now.aof_enabled, on_for_loading) {
            (true, false) => true,
            _ if !may_act || now.syncing => false,
            (true, true) => {
                pod.local().await?.config_set("appendonly", "no").await?;
                false
            }
            (false, _) => self.retire_aof(pod, info, snapshot.at.seconds()).await?,
        };
        self.settled = done.then_some(now);
        Ok(())
    }

    /// The AOF goes once a later snapshot exists; until then it is the best copy.
    async fn retire_aof(
        &mut self,
        pod: &PodContext,
        info: &Info,
        now: u64,
    ) -> anyhow::Result<bool> {
        let (dir, layout) = (&pod.settings.data_dir, layout(pod));
        let volume = files::read(dir, &layout, Depth::Head).map_err(unusable)?;
        let Some(aof) = volume.aof else { return Ok(true) };
        let link = pod.local().await?;
        if volume.rdb.is_some_and(|rdb| rdb.as_of > aof.stored.as_of) {
            // The snapshot of the server may be older than a change of mind.
            if !link.info("persistence").await?.is("aof_enabled", "0") {
                return Ok(false);
            }
            let aside = files::set_aside(dir, &layout, false).map_err(unusable)?;
            tracing::info!(
                "the AOF is off and a snapshot is saved; moved it to {}",
                aside.display()
            );
            return Ok(true);
        }
        if info.is("rdb_bgsave_in_progress", "1") || now <= aof.stored.as_of {
            return Ok(false);
        }
        if self.last_save.is_none_or(|at| at.elapsed() > RETRY_SAVE_AFTER) {
            self.last_save = Some(Instant::now());
            link.run(redis::cmd("BGSAVE").arg("SCHEDULE")).await?;
        } else if info.is("rdb_last_bgsave_status", "err") {
            return Err(Problem::new(
                Cause::SaveFailed,
                "the AOF was turned off and no snapshot could be saved in its place",
                "free space or memory; the server's log has the reason",
            )
            .into());
        }
        Ok(false)
    }
}
