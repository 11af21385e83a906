//! Carries out a planned step on this pod's Sentinel.

use super::config::TO_MONITOR;
use super::plan::Step;
use super::{act, options};
use crate::client::{Fault, FaultKind, Link, stream};
use crate::model::address::Endpoint;
use crate::pod::PodContext;
use crate::store::run_dir::Mark;

pub(super) async fn take(pod: &PodContext, link: &Link, step: &Step) -> anyhow::Result<()> {
    match step {
        Step::Monitor(primary) => monitor(pod, link, primary).await,
        Step::Tune => act::tune(pod, link).await,
        Step::Hold(quorum) => {
            tracing::info!("starting no failover, as the primary stopped ahead of a replica");
            act::set_hold(pod, link, *quorum, true).await
        }
        Step::Remove => {
            tracing::warn!("giving up an address that is no longer the group's primary");
            act::remove(pod, link).await
        }
        Step::Reset => {
            tracing::info!("resetting this Sentinel, so that it forgets members that are gone");
            act::reset(pod, link).await
        }
        Step::Restart => {
            tracing::info!(
                "restarting this Sentinel to load a certificate, a password or an address"
            );
            restart(pod, link).await
        }
    }
}

async fn monitor(pod: &PodContext, link: &Link, primary: &Endpoint) -> anyhow::Result<()> {
    tracing::info!("monitoring the primary at {primary}");
    if pod.run_dir.has(Mark::Supervised)
        && (options::scripts_wait(pod) || act::would_log_password(pod, link).await?)
    {
        // Sentinel would refuse the command for this too, but a start would only drop the line.
        stream::resolve(&primary.host).await.map_err(|kind| Fault::new(primary, kind))?;
        pod.run_dir.write_json(TO_MONITOR, primary)?;
        return restart(pod, link).await;
    }
    act::monitor(pod, link, primary).await?;
    Ok(options::set(pod, link).await?)
}

async fn restart(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    pod.run_dir.set(Mark::Restart)?;
    // A shutdown that works ends the connection and never answers.
    match link.run(&redis::cmd("SHUTDOWN")).await {
        Err(fault) if matches!(fault.kind, FaultKind::Reply { .. }) => {
            pod.run_dir.clear(Mark::Restart)?;
            Err(fault.into())
        }
        _ => Ok(()),
    }
}
