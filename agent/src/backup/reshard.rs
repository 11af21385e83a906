//! Makes one snapshot from several, or from a part of one, in a server that no client can reach.

use std::path::Path;

use anyhow::{Result, anyhow};
use redis::cmd;

use super::plan::shares::slot_of;
use crate::client::{Dialer, Link};
use crate::conf::line::Line;
use crate::conf::owned;
use crate::data::plan::config_change as plan;
use crate::model::cluster::SlotSet;
use crate::model::secrets::Credentials;
use crate::model::state::slot_moves::databases_in_use;
use crate::model::{Capability, Cause, Directive, Problem};
use crate::pod::PodContext;
use crate::server::binary::Binary;
use crate::server::offline::{self, Offline};

pub const FILE: &str = "dump.rdb";
const KEYS_A_SCAN: usize = 2000;

pub struct Scratch {
    server: Offline,
    link: Link,
    databases: u32,
}

impl Scratch {
    /// Starts on the file in `dir`. `lines` are the real server's config.
    pub async fn start(
        pod: &PodContext,
        binary: &Binary,
        lines: &[Line],
        dir: &Path,
    ) -> Result<Self> {
        let mut config = plan::for_loading(lines);
        let databases =
            plan::started_with(lines, &crate::data::layout(pod), pod.settings.topology).databases;
        config.extend([owned::path("dir", dir), Directive::set("databases", databases.max(16))]);
        config.extend(
            binary
                .version
                .has(Capability::HidesDebug)
                .then(|| Directive::set("enable-debug-command", "yes")),
        );
        let mut server = Offline::start(binary, &pod.run_dir.join("load"), config)?;
        server.load().await.map_err(|error| unloadable(&server, error))?;
        let link =
            Dialer::new(&pod.settings, Credentials::default()).own_socket(&server.socket()).await?;
        Ok(Self { server, link: link.with_deadline(offline::TIMEOUT), databases })
    }

    /// Adds the keys and functions of the file that has replaced the first.
    pub async fn merge(&self) -> Result<()> {
        let merged =
            self.link.run(cmd("DEBUG").arg(&["RELOAD", "MERGE", "NOFLUSH", "NOSAVE"])).await;
        merged.map_err(|fault| unloadable(&self.server, fault.into()))
    }

    pub async fn keep_only(&self, slots: &SlotSet) -> Result<()> {
        for database in databases_in_use(&self.link.info("keyspace").await?) {
            if database >= self.databases {
                let detail =
                    format!("the backup has keys in database {database}, which this cluster lacks");
                return Err(Problem::new(
                    Cause::LacksDatabase,
                    detail,
                    "restore it outside a cluster",
                )
                .into());
            }
            self.link.run(cmd("SELECT").arg(database)).await?;
            let mut cursor = 0;
            loop {
                let (next, mut keys): (u64, Vec<Vec<u8>>) =
                    self.link.call(cmd("SCAN").arg(cursor).arg("COUNT").arg(KEYS_A_SCAN)).await?;
                keys.retain(|key| !slots.contains(slot_of(key)));
                if !keys.is_empty() {
                    self.link.run(cmd("DEL").arg(keys)).await?;
                }
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Replaces the file with all that the server holds.
    pub async fn save(self) -> Result<()> {
        let saved = self.link.run(&cmd("SAVE")).await;
        saved.map_err(|fault| anyhow!("{fault}: {}", log_excerpt(&self.server)))
    }
}

fn unloadable(server: &Offline, error: anyhow::Error) -> anyhow::Error {
    let detail = format!("the server cannot load the backup ({error:#}): {}", log_excerpt(server));
    let cure = "give it the modules, databases and memory that the backup's server had";
    Problem::new(Cause::DataUnloadable, detail, cure).into()
}

fn log_excerpt(server: &Offline) -> String {
    let log = server.log();
    let lines: Vec<_> = log.lines().filter(|line| !line.contains("WARNING")).take(3).collect();
    lines.join(" ")
}
