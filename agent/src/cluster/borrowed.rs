//! Takes and gives back the settings of `model::held`.

use anyhow::{Context, Result};

use super::model::{Peer, Server, Survey};
use super::persist;
use super::plan::{electable, gate};
use crate::client::{FaultKind, Link};
use crate::model::directive::Directive;
use crate::model::held::{ELECTION_BAR, Hold, Setting};
use crate::model::info::Info;
use crate::model::version::ServerVersion;
use crate::pod::PodContext;
use crate::server::start_record;

/// The lines that a node starts with. A replica that is elected before its first sync would wipe
/// the primary when that returns.
pub fn lines(version: ServerVersion, hold_syncs: bool) -> Vec<Directive> {
    let syncs = Hold::Syncs.settings(version).filter(|_| hold_syncs);
    let settings = Hold::Election.settings(version).chain(syncs);
    settings.map(|setting| Directive::set(setting.name, setting.value)).collect()
}

/// `link` may lead to any node.
pub async fn bar_election(link: &Link) -> Result<()> {
    Ok(link.config_set(ELECTION_BAR, "yes").await?)
}

/// The record comes first, so that the bar is lifted after a crash of the sidecar. A volume that
/// cannot be written does not keep the bar from being set.
pub async fn bar_own_election(pod: &PodContext, link: &Link) -> Result<()> {
    let recorded = persist(pod, |persisted| persisted.borrowed.election_barred = true);
    bar_election(link).await?;
    Ok(recorded.map(drop)?)
}

/// Whether the node is barred, and neither by its own agent nor by its config.
pub async fn has_foreign_bar(pod: &PodContext, link: &Link) -> Result<bool> {
    Ok(may_hold(pod)
        && !pod.state.peek()?.cluster.borrowed.election_barred
        && !is_barred_by_config(pod)
        && link.config_get(ELECTION_BAR).await?.is_some_and(|it| it == "yes"))
}

pub fn is_barred_by_config(pod: &PodContext) -> bool {
    start_record::value(&pod.run_dir, ELECTION_BAR).is_some_and(|it| it.eq_ignore_ascii_case("yes"))
}

/// Needs no survey, which could take longer than an election.
pub async fn bar_if_copy_is_gone(pod: &PodContext, link: &Link, info: &Info) -> Result<()> {
    if electable::lacks_copy(info) && may_hold(pod) {
        bar_own_election(pod, link).await?;
    }
    Ok(())
}

/// Takes, keeps or ends each hold. Keeping one undoes a `CONFIG SET` that was sent by hand.
pub async fn review(
    pod: &PodContext,
    link: &Link,
    survey: &Survey,
    (me, server): (&Peer, &Server),
    fit: bool,
) -> Result<()> {
    let held = me.persisted().map(|persisted| persisted.borrowed.clone()).unwrap_or_default();
    // A full sync may have begun during the survey.
    let info = link.info("default").await?;
    let version = info.version().context("the server does not tell its version")?;
    if electable::must_be_barred(survey, me, server, fit) || electable::lacks_copy(&info) {
        bar_own_election(pod, link).await?;
    } else if held.election_barred {
        give_back(pod, link, Hold::Election, version).await?;
    }
    if held.syncs_held && gate::may_release_syncs(survey, server) {
        give_back(pod, link, Hold::Syncs, version).await?;
        tracing::info!("no other node's replica follows this address, so full syncs are served");
    } else if held.syncs_held {
        for setting in Hold::Syncs.settings(version) {
            link.config_set(setting.name, setting.value).await?;
        }
    }
    Ok(())
}

/// A pause stops neither a hold nor its end, but a mere look by `status` changes nothing.
pub fn may_hold(pod: &PodContext) -> bool {
    pod.run_dir.managed() && !pod.state.is_read_only()
}

async fn give_back(
    pod: &PodContext,
    link: &Link,
    hold: Hold,
    version: ServerVersion,
) -> Result<()> {
    let restore_all = async || {
        for setting in hold.settings(version) {
            restore(pod, link, setting, version).await?;
        }
        anyhow::Ok(())
    };
    restore_all().await?;
    persist(pod, |persisted| match hold {
        Hold::Syncs => persisted.borrowed.syncs_held = false,
        _ => persisted.borrowed.election_barred = false,
    })?;
    // A reload up to this moment has left its new values to this function.
    restore_all().await
}

async fn restore(
    pod: &PodContext,
    link: &Link,
    setting: &Setting,
    version: ServerVersion,
) -> Result<()> {
    if let Some(value) = start_record::value(&pod.run_dir, setting.name) {
        // The server has not seen a value that came during the hold.
        match link.config_set(setting.name, value).await {
            Err(fault) if matches!(&fault.kind, FaultKind::Reply { code, .. } if code == "ERR") => {
                tracing::warn!("`{}` returns to its default: {fault}", setting.name);
            }
            result => return Ok(result?),
        }
    }
    Ok(link.config_set(setting.name, (setting.default)(version).unwrap_or_default()).await?)
}
