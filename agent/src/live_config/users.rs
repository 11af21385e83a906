//! Keeps the users that are made at run time in `acl_store`, and copies them to a new member.
//!
//! Servers do not replicate users, and save them only when told to.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;

use crate::client::Link;
use crate::conf::credentials;
use crate::model::{Endpoint, Fault, Settings, Topology};
use crate::pod::PodContext;
use crate::store::files;

/// Kept short, because certificate reloads wait while peers are asked.
const PEER_DEADLINE: Duration = Duration::from_secs(1);
/// After this many passes, stop waiting for silent peers, provided that one peer has answered.
const MAX_PASSES: u32 = 60;

#[derive(Default)]
pub struct AclSync {
    saved: Option<Vec<String>>,
    copied_from: BTreeSet<Endpoint>,
    passes: u32,
}

/// Notes on the volume that the store starts empty. Called before the store is first written.
pub fn note_if_new(settings: &Settings) -> io::Result<()> {
    let is_new = settings.auth.acl_store.as_ref().is_some_and(|store| !store.exists());
    if is_new
        && settings.topology != Topology::Sentinel
        && settings.group.other_peers().next().is_some()
    {
        files::write_durable(&marker(settings), b"")?;
    }
    Ok(())
}

fn marker(settings: &Settings) -> PathBuf {
    settings.data_dir.join("redis-agent.users-to-copy")
}

impl AclSync {
    pub async fn reconcile(&mut self, pod: &PodContext) -> anyhow::Result<()> {
        if pod.settings.auth.acl_store.is_none() {
            return Ok(());
        }
        let (link, marker) = (pod.local().await?, marker(&pod.settings));
        let has_all = marker.exists() && self.copy(pod, &link).await?;
        let users = list(&link).await?;
        if self.saved.as_ref() != Some(&users) {
            link.run(redis::cmd("ACL").arg("SAVE")).await?;
            self.saved = Some(users);
        }
        if has_all {
            files::remove_if_present(&marker)?;
        }
        Ok(())
    }

    /// Copies the users that a peer has and this server lacks, and returns whether copying is done.
    /// All peers are asked, as any may be new too. No answer never counts as an empty list.
    async fn copy(&mut self, pod: &PodContext, link: &Link) -> Result<bool, Fault> {
        let peers = pod.settings.group.other_peers().map(|peer| &peer.endpoint);
        let unread: Vec<&Endpoint> =
            peers.filter(|peer| !self.copied_from.contains(peer)).collect();
        let ask = async |peer: &Endpoint| {
            let listing = async { list(&pod.dialer.fresh().peer(peer).await?).await };
            tokio::time::timeout(PEER_DEADLINE * (1 + self.passes.min(2)), listing).await.ok()?.ok()
        };
        let answers = join_all(unread.iter().map(|peer| ask(peer))).await;
        let everyone_answered = answers.iter().all(Option::is_some);
        for (peer, users) in unread.into_iter().zip(answers) {
            let Some(users) = users else { continue };
            for user in &users {
                if let Some(name) = add_missing(pod, link, user).await? {
                    tracing::info!("copied the user {name} from {peer}");
                }
            }
            self.copied_from.insert(peer.clone());
        }
        self.passes += 1;
        Ok(everyone_answered || (self.passes >= MAX_PASSES && !self.copied_from.is_empty()))
    }
}

/// Makes the user of a line of `ACL LIST`, unless the server has it or the agent defines it. Returns
/// its name if it did.
pub async fn add_missing<'a>(
    pod: &PodContext,
    link: &Link,
    line: &'a str,
) -> Result<Option<&'a str>, Fault> {
    let words: Vec<&str> = line.split(' ').skip(1).collect();
    let Some(name) = words.first().filter(|name| !credentials::is_managed(&pod.settings, name))
    else {
        return Ok(None);
    };
    if link.call::<redis::Value>(redis::cmd("ACL").arg("GETUSER").arg(name)).await?
        != redis::Value::Nil
    {
        return Ok(None);
    }
    link.run(redis::cmd("ACL").arg("SETUSER").arg(&words)).await.map(|()| Some(*name))
}

pub async fn list(link: &Link) -> Result<Vec<String>, Fault> {
    link.call(redis::cmd("ACL").arg("LIST")).await
}
