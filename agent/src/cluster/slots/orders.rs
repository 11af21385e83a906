//! The actions that give or withdraw an order to move slots.

use std::collections::BTreeSet;

use anyhow::Result;

use super::checks;
use super::mover::{Mover, Until};
use super::plan::view::{Proposal, View, propose};
use super::plan::{Layout, Step, transfers};
use crate::cluster;
use crate::cluster::plan::dismiss::Dismiss;
use crate::model::cluster::NodeId;
use crate::model::{Cause, Outcome, Problem, Request};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::store::clock;

pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    let view = View::take(pod).await?;
    match request {
        Request::Rebalance { dry_run } => rebalance(pod, view, *dry_run, progress).await,
        Request::Leave { shard: Some(shard), .. } => leave(pod, view, shard, progress).await,
        _ => {
            Mover::new(pod, progress).run(view, Until::OwnPartDone).await?;
            Ok(Outcome::Done("this shard has no more slots to move for now".into()))
        }
    }
}

async fn rebalance(
    pod: &PodContext,
    mut view: View,
    dry_run: bool,
    progress: &Progress,
) -> Result<Outcome> {
    let (layout, ordered) = match checked(pod, &view, None).await? {
        Ok(proposal) => proposal,
        Err(problem) => return Ok(Outcome::Refused(problem)),
    };
    let moves = transfers(&layout, &ordered);
    let count: usize = moves.iter().map(|transfer| transfer.count).sum();
    if dry_run {
        let lines = moves.iter().map(|it| {
            format!(
                "\n  {} from {} to {}",
                it.count,
                layout.name_of(it.from),
                layout.name_of(it.to)
            )
        });
        return Ok(Outcome::Done(format!("{count} slots would move{}", lines.collect::<String>())));
    }
    if count == 0 && view.next() == Step::Done {
        return Ok(Outcome::Done("nothing to do: the slots are spread evenly".into()));
    }
    view.record(pod, |persisted| *persisted = ordered).await?;
    match Mover::new(pod, progress).run(view, Until::AllDone).await?.remaining() {
        Some(0) => Ok(Outcome::Done(format!("moved {count} slots; they are spread evenly"))),
        _ => Ok(Outcome::Failed(cancelled())),
    }
}

async fn leave(
    pod: &PodContext,
    mut view: View,
    shard: &str,
    progress: &Progress,
) -> Result<Outcome> {
    let in_shard = |view: &View, id: &NodeId| view.survey.shard_of(*id) == Some(shard);
    let mut members: BTreeSet<NodeId> =
        view.survey.roster.keys().filter(|id| in_shard(&view, id)).copied().collect();
    // Success for a mistyped name would let a hook delete pods that still hold slots.
    if members.is_empty()
        && view.survey.members_of(shard).next().is_none()
        && !view.persisted.is_leaving(shard)
    {
        let cure = format!("name one of {}", view.survey.shards().join(", "));
        return Ok(Outcome::Refused(Problem::new(
            Cause::UnknownShard,
            format!("the cluster has no shard {shard:?}"),
            cure,
        )));
    }
    let (layout, ordered) = match checked(pod, &view, Some(shard)).await? {
        Ok(proposal) => proposal,
        Err(problem) => return Ok(Outcome::Refused(problem)),
    };
    let holds = |layout: &Layout| {
        let mut own = layout.holders.iter().filter(|holder| holder.shard.as_deref() == Some(shard));
        own.any(|holder| !holder.slots.is_empty() || !holder.open.is_empty())
    };
    let had_slots = holds(&layout);
    if had_slots {
        view.record(pod, |persisted| *persisted = ordered).await?;
        view = Mover::new(pod, progress).run(view, Until::AllDone).await?;
        if view.layout.as_ref().map_or(true, holds) {
            return Ok(Outcome::Failed(cancelled()));
        }
    } else {
        view.record(pod, |persisted| persisted.set_leaving(shard, true, clock::now())).await?;
    }
    members.extend(view.survey.roster.keys().filter(|id| in_shard(&view, id)));
    if members.is_empty() {
        return Ok(Outcome::Done(format!("no member of shard {shard} is in the cluster")));
    }
    let outcome = cluster::run(pod, Dismiss::new(&Vec::from_iter(members)), progress).await?;
    Ok(if had_slots { outcome.after_a_change() } else { outcome })
}

async fn checked(pod: &PodContext, view: &View, leaving: Option<&str>) -> Result<Proposal> {
    let proposal = propose(view, leaving);
    let Ok((_, ordered)) = &proposal else { return Ok(proposal) };
    Ok(checks::objection(pod, view, ordered).await?.map_or(proposal, Err))
}

fn cancelled() -> Problem {
    Problem::new(
        Cause::Stopped,
        "the move was cancelled at another member",
        "run the command again to finish it",
    )
}

/// After an explicit `join`, a shard that was told to leave gets its share again.
pub async fn welcome_back(pod: &PodContext, member: Option<&str>) -> Result<()> {
    let mut view = View::take(pod).await?;
    let joined =
        member.map_or(view.survey.me(), |member| view.survey.named(member).first().copied());
    let Some(shard) = joined
        .and_then(|peer| peer.shard())
        .filter(|shard| view.persisted.is_leaving(shard))
        .map(str::to_owned)
    else {
        return Ok(());
    };
    let newcomers = view.layout.as_ref().map(Layout::newcomers).unwrap_or_default();
    view.record(pod, |persisted| {
        persisted.set_leaving(&shard, false, clock::now());
        persisted.open_order(newcomers, BTreeSet::new(), clock::now());
    })
    .await
}
