//! The ACL users that were made at run time. No snapshot holds them, and servers do not share them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures_util::future::join_all;

use super::instant;
use crate::conf::credentials::{self, DEFAULT_USER};
use crate::live_config::users::{add_missing, list};
use crate::model::status::Status;
use crate::model::{FaultKind, Member, Role, Settings};
use crate::pod::PodContext;
use crate::store::files;

pub(super) const MAX_USERS_BYTES: u64 = 16 << 20;

/// Where a restore leaves them, until the server runs.
pub fn restored_file(settings: &Settings) -> PathBuf {
    settings.data_dir.join("redis-agent.restored-users.acl")
}

/// The users of all members, as `ACL LIST` gives them. Where they differ, a primary's line wins.
pub(super) async fn collect(pod: &PodContext, agents: &[(Member, Status)]) -> Result<String> {
    if pod.settings.auth.acl_file.is_some() {
        return Ok(String::new());
    }
    let mut running: Vec<_> = agents.iter().filter(|(_, status)| status.server.is_some()).collect();
    running.sort_by_key(|(_, status)| status.role == Some(Role::Primary));
    let ask = async |member| list(&instant::link(pod, member).await.ok()?).await.ok();
    let lists: Vec<_> = join_all(running.iter().map(|(member, _)| ask(member)))
        .await
        .into_iter()
        .flatten()
        .collect();
    ensure!(!lists.is_empty(), "no member lists its ACL users");
    let named = lists.iter().flatten().filter_map(|line| Some((line.split(' ').nth(1)?, line)));
    let is_theirs = |name| name != DEFAULT_USER && !credentials::is_managed(&pod.settings, name);
    let users: BTreeMap<_, _> = named.filter(|(name, _)| is_theirs(*name)).collect();
    let text: String = users.values().map(|line| format!("{line}\n")).collect();
    ensure!(
        (text.len() as u64) < MAX_USERS_BYTES,
        "the ACL users take 16 MiB or more, which a restore refuses; keep them in `acl_file`"
    );
    Ok(text)
}

/// Gives the running server the restored users that it lacks, once.
pub async fn apply_restored(pod: &PodContext) -> Result<()> {
    let path = restored_file(&pod.settings);
    let Some(bytes) = files::read_if_present(&path, MAX_USERS_BYTES)? else { return Ok(()) };
    let link = pod.local().await?;
    for line in String::from_utf8_lossy(&bytes).lines() {
        let name = line.split(' ').nth(1).unwrap_or_default();
        match add_missing(pod, &link, line).await {
            // The server's own message is not passed on, as it may quote a password's hash.
            Err(fault) if matches!(&fault.kind, FaultKind::Reply { code, .. } if code == "ERR") => {
                tracing::warn!("this server refuses the rules of the restored user {name:?}")
            }
            added => drop(added?),
        }
    }
    if pod.settings.auth.acl_store.is_some() {
        link.run(redis::cmd("ACL").arg("SAVE")).await?;
    }
    Ok(files::remove_if_present(&path)?)
}
