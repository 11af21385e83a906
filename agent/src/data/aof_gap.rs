//! Rewrites the AOF after a failed write, once the server can write again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::files::{self, Depth};
use super::layout;
use super::plan::aof_gap::{Count, Need, Watch};
use crate::model::data_files::Layout;
use crate::model::{Cause, FaultKind, Info, Problem};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::store::files::free_bytes;

/// A rewrite forks the server, so one that fails is not tried again at once.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// Limits the rewrites if a server counts its AOF size differently and so always shows a gap.
const MEASURE_AGAIN_AFTER: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);
/// Read by `drain` and a restarted sidecar. It is in `run_dir`, because the volume may be full.
const RECORD: &str = "aof-watch.json";

#[derive(Default)]
pub struct AofRepair {
    watch: Option<Watch>,
    asked_at: Option<Instant>,
    under_way: bool,
    /// The file layout, cached with the server's run ID.
    layout: Option<(String, Layout)>,
    measured: Option<Count>,
    gap_found_at: Option<Instant>,
}

/// Repairs the AOF before the server stops. Returns the problem if that is not done by `deadline`.
pub async fn repair_by(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Option<Problem> {
    let (mut repair, mut trouble) = (AofRepair::default(), None);
    loop {
        let info = async { pod.local().await?.info("default").await };
        let goes_on = match tokio::time::timeout_at((deadline + POLL).into(), info).await {
            Ok(Ok(info)) => {
                trouble = Some(repair.reconcile(pod, &info, true).await?);
                repair.under_way
            }
            // A switchover has just closed the connections, and the fork of a rewrite stalls.
            Ok(Err(fault)) => {
                matches!(fault.kind, FaultKind::Dropped(_))
                    || (trouble.is_some() && !fault.proves_absent())
            }
            Err(_) => false,
        };
        if !goes_on || Instant::now() + POLL >= deadline {
            return trouble;
        }
        progress.note("waiting for the AOF to be rewritten");
        tokio::time::sleep(POLL).await;
    }
}

impl AofRepair {
    /// The trouble to report, for as long as the AOF cannot be trusted.
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        info: &Info,
        may_act: bool,
    ) -> Option<Problem> {
        let mut need = self.see(pod, info, false);
        if self.watch.as_ref().is_some_and(Watch::is_sound)
            && self.measure(pod, info).await == Some(true)
        {
            self.gap_found_at = Some(Instant::now());
            need = self.see(pod, info, true);
        }
        self.under_way = need == Need::AwaitRewrite;
        let cure = match need {
            Need::Nothing => {
                self.asked_at = None;
                return None;
            }
            Need::AwaitRewrite => "wait for the running rewrite".into(),
            Need::Rewrite(_) if !may_act => "run BGREWRITEAOF".into(),
            Need::Rewrite(bytes) => self.rewrite(pod, bytes).await.unwrap_or_else(|error| {
                format!("run BGREWRITEAOF, which the agent cannot: {error:#}")
            }),
        };
        let detail =
            "a failed write may have left a gap in the AOF, which could then not be loaded";
        Some(Problem::new(Cause::AofGap, detail, format!("before the server stops, {cure}")))
    }

    /// Whether the file sizes show a gap. Concurrent writes can hide it from a single check.
    async fn measure(&mut self, pod: &PodContext, info: &Info) -> Option<bool> {
        let count = Count::of(info).filter(|count| self.measured != Some(*count))?;
        let is_too_soon = self.gap_found_at.is_some_and(|at| at.elapsed() < MEASURE_AGAIN_AFTER);
        if is_too_soon || !pod.run_dir.managed() {
            return None;
        }
        self.layout.take_if(|(run_id, _)| run_id != info.run_id());
        let (_, layout) = self.layout.get_or_insert_with(|| (info.run_id().into(), layout(pod)));
        let server = pod.local().await.ok()?;
        let on_disk =
            files::read(&pod.settings.data_dir, layout, Depth::Head).ok()?.aof?.stored.bytes;
        let after = match on_disk == count.bytes {
            true => count,
            false => Count::of(&server.info("persistence").await.ok()?)?,
        };
        self.measured = Some(count).filter(|count| *count == after);
        Some(count.shows_a_gap(on_disk, after))
    }

    fn see(&mut self, pod: &PodContext, info: &Info, has_gap: bool) -> Need {
        let recorded = || pod.run_dir.read_json(RECORD).unwrap_or_default();
        let watch = self.watch.get_or_insert_with(recorded);
        let before = watch.clone();
        if has_gap {
            watch.note_gap();
        }
        let need = watch.see(info);
        if *watch != before
            && pod.run_dir.managed()
            && let Err(error) = pod.run_dir.write_json(RECORD, watch)
        {
            tracing::warn!("`drain` will not know of a failed write to the AOF: {error}");
        }
        need
    }

    async fn rewrite(&mut self, pod: &PodContext, bytes: u64) -> Result<String> {
        let free = free_bytes(&pod.settings.data_dir).context("read the volume's free space")?;
        if free < bytes {
            return Ok(format!("free {} MiB on the volume for a rewrite", bytes.div_ceil(1 << 20)));
        }
        if self.asked_at.is_none_or(|at| at.elapsed() > RETRY_AFTER) {
            match pod.local().await?.run(&redis::cmd("BGREWRITEAOF")).await {
                // `drain` and the sidecar may ask at the same moment.
                Err(fault) if !fault.says("already in progress") => return Err(fault.into()),
                _ => {}
            }
            self.asked_at = Some(Instant::now());
        }
        self.under_way = true;
        Ok("let the agent's rewrite succeed; the server's log shows how it goes".into())
    }
}
