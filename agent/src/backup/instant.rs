//! Chooses the members to back up, and has their servers save. A cluster's all save at one instant.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use redis::cmd;

use super::plan::choice::{self, Candidate, Method, is_forking};
use super::snapshot::{self, start_save};
use crate::client::Link;
use crate::cluster::slots::hold::{self, Held};
use crate::model::cluster::SlotSet;
use crate::model::status::Status;
use crate::model::status::backup::Save;
use crate::model::{ActionState, Capability, Member, Timestamp, Topology};
use crate::pod::PodContext;
use crate::store::clock;

/// The pause ends by itself after this long. It grows with each try, for a replica that lags.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Saved {
    pub member: Member,
    /// `None` if it is to be streamed.
    pub save: Option<Save>,
    pub slots: Option<SlotSet>,
}

/// Returns the instant, and one entry for each shard. `tries` counts the earlier calls.
pub async fn save(
    pod: &PodContext,
    agents: &[(Member, Status)],
    tries: u32,
) -> Result<(Timestamp, Vec<Saved>)> {
    let candidates = join_all(agents.iter().map(|(member, status)| candidate(pod, member, status)));
    let candidates: Vec<_> = candidates.await.into_iter().flatten().collect();
    if pod.settings.topology == Topology::Cluster {
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.saturating_pow(tries.min(8)));
        return save_shards(pod, &candidates, pause).await;
    }
    let (chosen, method) = choice::choose(candidates.iter(), None)?;
    let (link, at) = (idle_link(pod, chosen).await?, clock::now());
    let save = if method == Method::Save { Some(start_save(&link, false).await?) } else { None };
    Ok((at, vec![Saved { member: chosen.member.clone(), save, slots: None }]))
}

pub async fn link(pod: &PodContext, member: &Member) -> Result<Link> {
    Ok(pod.link(Some(&member.endpoint).filter(|_| !pod.settings.is_own(member))).await?)
}

async fn candidate(pod: &PodContext, member: &Member, status: &Status) -> Option<Candidate> {
    let link = link(pod, member).await.ok()?;
    let (info, persistence) =
        (link.info("default").await.ok()?, snapshot::persistence(&link).await.ok()?);
    Some(Candidate { member: member.clone(), status: status.clone(), info, persistence })
}

/// A connection that no probe shares, because a fork delays the replies on it.
async fn idle_link(pod: &PodContext, chosen: &Candidate) -> Result<Link> {
    ensure!(
        !is_forking(&chosen.info),
        "{} is saving, or rewriting its AOF",
        chosen.member.endpoint
    );
    link(&PodContext { dialer: pod.dialer.fresh(), ..pod.clone() }, &chosen.member).await
}

async fn save_shards(
    pod: &PodContext,
    candidates: &[Candidate],
    pause: Duration,
) -> Result<(Timestamp, Vec<Saved>)> {
    let is_switching = |it: &&Candidate| {
        let action = it.status.action.as_ref().filter(|it| it.state == ActionState::Running);
        action.is_some_and(|it| it.action == "switchover")
            || (it.status.draining && !it.info.link_up())
    };
    if let Some(switching) = candidates.iter().find(is_switching) {
        anyhow::bail!("{} is handing its role over", switching.member.endpoint);
    }
    let held = hold::hold(pod).await?;
    let chosen = try_join_all(held.iter().map(async |primary| {
        let info = primary.link.info("replication").await?;
        let choice = choice::choose(candidates.iter(), Some(&info));
        let (chosen, _) =
            choice.with_context(|| format!("the shard of {}", primary.member.endpoint))?;
        anyhow::Ok((chosen.member.clone(), idle_link(pod, chosen).await?))
    }));
    let chosen = chosen.await?;
    let began = Instant::now();
    let saves = save_in_pause(&held, &chosen, pause).await;
    let (at, lasted) = (clock::now(), began.elapsed());
    // On 6.2 a switchover shares the one pause, so there it is left to run out.
    let unpause = cmd("CLIENT").arg("UNPAUSE").clone();
    let separate =
        held.iter().filter(|it| it.version.is_some_and(|it| it.has(Capability::SeparatePauses)));
    join_all(separate.map(|primary| primary.link.run(&unpause))).await;
    let saves = saves?;
    ensure!(lasted < pause, "the shards did not all save within a pause of {pause:?}");
    tracing::info!("saved {} shards within {lasted:?}", held.len());
    let saved = held.iter().zip(chosen).zip(saves).map(|((primary, (member, _)), save)| Saved {
        member,
        save: Some(save),
        slots: Some(primary.slots.clone()),
    });
    Ok((at, saved.collect()))
}

async fn save_in_pause(
    held: &[Held],
    chosen: &[(Member, Link)],
    pause: Duration,
) -> Result<Vec<Save>> {
    let deadline = Instant::now() + pause;
    let command = cmd("CLIENT").arg("PAUSE").arg(pause.as_millis() as u64).arg("WRITE").clone();
    try_join_all(held.iter().map(|primary| primary.link.run(&command))).await?;
    let slots = hold::slots_at_rest(held).await?;
    ensure!(held.iter().map(|it| &it.slots).eq(&slots), "slots have changed their owner");
    try_join_all(held.iter().zip(chosen).map(async |(primary, (member, link))| {
        let wanted = primary.link.info("replication").await?;
        loop {
            let info = link.info("replication").await?;
            if info.get("master_replid") == wanted.get("master_replid")
                && info.offset() >= wanted.offset()
            {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "{} lags behind its primary", member.endpoint);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }))
    .await?;
    try_join_all(chosen.iter().map(|(_, link)| start_save(link, true))).await
}
