//! The settings that a node starts with for safety's sake, and how they are given back.

use anyhow::Result;

use super::remember;
use crate::client::Link;
use crate::model::directive::Directive;
use crate::observe::Pod;
use crate::server::start_record;

/// Name, borrowed value, and the value to return to if the user's config has none.
type Loan = (&'static str, &'static str, &'static str);

/// A replica that is elected before its first sync wipes the primary when that returns.
const ELECTION_BAR: Loan = ("cluster-replica-no-failover", "yes", "no");

/// A replica drops its keys only once the new ones start to arrive, which this puts off for a day.
const SYNC_HOLD: [Loan; 2] =
    [("repl-diskless-sync", "yes", "yes"), ("repl-diskless-sync-delay", "86400", "5")];

pub fn lines(hold_syncs: bool) -> Vec<Directive> {
    let loans = [ELECTION_BAR].into_iter().chain(SYNC_HOLD.into_iter().filter(|_| hold_syncs));
    loans.map(|(name, value, _)| Directive::set(name, value)).collect()
}

pub async fn bar_election(link: &Link) -> Result<()> {
    Ok(link.config_set(ELECTION_BAR.0, ELECTION_BAR.1).await?)
}

pub async fn allow_election(pod: &Pod, link: &Link) -> Result<()> {
    give_back(pod, link, &[ELECTION_BAR]).await?;
    remember(pod, |memory| memory.borrowed.election_barred = false)?;
    Ok(())
}

pub async fn release_syncs(pod: &Pod, link: &Link) -> Result<()> {
    give_back(pod, link, &SYNC_HOLD).await?;
    remember(pod, |memory| memory.borrowed.syncs_held = false)?;
    tracing::info!("no other node's replica follows this address, so full syncs are served");
    Ok(())
}

async fn give_back(pod: &Pod, link: &Link, loans: &[Loan]) -> Result<()> {
    for (name, _, default) in loans {
        let configured = start_record::value(&pod.run_dir, name);
        link.config_set(name, configured.as_deref().unwrap_or(default)).await?;
    }
    Ok(())
}
