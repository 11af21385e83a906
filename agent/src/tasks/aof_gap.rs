//! Has the AOF rewritten once the server can write again.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::info::Info;
use crate::model::problem::Problem;
use crate::observe::Pod;
use crate::plan::aof_gap::{Need, Watch};

/// A rewrite forks the server, so one that fails is not tried again at once.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Mender {
    watch: Watch,
    asked_at: Option<Instant>,
}

impl Mender {
    /// The trouble to report, for as long as the AOF cannot be trusted.
    pub async fn pass(&mut self, pod: &Pod, info: &Info, may_act: bool) -> Option<Problem> {
        let cure = match self.watch.see(info) {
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
        Some(Problem::new("aof_gap", detail, format!("before the server stops, {cure}")))
    }

    async fn rewrite(&mut self, pod: &Pod, bytes: u64) -> Result<String> {
        let volume = rustix::fs::statvfs(&pod.wanted.data_dir)?;
        if volume.f_bavail.saturating_mul(volume.f_frsize) < bytes {
            return Ok(format!("free {} MiB on the volume for a rewrite", bytes.div_ceil(1 << 20)));
        }
        if self.asked_at.is_none_or(|at| at.elapsed() > RETRY_AFTER) {
            pod.local().await?.run(&redis::cmd("BGREWRITEAOF")).await?;
            self.asked_at = Some(Instant::now());
        }
        Ok("let the agent's rewrite succeed; the server's log shows how it goes".into())
    }
}
