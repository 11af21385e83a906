//! Carries out the steps of the replication planners.

mod drop_writers;
mod failover;
mod lease;
mod service;
mod take_role;

use std::time::Duration;

use anyhow::{Context, Result};
use redis::{Cmd, cmd};
use tokio::time::timeout;

use super::model::Step;
use super::plan::fence;
use crate::client::Link;
use crate::model::{Endpoint, Fault, FaultKind, Role};
use crate::pod::PodContext;
use crate::pod::drive::Apply;
use crate::{kubernetes, sentinel};

const REDIALS: usize = 2;
const NUDGE_TIMEOUT: Duration = Duration::from_millis(500);

impl Apply<Step> for PodContext {
    async fn apply(&self, step: &Step) -> Result<()> {
        if !step.is_record() && !matches!(step, Step::Fence(true) | Step::Nudge(_)) {
            tracing::info!("{step}");
        }
        let mut result = Box::pin(apply_one(self, step)).await;
        // A demoted server's agent and Sentinel both kill its clients, so retry if we were cut off.
        for _ in 0..REDIALS {
            if !matches!(step, Step::FailOver { .. } | Step::TakeRole { .. })
                && result.as_ref().is_err_and(was_cut_off)
            {
                result = Box::pin(apply_one(self, step)).await;
            }
        }
        result.with_context(|| format!("cannot {step}"))
    }
}

fn was_cut_off(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|fault: &Fault| matches!(fault.kind, FaultKind::Dropped(_)))
}

async fn apply_one(pod: &PodContext, step: &Step) -> Result<()> {
    let record = async || {
        let step = step.clone();
        pod.state.change(move |state| step.record(&mut state.replication)).await
    };
    match step {
        Step::Record(_)
        | Step::RecordSwitchover(_)
        | Step::RecordMembership(_)
        | Step::RecordElectable { .. }
        | Step::RecordBarred { .. }
        | Step::RecordStoppedAhead(_)
        | Step::RecordFollowing(_)
        | Step::RecordWritten(_)
        | Step::RecordLease(_) => record().await?,
        Step::WriteLease { version, record } => {
            kubernetes::lease::write(&pod.settings, version.as_deref(), record).await?
        }
        Step::SetFence(fence) => lease::set_fence(&pod.local().await?, *fence).await?,
        Step::Admit(members) => lease::admit(pod, members).await?,
        Step::SetLogin { server, login } => lease::set_login(pod, server, *login).await?,
        Step::Nudge(member) => {
            for peer in pod.settings.group.peers.iter().filter(|it| it.endpoint == *member) {
                let _only_a_hint = timeout(NUDGE_TIMEOUT, pod.dialer.notify_peer(peer)).await;
            }
        }
        Step::AwaitEmptyService => service::await_empty(pod).await,
        Step::ClearPermit => pod.run_dir.clear_permit()?,
        Step::KeepFiles { why, .. } => {
            crate::data::set_aside::keep_copy(pod, why).await?;
            record().await?
        }
        Step::TakeRole { from, to, unwritten_since } => {
            take_role::run(pod, from, to, *unwritten_since).await?
        }
        Step::SetHold { sentinel, quorum, held } => {
            let link = pod.dialer.sentinel(sentinel).await?;
            sentinel::act::set_hold(pod, &link, *quorum, *held).await?
        }
        Step::SetPriority { server, run_id, priority } => {
            let link = reach(pod, server).await?;
            if link.info("server").await?.run_id() == run_id {
                link.config_set("replica-priority", priority.to_string()).await?;
            }
        }
        Step::Follow { server, primary } => {
            let link = reach(pod, server).await?;
            if link.info("replication").await?.role() == Some(Role::Replica) {
                link.run(&replica_of(primary)).await?;
            }
        }
        Step::Demote { server, primary } => {
            reach(pod, server).await?.run(&replica_of(primary)).await?
        }
        Step::Promote { server } => {
            reach(pod, server).await?.run(cmd("REPLICAOF").arg("NO").arg("ONE")).await?;
        }
        Step::FailOver { from, to, listed_as, down_after } => {
            failover::run(pod, from, to, listed_as, *down_after).await?
        }
        Step::AbortFailover { server } => failover::abort(pod, server).await?,
        Step::DropClients { server } => reach(pod, server).await?.drop_clients().await?,
        Step::DropWriters => drop_writers::run(&pod.local().await?).await?,
        Step::Fence(true) => pod.local().await?.pause_writes(fence::PAUSE).await?,
        Step::Fence(false) => pod.local().await?.run(cmd("CLIENT").arg("UNPAUSE")).await?,
        Step::AskFailover { sentinel, epoch } => {
            sentinel::act::fail_over(pod, &pod.dialer.sentinel(sentinel).await?, *epoch).await?
        }
        Step::Announce { sentinel, hello } => {
            sentinel::act::announce(pod, &pod.dialer.sentinel(sentinel).await?, hello).await?
        }
        Step::Forget { sentinel } => {
            sentinel::act::remove(pod, &pod.dialer.sentinel(sentinel).await?).await?
        }
        Step::Repoint { sentinel, primary } => {
            sentinel::act::repoint(pod, &pod.dialer.sentinel(sentinel).await?, primary).await?
        }
        Step::Register { sentinel, primary } => {
            sentinel::act::register(pod, sentinel, primary).await?
        }
    }
    Ok(())
}

async fn reach(pod: &PodContext, server: &Endpoint) -> Result<Link, Fault> {
    pod.link(Some(server).filter(|it| *it != pod.settings.own_endpoint())).await
}

fn replica_of(primary: &Endpoint) -> Cmd {
    cmd("REPLICAOF").arg(primary.host.to_string()).arg(primary.port).clone()
}
