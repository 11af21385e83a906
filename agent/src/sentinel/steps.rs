//! Carries out a planned step.

use super::config::TO_MONITOR;
use super::plan::Step;
use super::{act, observe, options};
use crate::client::{Link, stream};
use crate::model::{Endpoint, Fault, FaultKind};
use crate::pod::PodContext;
use crate::pod::drive::Apply;
use crate::store::run_dir::Mark;

impl Apply<Step> for PodContext {
    async fn apply(&self, step: &Step) -> anyhow::Result<()> {
        take(self, &self.local().await?, step).await
    }
}

async fn take(pod: &PodContext, link: &Link, step: &Step) -> anyhow::Result<()> {
    match step {
        Step::Register { sentinel, primary } => act::register(pod, sentinel, primary).await,
        Step::Forget(sentinel) => {
            act::reset(pod, &observe::link(pod, sentinel.as_ref()).await?).await
        }
        Step::Dismiss(sentinel) => {
            let Ok(link) = observe::link(pod, sentinel.as_ref()).await else { return Ok(()) };
            let run_id = link.info("server").await?.run_id().to_owned();
            pod.state.change(move |state| state.sentinel.record_departed(&run_id)).await?;
            act::remove(pod, &link).await
        }
        Step::RecordFollowers(followers) => {
            let followers = followers.clone();
            Ok(pod.state.change(move |state| state.sentinel.followers = followers.clone()).await?)
        }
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
        // Fail on an unresolved name, as `MONITOR` does. A restart would only drop the line.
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
