//! A returning primary takes its slots back from a replica that was elected without its writes.
//!
//! It starts under a higher epoch, which makes the other node its replica again. Writes to that
//! node are paused from before the proof that it has none until it has stepped down.

use std::time::Duration;

use anyhow::{Context, Result};
use redis::cmd;

use super::act::cluster;
use super::model::{Peer, Server, Survey};
use super::observe::link;
use super::{left_behind, persist};
use crate::client::Link;
use crate::data::backlog::unwritten_since_promotion;
use crate::model::cluster::NodeId;
use crate::model::state::cluster::TakingBack;
use crate::pod::PodContext;

/// It ends by itself if the returning server never starts.
const PAUSE: Duration = Duration::from_secs(30);

/// False, with nothing changed, if a client has written to `from`.
pub async fn begin(
    pod: &PodContext,
    survey: &Survey,
    from: NodeId,
    old_epoch: u64,
) -> Result<bool> {
    let (peer, server) = survey.node(from).context("the primary no longer answers")?;
    let link = link(pod, peer).await?;
    let is_unwritten = async || {
        let info = link.info("default").await?;
        unwritten_since_promotion(pod, &server.via, &info).await
    };
    // A primary that is in use is not paused at all.
    if !is_unwritten().await? {
        return Ok(false);
    }
    pause(&link).await?;
    let unwritten = is_unwritten().await;
    if unwritten != Ok(true) {
        link.run(cmd("CLIENT").arg("UNPAUSE")).await?;
        return Ok(unwritten?);
    }
    let record = TakingBack { from, old_epoch, unknown: Default::default() };
    persist(pod, |persisted| {
        persisted.roster.insert(from, peer.member.clone());
        persisted.taking_back = Some(record.clone());
    })?;
    // The servers still call this node failed, and would soon elect one of its replicas again.
    let mates = survey.members_of(peer.shard().unwrap_or_default()).filter(|mate| !mate.is_me);
    let mates: Vec<_> = mates.filter_map(Peer::id).collect();
    left_behind::record_and_bar(pod, survey, &mates).await?;
    tracing::warn!(
        "{} was elected without this member's last writes and has taken none since, so this \
         member starts as the primary again",
        peer.name()
    );
    Ok(true)
}

/// The returning server is not heard on the bus until it has loaded its data.
pub async fn renew_pause(pod: &PodContext) -> Result<()> {
    let persisted = pod.state.peek()?.cluster.clone();
    let Some(from) = persisted.taking_back.map(|record| record.from) else { return Ok(()) };
    let member = persisted.roster.get(&from).context("the primary's address is not known")?;
    let link = pod.dialer.peer(&member.endpoint).await?;
    if link.text(&cluster("MYID")).await? == from.as_str() {
        pause(&link).await?;
    }
    Ok(())
}

/// Ends the pause once only one of the two claims the slots.
pub async fn finish(pod: &PodContext, survey: &Survey, me: &Peer, server: &Server) -> Result<()> {
    let record = me.persisted().and_then(|persisted| persisted.taking_back.as_ref());
    let Some(from) = record.map(|record| record.from) else { return Ok(()) };
    match survey.node(from) {
        Some((peer, other)) if other.me().serves_slots() && server.me().serves_slots() => {
            return pause(&link(pod, peer).await?).await;
        }
        Some((peer, _)) => link(pod, peer).await?.run(cmd("CLIENT").arg("UNPAUSE")).await?,
        None => {}
    }
    persist(pod, |persisted| persisted.taking_back = None)?;
    Ok(())
}

async fn pause(link: &Link) -> Result<()> {
    Ok(link.run(cmd("CLIENT").arg("PAUSE").arg(PAUSE.as_millis() as u64).arg("WRITE")).await?)
}
