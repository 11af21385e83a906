//! Carries out the effects that the cluster's planners decide on.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis::{Cmd, cmd};
use tokio::time::sleep;

use super::observe::{migration_running, read_view};
use super::plan::effect::{At, Effect, WRITE_PAUSE, Written};
use super::plan::switchover::candidate::slots_moving;
use super::plan::{Election, Step, electable};
use super::slots;
use crate::client::Link;
use crate::data::backlog::unwritten_since_promotion;
use crate::model::cluster::SlotSet;
use crate::model::fault::ignore_reply;
use crate::model::overrides::{ELECTION_BAR, Hold};
use crate::model::{
    Backoff, Capability, Cause, Endpoint, Fault, FaultKind, Problem, Role, Schedule, ServerVersion,
};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;
use crate::pod::drive::Apply;
use crate::pod::progress::Progress;
use crate::store::files;

/// Polling starts fast, because clients are blocked until the demotion is seen.
const DEMOTION_POLL: Schedule = Schedule::millis(2, 1.1, 100);

impl Apply<Effect> for PodContext {
    async fn apply(&self, effect: &Effect) -> Result<()> {
        let link = async |at: &At| self.link(at.as_ref()).await;
        match effect {
            Effect::Take { on, step, what } => {
                async { take(&link(on).await?, step).await }.await.with_context(|| what.clone())?
            }
            Effect::Record(_) => record(self, effect).await?,
            Effect::Configure { on, name, value } => {
                link(on).await?.config_set(name, value).await?
            }
            Effect::BarOwnElection => {
                let recorded = record(self, effect).await;
                self.local().await?.config_set(ELECTION_BAR, "yes").await?;
                recorded?
            }
            Effect::GiveBack(hold, version) => {
                if *hold == Hold::Syncs
                    || !electable::lacks_copy(&self.info(None, "default").await?)
                {
                    restore(self, *hold, *version).await?;
                    record(self, effect).await?;
                    // Restore again, as a reload until now has left its new values to this step.
                    restore(self, *hold, *version).await?
                }
            }
            Effect::PauseWrites(at) => pause(&link(at).await?).await?,
            Effect::PauseIfUnwritten(server) => pause_if_unwritten(self, server).await?,
            Effect::Unpause(at) => unpause(&link(at).await?).await?,
            Effect::WriteNodesFile(text) => {
                let (path, text) = (self.settings.server.cluster_config_file.clone(), text.clone());
                let write = tokio::task::spawn_blocking(move || {
                    files::write_durable(&path, text.as_bytes())
                });
                write.await?.context("correcting nodes.conf")?
            }
            Effect::CheckNoMigration(at, version) => {
                let is_running = migration_running(&link(at).await?, *version).await?;
                ensure!(!is_running, slots_moving("an atomic migration is running"))
            }
            Effect::AskToStand(at) => {
                // Without a reply, the election may be running all the same.
                let asked = link(at).await?.run(&cluster("FAILOVER")).await;
                if let Err(fault @ Fault { kind: FaultKind::Reply { .. }, .. }) = asked {
                    let cure = "try again in a few seconds";
                    bail!(Problem::new(Cause::CandidateRefused, fault.to_string(), cure))
                }
            }
            Effect::AwaitDemotion { old, version, max_wait, lost } => {
                ensure!(await_demotion(&link(old).await?, *version, *max_wait).await?, lost.clone())
            }
            Effect::Nudge(member) => self.dialer.notify_peer(member).await,
            Effect::CloseOwnSlots => Box::pin(slots::close_own(self, &Progress::default())).await?,
        }
        Ok(())
    }
}

async fn record(pod: &PodContext, effect: &Effect) -> Result<(), Problem> {
    let effect = effect.clone();
    pod.state.change(move |state| drop(effect.clone().applied_to(&mut state.cluster))).await
}

async fn take(link: &Link, step: &Step) -> Result<()> {
    match step {
        Step::Claim { epoch, add, release } => claim(link, *epoch, add, release).await?,
        Step::Seize(slots) => seize(link, slots).await?,
        Step::Meet { places, epoch } => {
            if let Some(epoch) = epoch {
                take_epoch(link, *epoch).await?;
            }
            let mut meetings = redis::pipe();
            for place in places {
                meetings.add_command(cluster("MEET"));
                meetings.arg(place.ip.to_string()).arg(place.port).arg(place.bus_port);
            }
            link.pipeline::<()>(&meetings).await?.into_iter().collect::<Result<(), _>>()?
        }
        Step::Follow(primary) => link.run(cluster("REPLICATE").arg(primary.as_str())).await?,
        Step::Forget { ghost, .. } => {
            ignore_reply("Unknown node", link.run(cluster("FORGET").arg(ghost.as_str())).await)?
        }
        Step::Reset { hard } => reset(link, *hard).await?,
        Step::Elect(Election::Force) => link.run(cluster("FAILOVER").arg("FORCE")).await?,
        Step::Elect(Election::Takeover) => link.run(cluster("FAILOVER").arg("TAKEOVER")).await?,
    }
    Ok(())
}

