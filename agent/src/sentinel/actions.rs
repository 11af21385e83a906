//! `join` and `leave` on a Sentinel.

use std::time::{Duration, Instant};

use super::act;
use super::model::{Monitor, SentinelPeer, Survey};
use super::observe::{ask, survey};
use super::plan::{self, Step};
use super::steps::take;
use crate::client::Link;
use crate::model::action::{Outcome, Request};
use crate::model::address::Endpoint;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::pod::progress::Progress;

pub(super) const POLL: Duration = Duration::from_millis(250);
/// How long `leave` waits for a reset elsewhere, or a failover, to pass.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_DEPARTED: usize = 16;

pub async fn perform(
    pod: &PodContext,
    request: &Request,
    progress: &Progress,
) -> anyhow::Result<Outcome> {
    let pod = &super::options::tuned(pod);
    match request {
        Request::Join { member, .. } => join(pod, member.as_deref()).await,
        Request::Leave { member, shard: None, .. } => leave(pod, member.as_deref(), progress).await,
        _ => Ok(Outcome::not_for(request, "sentinel")),
    }
}

async fn join(pod: &PodContext, member: Option<&str>) -> anyhow::Result<Outcome> {
    let survey = survey(pod).await?;
    let target = match address_of(pod, &survey, member) {
        Ok(target) => target,
        Err(problem) => return Ok(Outcome::Refused(problem)),
    };
    let known = survey.everyone().find(|peer| peer.is_at(&target));
    if let Some(monitor) = known.and_then(|peer| peer.view.monitor()) {
        return Ok(Outcome::Done(format!("{target} already monitors {}", monitor.primary)));
    }
    let primary = match plan::primary_to_monitor(&survey) {
        Ok(primary) => primary,
        Err(problem) => return Ok(Outcome::Refused(problem)),
    };
    if survey.me.is_at(&target) {
        take(pod, &pod.local().await?, &Step::Monitor(primary.clone())).await?;
        if !comes_to_monitor(pod).await {
            let detail = format!("this Sentinel does not monitor {primary} after {TIMEOUT:?}");
            return Ok(Outcome::Failed(Problem::new(Cause::NotMonitoring, detail, "see its log")));
        }
    } else {
        act::register(pod, &target, &primary).await?;
    }
    Ok(Outcome::Done(format!("{target} monitors {primary}")))
}

/// Waits, since the step may have restarted the Sentinel.
async fn comes_to_monitor(pod: &PodContext) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while own_monitor(pod).await.is_none() {
        if Instant::now() > deadline {
            return false;
        }
        tokio::time::sleep(POLL).await;
    }
    true
}

pub(super) async fn own_monitor(pod: &PodContext) -> Option<Monitor> {
    let answer = ask(&pod.local().await.ok()?, pod.settings.group.name.as_deref()).await;
    answer.ok()?.monitor().cloned()
}

async fn leave(
    pod: &PodContext,
    member: Option<&str>,
    progress: &Progress,
) -> anyhow::Result<Outcome> {
    let deadline = Instant::now() + TIMEOUT;
    let (survey, leaver) = loop {
        let survey = survey(pod).await?;
        let leaver = match address_of(pod, &survey, member) {
            Ok(leaver) => leaver,
            Err(problem) => return Ok(Outcome::Refused(problem)),
        };
        match plan::leave_obstacle(&survey, &leaver) {
            None => break (survey, leaver),
            Some(obstacle)
                if obstacle.cause == Cause::BelowQuorum
                    || Instant::now() > deadline
                    || progress.should_stop() =>
            {
                return Ok(Outcome::Refused(obstacle));
            }
            Some(obstacle) => progress.note(obstacle.detail),
        }
        tokio::time::sleep(POLL).await;
    };

    // One that cannot be reached is only forgotten. If it runs, its next hello brings it back.
    if let Ok(link) = link_to(pod, &survey, &leaver).await {
        let run_id = link.info("server").await?.run_id().to_owned();
        pod.state.update(|state| {
            let departed = &mut state.sentinel.departed;
            departed.retain(|earlier| *earlier != run_id);
            departed.insert(0, run_id);
            departed.truncate(MAX_DEPARTED);
        })?;
        act::remove(pod, &link).await?;
    }
    let staying = plan::staying(&survey, &leaver);
    let knows_leaver = |peer: &&&SentinelPeer| {
        let known = peer.view.monitor().into_iter().flat_map(|monitor| &monitor.sentinels);
        known.into_iter().any(|known| survey.is_same_sentinel(&known.endpoint, &leaver))
    };
    for peer in staying.iter().filter(knows_leaver) {
        let name = &peer.view.sentinel;
        if progress.should_stop() {
            let detail = format!("stopped before {name} forgot {leaver}");
            return Ok(Outcome::Failed(Problem::new(
                Cause::Cancelled,
                detail,
                "run `leave` again",
            )));
        }
        progress.note(format!("resetting {name}, and waiting until it has found the group again"));
        let replicas = peer.view.monitor().map_or(0, plan::attached_replicas);
        let is_whole = |found: &Monitor| plan::is_whole(found, replicas, staying.len() - 1);
        act::reset_and_wait(pod, &link_to(pod, &survey, name).await?, is_whole).await?;
    }
    Ok(Outcome::Done(format!("{leaver} has left, and no Sentinel counts it")))
}

async fn link_to(pod: &PodContext, survey: &Survey, sentinel: &Endpoint) -> anyhow::Result<Link> {
    let is_me = survey.me.is_at(sentinel);
    Ok(if is_me { pod.local().await? } else { pod.dialer.sentinel(sentinel).await? })
}

/// A listed Sentinel, else one that a Sentinel knows, else `text` as a full address.
fn address_of(pod: &PodContext, survey: &Survey, text: Option<&str>) -> Result<Endpoint, Problem> {
    let Some(text) = text else { return Ok(survey.me.view.sentinel.clone()) };
    let listed = survey.everyone().map(|peer| &peer.view.sentinel);
    let monitors = survey.everyone().filter_map(|peer| peer.view.monitor());
    let known = monitors.flat_map(|monitor| &monitor.sentinels).map(|known| &known.endpoint);
    let is_meant = |at: &&Endpoint| at.host.answers_to(text) || text.parse().as_ref() == Ok(*at);
    let typed = Endpoint::parse_or_port(text, pod.settings.network.port).ok();
    // A bare word that matches nothing is more likely a typo than a host.
    let typed = typed.filter(|_| text.contains(['.', ':']));
    listed.chain(known).find(is_meant).cloned().or(typed).ok_or_else(|| {
        let detail = format!("{text:?} is not a Sentinel of this group");
        Problem::new(Cause::UnknownMember, detail, "give its pod name, or its address as host:port")
    })
}
