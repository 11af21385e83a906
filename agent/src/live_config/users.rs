//! Keeps the users that are made at run time in `acl_store`, and copies them to a new member.
//!
//! Servers do not replicate users, and save them only when told to.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;

use crate::client::{Fault, Link};
use crate::conf::credentials;
use crate::model::address::Endpoint;
use crate::model::wanted::{Topology, Wanted};
use crate::pod::Pod;
use crate::store::files;

/// Certificates wait while peers are asked.
const PEER_DEADLINE: Duration = Duration::from_secs(1);
/// After so many passes, the peers that answered stand for those that never did.
const PATIENCE: u32 = 60;

#[derive(Default)]
pub struct Keeper {
    saved: Option<Vec<String>>,
    copied_from: BTreeSet<Endpoint>,
    passes: u32,
}

/// Notes on the volume that the store starts empty. Called before the store is first written.
pub fn note_if_new(wanted: &Wanted) -> io::Result<()> {
    let is_new = wanted.auth.acl_store.as_ref().is_some_and(|store| !store.exists());
    if is_new
        && wanted.topology != Topology::Sentinel
        && wanted.group.other_peers().next().is_some()
    {
        files::write_durable(&marker(wanted), b"")?;
    }
    Ok(())
}

fn marker(wanted: &Wanted) -> PathBuf {
    wanted.data_dir.join("redis-agent.users-to-copy")
}

impl Keeper {
    pub async fn pass(&mut self, pod: &Pod) -> anyhow::Result<()> {
        if pod.wanted.auth.acl_store.is_none() {
            return Ok(());
        }
        let (link, marker) = (pod.local().await?, marker(&pod.wanted));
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

    /// Adds the users that a peer has and this server lacks, and says whether that is all of them.
    /// Every peer is asked, as any one may be new too. Silence is never taken for an empty list.
    async fn copy(&mut self, pod: &Pod, link: &Link) -> Result<bool, Fault> {
        let peers = pod.wanted.group.other_peers().map(|peer| &peer.endpoint);
        let unread: Vec<&Endpoint> =
            peers.filter(|peer| !self.copied_from.contains(peer)).collect();
        let ask = async |peer: &Endpoint| {
            let listing = async { list(&pod.dialer.fresh().peer(peer).await?).await };
            tokio::time::timeout(PEER_DEADLINE * (1 + self.passes.min(2)), listing).await.ok()?.ok()
        };
        let answers = join_all(unread.iter().map(|peer| ask(peer))).await;
        let everyone_answered = answers.iter().all(Option::is_some);
        let mut known: BTreeSet<String> = link.call(redis::cmd("ACL").arg("USERS")).await?;
        for (peer, users) in unread.into_iter().zip(answers) {
            let Some(users) = users else { continue };
            for user in &users {
                let words: Vec<&str> = user.split(' ').skip(1).collect();
                let Some(name) = words.first() else { continue };
                if !credentials::is_managed(&pod.wanted, name) && known.insert((*name).to_owned()) {
                    link.run(redis::cmd("ACL").arg("SETUSER").arg(&words)).await?;
                    tracing::info!("copied the user {name} from {peer}");
                }
            }
            self.copied_from.insert(peer.clone());
        }
        self.passes += 1;
        Ok(everyone_answered || (self.passes >= PATIENCE && !self.copied_from.is_empty()))
    }
}

async fn list(link: &Link) -> Result<Vec<String>, Fault> {
    link.call(redis::cmd("ACL").arg("LIST")).await
}