pub fn cluster(subcommand: &str) -> Cmd {
    let mut command = cmd("CLUSTER");
    command.arg(subcommand);
    command
}

async fn claim(link: &Link, epoch: u64, add: &SlotSet, release: &SlotSet) -> Result<(), Fault> {
    if !release.is_empty() {
        ignore_reply("already unassigned", link.run(&with_slots("DELSLOTS", release)).await)?;
    }
    if add.is_empty() {
        return Ok(());
    }
    take_epoch(link, epoch).await?;
    ignore_reply("already busy", link.run(&with_slots("ADDSLOTS", add)).await)
}

/// Where this is refused, the servers settle their epochs by themselves.
async fn take_epoch(link: &Link, epoch: u64) -> Result<(), Fault> {
    ignore_reply("ERR", link.run(cluster("SET-CONFIG-EPOCH").arg(epoch)).await)
}

/// Uses one transaction, so that gossip about the old owner cannot arrive between the commands.
async fn seize(link: &Link, slots: &SlotSet) -> Result<(), Fault> {
    let assigned = read_view(link).await?.nodes.assigned().intersection(slots);
    let mut commands = redis::pipe();
    commands.cmd("MULTI").add_command(cluster("BUMPEPOCH"));
    if !assigned.is_empty() {
        commands.add_command(with_slots("DELSLOTS", &assigned));
    }
    commands.add_command(with_slots("ADDSLOTS", slots)).cmd("EXEC");
    link.pipeline::<redis::Value>(&commands)
        .await?
        .into_iter()
        .try_for_each(|reply| reply.map(drop))
}

/// Checks again that the node is empty, because `CLUSTER RESET` silently flushes a replica.
async fn reset(link: &Link, hard: bool) -> Result<()> {
    let has_slots = !read_view(link).await?.nodes.me().slots.is_empty();
    ensure!(!has_slots && link.info("keyspace").await?.keys() == 0, "it is no longer empty");
    Ok(link.run(cluster("RESET").arg(if hard { "HARD" } else { "SOFT" })).await?)
}

/// Redis 6.2 takes no ranges.
fn with_slots(subcommand: &str, slots: &SlotSet) -> Cmd {
    let mut command = cluster(subcommand);
    for slot in slots.iter() {
        command.arg(slot);
    }
    command
}

/// Ends an override: each of its settings gets the configured value, else the server's default.
async fn restore(pod: &PodContext, hold: Hold, version: ServerVersion) -> Result<(), Fault> {
    let link = pod.local().await?;
    for setting in hold.settings(version) {
        if let Some(value) = pod.configured(setting.name) {
            // A value that was configured during the override has not been checked by the server.
            match link.config_set(setting.name, value).await {
                Ok(()) => continue,
                Err(fault) if fault.says("ERR") => {
                    tracing::warn!("`{}` returns to its default: {fault}", setting.name)
                }
                Err(fault) => return Err(fault),
            }
        }
        link.config_set(setting.name, (setting.default)(version).unwrap_or_default()).await?;
    }
    Ok(())
}

pub async fn pause(link: &Link) -> Result<(), Fault> {
    link.pause_writes(WRITE_PAUSE).await
}

async fn unpause(link: &Link) -> Result<(), Fault> {
    link.run(cmd("CLIENT").arg("UNPAUSE")).await
}

async fn pause_if_unwritten(pod: &PodContext, server: &Endpoint) -> Result<()> {
    let link = pod.dialer.peer(server).await?;
    let check = async || {
        ensure!(
            unwritten_since_promotion(pod, server, &link.info("default").await?).await?,
            Written
        );
        Ok(())
    };
    // A primary that is in use is not paused at all.
    check().await?;
    pause(&link).await?;
    let checked = check().await;
    if checked.is_err() {
        unpause(&link).await?;
    }
    checked
}

async fn await_demotion(
    old: &Link,
    version: Option<ServerVersion>,
    max_wait: Duration,
) -> Result<bool, Fault> {
    let has = |capability| version.is_some_and(|version| version.has(capability));
    let (deadline, mut backoff) = (Instant::now() + max_wait, Backoff::default());
    let demoted = loop {
        let demoted = old.info("replication").await?.role() == Some(Role::Replica);
        if demoted || Instant::now() > deadline {
            break demoted;
        }
        sleep(backoff.next(DEMOTION_POLL)).await;
    };
    if demoted && !has(Capability::UnpausesAfterClusterFailover) {
        unpause(old).await?;
    }
    // Nothing shows which clients the write pause has stalled, and all of them must move anyway.
    if has(Capability::StallsPipelines)
        && let Err(fault) = old.run(cmd("CLIENT").arg("KILL").arg("TYPE").arg("normal")).await
    {
        tracing::warn!("cannot drop the clients of the old primary: {fault}");
    }
    Ok(demoted)
}
