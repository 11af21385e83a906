//! Carries out one step of a cluster plan.

use anyhow::{Context, Result, ensure};
use redis::{Cmd, cmd};

use super::model::{Peer, Survey};
use super::observe::{link, read_view};
use super::plan::{Election, Step};
use crate::client::{Fault, Link};
use crate::model::cluster::SlotSet;
use crate::pod::PodContext;

pub async fn take(pod: &PodContext, survey: &Survey, peer: &Peer, step: &Step) -> Result<()> {
    let taken = async {
        let link = link(pod, peer).await?;
        match step {
            Step::Claim { epoch, add, release } => claim(&link, *epoch, add, release).await?,
            Step::Seize(slots) => seize(&link, slots).await?,
            Step::Meet { places, epoch } => {
                if let Some(epoch) = epoch {
                    take_epoch(&link, *epoch).await?;
                }
                for place in places {
                    let mut meet = cluster("MEET");
                    link.run(meet.arg(place.ip.to_string()).arg(place.port).arg(place.bus_port))
                        .await?;
                }
            }
            Step::Follow(primary) => link.run(cluster("REPLICATE").arg(primary.as_str())).await?,
            Step::Forget { ghost, on } => {
                for (peer, _) in on.iter().filter_map(|id| survey.node(*id)) {
                    let link = self::link(pod, peer).await?;
                    excusing(
                        "Unknown node",
                        link.run(cluster("FORGET").arg(ghost.as_str())).await,
                    )?;
                }
            }
            Step::Reset { hard } => reset(&link, *hard).await?,
            Step::Elect(Election::Force) => link.run(cluster("FAILOVER").arg("FORCE")).await?,
            Step::Elect(Election::Takeover) => {
                link.run(cluster("FAILOVER").arg("TAKEOVER")).await?
            }
        }
        anyhow::Ok(())
    };
    taken.await.with_context(|| describe(survey, peer, step))
}

/// For logs and progress.
pub fn describe(survey: &Survey, peer: &Peer, step: &Step) -> String {
    let name = peer.name();
    match step {
        Step::Claim { add, .. } if add.is_empty() => format!("taking back the slots of {name}"),
        Step::Claim { add, .. } => format!("giving {name} its first {} slots", add.len()),
        Step::Seize(slots) => format!("giving {name} the {} slots of a lost shard", slots.len()),
        Step::Meet { places, .. } => format!("introducing {name} to {} other nodes", places.len()),
        Step::Follow(id) => format!("making {name} a replica of {}", survey.name_of(*id)),
        Step::Forget { ghost, .. } => {
            format!("forgetting node {} ({})", ghost.short(), survey.name_of(*ghost))
        }
        Step::Reset { .. } => format!("resetting {name}, which has no keys and no slots"),
        Step::Elect(Election::Force) => {
            format!("calling an election of {name}, whose primary is gone")
        }
        Step::Elect(Election::Takeover) => format!("making {name} a primary without a vote"),
    }
}

pub fn cluster(subcommand: &str) -> Cmd {
    let mut command = cmd("CLUSTER");
    command.arg(subcommand);
    command
}

async fn claim(link: &Link, epoch: u64, add: &SlotSet, release: &SlotSet) -> Result<(), Fault> {
    if !release.is_empty() {
        excusing("already unassigned", link.run(&with_slots("DELSLOTS", release)).await)?;
    }
    if add.is_empty() {
        return Ok(());
    }
    take_epoch(link, epoch).await?;
    excusing("already busy", link.run(&with_slots("ADDSLOTS", add)).await)
}

/// Where this is refused, the servers settle their epochs by themselves.
async fn take_epoch(link: &Link, epoch: u64) -> Result<(), Fault> {
    excusing("ERR", link.run(cluster("SET-CONFIG-EPOCH").arg(epoch)).await)
}

/// One transaction, so that no news of the old owner comes between the commands.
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

/// Looks again at the last moment, because the server would flush a replica without a word.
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

/// Takes the error that says that the work is already done as success.
fn excusing(text: &str, result: Result<(), Fault>) -> Result<(), Fault> {
    result.or_else(|fault| if fault.says(text) { Ok(()) } else { Err(fault) })
}
