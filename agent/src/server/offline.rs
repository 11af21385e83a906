//! Has the real binary load the data files before the start, where no client or peer can reach it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::binary::Binary;
use super::trial::Session;
use crate::model::{Directive, Info};

/// Far more than any data set that fits in memory takes to load and to write.
pub const TIMEOUT: Duration = Duration::from_secs(3 * 3600);
const POLL: Duration = Duration::from_millis(20);

/// It is killed when this is dropped, so it saves nothing unasked.
pub struct Offline {
    session: Session,
    deadline: Instant,
}

impl Offline {
    /// `lines` say where the files are, and `scratch` is for the socket.
    pub fn start(binary: &Binary, scratch: &Path, mut lines: Vec<Directive>) -> Result<Self> {
        lines.extend([
            Directive::set("save", ""),
            Directive::set("auto-aof-rewrite-percentage", 0),
            Directive::set("loglevel", "warning"),
        ]);
        let session = Session::start(binary, scratch, &lines, &[])?;
        Ok(Self { session, deadline: Instant::now() + TIMEOUT })
    }

    pub fn socket(&self) -> PathBuf {
        self.session.socket()
    }

    pub fn log(&self) -> String {
        self.session.log()
    }

    pub async fn load(&mut self) -> Result<()> {
        self.until(|info| !info.loading()).await.map(drop)
    }

    pub async fn rewrite_aof(&mut self) -> Result<()> {
        self.load().await?;
        self.ask(&redis::cmd("BGREWRITEAOF"))?;
        let is_over = |info: &Info| {
            info.is("aof_rewrite_in_progress", "0") && info.is("aof_rewrite_scheduled", "0")
        };
        let info = self.until(is_over).await?;
        ensure!(info.is("aof_last_bgrewrite_status", "ok"), "the rewrite failed");
        Ok(())
    }

    async fn until(&mut self, is_done: impl Fn(&Info) -> bool) -> Result<Info> {
        loop {
            let info = Info::parse(self.ask(redis::cmd("INFO").arg("persistence"))?);
            if is_done(&info) {
                return Ok(info);
            }
            ensure!(
                Instant::now() < self.deadline,
                "the server has not finished within {TIMEOUT:?}"
            );
            tokio::time::sleep(POLL).await;
        }
    }

    fn ask(&mut self, command: &redis::Cmd) -> Result<String> {
        let answer = self.session.await_answer(command)?.context("the server ended")?;
        Ok(redis::from_redis_value(answer.extract_error()?)?)
    }
}
