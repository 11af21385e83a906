//! Carries out the steps of the replication planners.

mod failover;
mod take_role;

use anyhow::{Context, Result};
use redis::{Cmd, cmd};

use super::model::Step;
use super::observe::own_endpoint;
use crate::client::{Fault, FaultKind, Link};
use crate::model::address::Endpoint;
use crate::model::info::Role;
use crate::model::state::replication::ReplicationState;
use crate::pod::PodContext;
use crate::sentinel::model::Fields;

const REDIALS: usize = 2;

/// In order, stopping at the first that fails.
pub async fn apply(pod: &PodContext, steps: &[Step]) -> Result<()> {
    for step in steps {
        if !step.is_record() {
            tracing::info!("{step}");
        }
        let mut result = Box::pin(apply_one(pod, step)).await;
        // A demoted server's agent and Sentinel both close its clients, this one among them.
        for _ in 0..REDIALS {
            if !matches!(step, Step::FailOver { .. } | Step::TakeRole { .. })
                && result.as_ref().is_err_and(was_cut_off)
            {
                result = Box::pin(apply_one(pod, step)).await;
            }
        }
        result.with_context(|| format!("cannot {step}"))?;
    }
    Ok(())
}

fn was_cut_off(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|fault: &Fault| matches!(fault.kind, FaultKind::Dropped(_)))
}

async fn apply_one(pod: &PodContext, step: &Step) -> Result<()> {
    match step {
        Step::Record(term) => persist(pod, |persisted| persisted.record(term))?,
        Step::RecordSwitchover(handover) => persist(pod, |it| it.handover.clone_from(handover))?,
        Step::RecordMembership(entry) => persist(pod, |persisted| persisted.learn(entry))?,
        Step::RecordElectable { run_id } => persist(pod, |it| it.record_electable(run_id))?,
        Step::RecordBarred { run_id } => persist(pod, |it| it.record_barred(run_id))?,
        Step::RecordStoppedAhead(ahead) => persist(pod, |it| it.stopped_ahead = *ahead)?,
        Step::KeepFiles { replication_id, why } => {
            crate::data::set_aside::keep_copy(pod, why).await?;
            persist(pod, |it| it.files_kept.clone_from(replication_id))?
        }
        Step::TakeRole { from, to, unwritten_since } => {
            take_role::run(pod, from, to, *unwritten_since).await?
        }
        Step::SetHold { sentinel, quorum, held } => {
            let link = pod.dialer.sentinel(sentinel).await?;
            crate::sentinel::act::set_hold(pod, &link, *quorum, *held).await?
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
        Step::AbortFailover { server } => failover::abort(&reach(pod, server).await?).await?,
        Step::DropClients { server } => {
            let link = reach(pod, server).await?;
            for kind in ["normal", "pubsub"] {
                link.run(cmd("CLIENT").arg("KILL").arg("TYPE").arg(kind)).await?;
            }
        }
        Step::AskFailover { sentinel, epoch } => {
            let link = pod.dialer.sentinel(sentinel).await?;
            let now: Fields = link.call(&about_group(pod, "MASTER")?).await?;
            if now.get("config-epoch") == Some(&epoch.to_string()) {
                unless_it_says(link.run(&about_group(pod, "FAILOVER")?).await, "INPROG")?;
            }
        }
        Step::Forget { sentinel } => {
            let link = pod.dialer.sentinel(sentinel).await?;
            unless_it_says(link.run(&about_group(pod, "REMOVE")?).await, "No such master")?;
        }
        Step::Register { sentinel, primary } => {
            crate::sentinel::act::register(pod, sentinel, primary).await?
        }
    }
    Ok(())
}

pub fn persist(pod: &PodContext, change: impl FnOnce(&mut ReplicationState)) -> Result<()> {
    Ok(pod.state.update(|state| change(&mut state.replication))?)
}

async fn reach(pod: &PodContext, server: &Endpoint) -> Result<Link, Fault> {
    if server == own_endpoint(pod) { pod.local().await } else { pod.dialer.peer(server).await }
}

fn replica_of(primary: &Endpoint) -> Cmd {
    cmd("REPLICAOF").arg(primary.host.to_string()).arg(primary.port).clone()
}

fn about_group(pod: &PodContext, subcommand: &str) -> Result<Cmd> {
    let group = pod.settings.group.name.as_deref().context("`group` is not set")?;
    Ok(cmd("SENTINEL").arg(subcommand).arg(group).clone())
}

/// For an error that means that the step has already been taken.
fn unless_it_says(result: Result<(), Fault>, text: &str) -> Result<(), Fault> {
    result.or_else(|fault| if fault.says(text) { Ok(()) } else { Err(fault) })
}
