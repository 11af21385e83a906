//! Fences the source, and makes this member the group's primary.
//!
//! Invariant: unless data loss is accepted, this server is promoted only after it has reached an
//! offset at which the source was paused, and the source was fenced before that pause ran out.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use redis::cmd;

use super::{end, siblings, source};
use crate::client::Link;
use crate::model::source::SourceSettings;
use crate::model::{Cause, Endpoint, Host, Info, Member, Outcome, Problem, Release};
use crate::pod::PodContext;
use crate::pod::drive::wait_until;
use crate::pod::progress::Progress;
use crate::replication::model::{DEFAULT_PRIORITY, nowhere};

/// Below any usual `down-after`, as a paused primary looks dead to its Sentinels.
const PAUSE: Duration = Duration::from_secs(3);
const CATCH_UP_IN_PAUSE: Duration = Duration::from_secs(1);
const CATCH_UP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

struct Primary {
    endpoint: Endpoint,
    link: Link,
    info: Info,
}

pub async fn run(pod: &PodContext, accept_data_loss: bool, progress: &Progress) -> Result<Outcome> {
    let own = pod.local().await?;
    let said = match fence(pod, &own, progress).await {
        Ok(said) => {
            // Whatever another member has beyond this one can only be a ping.
            await_best_copy(pod, &own).await?;
            said
        }
        Err(error) if accept_data_loss && !progress.should_stop() => {
            if let Some(better) = await_best_copy(pod, &own).await? {
                let detail = format!("{better} has newer data than this member");
                return Ok(Outcome::Refused(Problem::new(
                    Cause::BetterCopy,
                    detail,
                    "run the same command there",
                )));
            }
            let why = Problem::from_error(&error, Cause::CutoverFailed, "").detail;
            format!("the source is not fenced, so keep its clients away ({why})")
        }
        Err(error) => {
            let cure = "try again; if the source is gone for good, add `--accept-data-loss`";
            let detail = Problem::from_error(&error, Cause::CutoverFailed, "").detail;
            return Ok(Outcome::Refused(Problem::new(Cause::CutoverFailed, detail, cure)));
        }
    };
    // Recorded first, so that nothing points a server with new writes at the source again.
    end(pod).await?;
    own.run(cmd("REPLICAOF").arg("NO").arg("ONE")).await?;
    Ok(Outcome::Done(format!("{} is now the primary; {said}", pod.settings.own_endpoint())))
}

async fn fence(pod: &PodContext, own: &Link, progress: &Progress) -> Result<String> {
    let settings = source::settings(&pod.settings)?;
    let Primary { endpoint, link, info } = primary(settings).await?;
    let refusing = siblings(pod)
        .await
        .into_iter()
        .find_map(|it| it.status.standby?.problem.filter(|it| it.cause == Cause::SourceChanged));
    refusing.map_or(Ok(()), Err)?;
    if info.primary().is_some() {
        let has_all = has_reached(own, &info, CATCH_UP_IN_PAUSE).await?;
        ensure!(
            has_all,
            "{endpoint} is fenced already, and this member lacks the end of its stream"
        );
        return Ok(format!("the source {endpoint} was fenced already"));
    }
    if info.version().is_some_and(|version| version.release < Release(6, 2, 0)) {
        bail!("a source before Redis 6.2 cannot pause its writes, so stop its clients yourself");
    }
    let mine = own.info("replication").await?;
    let is_following = mine.link_up() && mine.get("master_replid") == info.get("master_replid");
    ensure!(
        is_following,
        "this member is not in step with {endpoint}; `redis-agent status` says why"
    );
    // The source's Sentinels would soon replace a primary that says it is a replica. Its replicas are
    // barred first, because a fenced source no longer lists them to a cutover that is repeated.
    let replicas: Vec<_> = info.replicas().into_iter().map(|it| it.endpoint).collect();
    let replicas = || replicas.iter().filter(|it| it.port != 0);
    let priorities = join_all(replicas().map(|it| swap_priority(settings, it, 0))).await;
    let barred = || replicas().zip(&priorities);
    progress.note(format!("catching up with {endpoint}"));
    if let Err(error) = catch_up_and_fence(own, &link, &endpoint, progress).await {
        // A fence whose reply was lost may be in force.
        if !is_fenced(settings, &endpoint).await {
            let restore = |(replica, was): (_, &Result<u32>)| {
                Some(swap_priority(settings, replica, *was.as_ref().ok()?))
            };
            for failure in
                join_all(barred().filter_map(restore)).await.iter().flat_map(|it| it.as_ref().err())
            {
                tracing::warn!("{failure:#}; set its replica-priority back by hand");
            }
        }
        return Err(error);
    }
    let missed = barred().filter(|(_, was)| was.is_err()).map(|(replica, _)| replica.to_string());
    Ok(match Vec::from_iter(missed).join(", ") {
        none if none.is_empty() => {
            format!("the source {endpoint} refuses writes until it restarts")
        }
        missed => format!(
            "the source {endpoint} refuses writes, but stop its Sentinels now, as they could still promote {missed}"
        ),
    })
}

