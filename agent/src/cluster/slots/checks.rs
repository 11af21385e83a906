//! Asks both ends of a move whether it can work.

use anyhow::{Context, Result};

use super::act::functions;
use super::plan::view::View;
use super::plan::{Profile, lacks_memory, mismatch, missing_libraries, transfers};
use crate::client::Link;
use crate::cluster::model::Peer;
use crate::cluster::observe::link;
use crate::model::Problem;
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::SlotState;
use crate::pod::PodContext;

/// Why the moves that `ordered` calls for cannot work. It changes nothing.
pub async fn objection(
    pod: &PodContext,
    view: &View,
    ordered: &SlotState,
) -> Result<Option<Problem>> {
    let layout = view.layout.as_ref().map_err(Clone::clone)?;
    let moves = transfers(layout, ordered);
    for transfer in &moves {
        if let Err(error) = compare(pod, view, transfer.from, transfer.to).await {
            return error.downcast().map(Some);
        }
    }
    Ok(lacks_memory(layout, &moves))
}

/// Fails with a `Problem` if the shard of `to` cannot take the keys of `from`. Else it gives the
/// function libraries that `to` lacks.
pub async fn compare(
    pod: &PodContext,
    view: &View,
    from: NodeId,
    to: NodeId,
) -> Result<Vec<String>> {
    let peer =
        |id| view.survey.node(id).map(|(peer, _)| peer).context("a primary has stopped answering");
    let (giver, source) = profile(pod, peer(from)?).await?;
    let (receiver, destination) = profile(pod, peer(to)?).await?;
    let mut problem = mismatch(&giver, &receiver);
    for (replica, _) in view.survey.present().filter(|(_, it)| it.me().primary == Some(to)) {
        // A replica that does not answer does not block the move.
        if let Ok((replica, _)) = profile(pod, replica).await {
            problem = problem.or_else(|| mismatch(&giver, &replica));
        }
    }
    if let Some(problem) = problem {
        return Err(problem.into());
    }
    let ours = functions::libraries(&source).await?;
    if ours.is_empty() {
        return Ok(Vec::new());
    }
    let theirs = functions::libraries(&destination).await?;
    Ok(missing_libraries((&giver.name, &ours), (&receiver.name, &theirs))?)
}

async fn profile(pod: &PodContext, peer: &Peer) -> Result<(Profile, Link)> {
    let link = link(pod, peer).await?;
    let (info, databases, version_check) = tokio::join!(
        link.info("default"),
        link.config_get("cluster-databases"),
        link.config_get("rdb-version-check"),
    );
    let profile = Profile {
        databases: databases.ok().flatten().and_then(|count| count.parse().ok()).unwrap_or(1),
        tries_any_format: version_check.ok().flatten().as_deref() == Some("relaxed"),
        ..Profile::new(peer.name().to_string(), &info?)
    };
    Ok((profile, link))
}
