//! Records the server's persistence state, and sets aside an AOF that was turned off.

use std::time::Instant;

use super::files::{self, Depth};
use super::plan::aof_retirement::{Next, Persistence, next};
use super::{layout, unusable};
use crate::model::{Authority, Info, Snapshot, Timestamp, Topology};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;

#[derive(Default)]
pub struct AofRetirement {
    /// There is nothing to do while the server stays like this.
    settled: Option<Persistence>,
    last_save: Option<Instant>,
}

impl AofRetirement {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        authority: Authority,
    ) -> anyhow::Result<()> {
        let Some(info) = snapshot.info().filter(|info| !info.loading()) else { return Ok(()) };
        let now = Persistence::of(info);
        let idle =
            self.settled.as_ref() == Some(&now) || pod.settings.topology == Topology::Sentinel;
        if idle || !authority.may_override() {
            return Ok(());
        }
        let (seen, config_has_aof) = (now.clone(), layout(pod).append_only);
        pod.state.change(move |state| seen.record(&mut state.data, config_has_aof)).await?;
        let on_for_loading = pod.state.peek()?.data.aof_on_for_loading;
        let done = match (now.aof_enabled, on_for_loading) {
            (true, false) => true,
            _ if !authority.may_act() || now.syncing => false,
            (true, true) => {
                pod.local().await?.config_set("appendonly", "no").await?;
                false
            }
            (false, _) => self.retire_aof(pod, info, snapshot.at).await?,
        };
        self.settled = done.then_some(now);
        Ok(())
    }

    /// Returns whether the AOF is gone.
    async fn retire_aof(
        &mut self,
        pod: &PodContext,
        info: &Info,
        at: Timestamp,
    ) -> anyhow::Result<bool> {
        let (dir, layout) = (&pod.settings.data_dir, layout(pod));
        let volume = files::read(dir, &layout, Depth::Head).map_err(unusable)?;
        match next(&volume, info, at, self.last_save.map(|at| at.elapsed()))? {
            Next::Done => return Ok(true),
            // The AOF may have been turned on again since `info`.
            Next::SetAofAside if pod.info(None, "persistence").await?.is("aof_enabled", "0") => {
                let aside = files::set_aside(dir, &layout, false).map_err(unusable)?;
                tracing::info!(
                    "the AOF is off and a snapshot is saved; moved it to {}",
                    aside.display()
                );
                return Ok(true);
            }
            Next::Save => {
                self.last_save = Some(Instant::now());
                pod.local().await?.run(redis::cmd("BGSAVE").arg("SCHEDULE")).await?;
            }
            Next::SetAofAside | Next::Wait => {}
        }
        Ok(false)
    }
}