/// Returns the `replica-priority` that the replica had.
async fn swap_priority(source: &SourceSettings, replica: &Endpoint, priority: u32) -> Result<u32> {
    let link = source::link(source, replica).await?;
    let was = link.info("replication").await?.number("slave_priority");
    link.config_set("replica-priority", priority.to_string()).await?;
    Ok(was.unwrap_or(DEFAULT_PRIORITY))
}

async fn is_fenced(settings: &SourceSettings, endpoint: &Endpoint) -> bool {
    primary(settings).await.is_ok_and(|it| it.endpoint == *endpoint && it.info.primary().is_some())
}

async fn catch_up_and_fence(
    own: &Link,
    source: &Link,
    endpoint: &Endpoint,
    progress: &Progress,
) -> Result<()> {
    let began = Instant::now();
    loop {
        ensure!(
            began.elapsed() < CATCH_UP,
            "this member does not catch up with {endpoint} within {CATCH_UP:?}"
        );
        ensure!(!progress.should_stop(), "the cutover was cancelled");
        // Writes are paused only once this member is close behind.
        if has_reached(own, &source.info("replication").await?, CATCH_UP_IN_PAUSE / 2).await? {
            let fenced = fence_in_pause(own, source).await;
            source.run(cmd("CLIENT").arg("UNPAUSE")).await.ok();
            if fenced? {
                return Ok(());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// False if this member did not catch up in time. The source then takes writes as before.
async fn fence_in_pause(own: &Link, source: &Link) -> Result<bool> {
    let paused_at = Instant::now();
    source.pause_writes(PAUSE).await?;
    let info = source.info("replication").await?;
    ensure!(info.primary().is_none(), "the source has failed over meanwhile");
    if !has_reached(own, &info, CATCH_UP_IN_PAUSE).await? {
        return Ok(false);
    }
    let closed = fence_address();
    source.run(cmd("REPLICAOF").arg(closed.host.to_string()).arg(closed.port)).await?;
    if paused_at.elapsed() < PAUSE {
        return Ok(true);
    }
    source.run(cmd("REPLICAOF").arg("NO").arg("ONE")).await?;
    Ok(false)
}

fn fence_address() -> Endpoint {
    nowhere(&Endpoint::new(Host::Ip([127, 0, 0, 1].into()), 0))
}

/// The primary of the source's group, or the server that an earlier try has fenced.
async fn primary(settings: &SourceSettings) -> Result<Primary> {
    let mut endpoint = settings.endpoint.clone();
    for _ in 0..3 {
        let link = source::link(settings, &endpoint).await?;
        let info = link.info("default").await?;
        match info.primary().filter(|upstream| *upstream != fence_address()) {
            Some(upstream) => endpoint = upstream,
            None => return Ok(Primary { endpoint, link, info }),
        }
    }
    bail!("the source is a replica, and its primary cannot be found")
}

async fn has_reached(own: &Link, source: &Info, within: Duration) -> Result<bool> {
    let wanted = source.number("master_repl_offset").unwrap_or(u64::MAX);
    let is_there = |own: Info| {
        own.get("master_replid") == source.get("master_replid") && own.offset() >= wanted
    };
    let deadline = Instant::now() + within;
    Ok(wait_until(deadline, POLL, async || own.info("replication").await.is_ok_and(is_there)).await)
}

/// Waits for what another member has received and has yet to pass on. Returns one that stays ahead.
async fn await_best_copy(pod: &PodContext, own: &Link) -> Result<Option<Endpoint>> {
    let ask = async |member: &Member| {
        let info = pod.dialer.peer(&member.endpoint).await.ok()?.info("default").await.ok()?;
        Some((member.endpoint.clone(), info))
    };
    let others = pod
        .settings
        .group
        .other_peers()
        .map(|member| tokio::time::timeout(CATCH_UP_IN_PAUSE, ask(member)));
    for (endpoint, theirs) in join_all(others).await.into_iter().flatten().flatten() {
        let mine = own.info("default").await?;
        if mine.get("master_replid") == theirs.get("master_replid") {
            if !has_reached(own, &theirs, CATCH_UP_IN_PAUSE).await? {
                return Ok(Some(endpoint));
            }
        } else if theirs.holds_whole_copy(false)
            && theirs.keys() > 0
            && !mine.holds_whole_copy(false)
        {
            return Ok(Some(endpoint));
        }
    }
    Ok(None)
}
