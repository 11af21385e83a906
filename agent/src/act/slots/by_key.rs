//! The move that every server has: markers on both sides, MIGRATE, then a new owner.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::Value;

use super::End;
use crate::client::{Fault, Link};
use crate::model::cluster::{NodeId, Slot, SlotSet};
use crate::model::password::Password;

/// Slots that are open at once. Each step is one pipeline for all of them.
pub const BATCH: usize = 128;
const KEYS_PER_ROUND: usize = 8192;
/// MIGRATE blocks the source and copies its keys in memory, so one pipeline carries no more than
/// this, or a single key.
const BYTES_PER_PIPELINE: u64 = 4 << 20;
/// For the other side to take in a big key.
const MIGRATE_TIMEOUT: Duration = Duration::from_secs(120);
/// Valkey replicates each SETSLOT, and waits for its replicas.
const SETSLOT_DEADLINE: Duration = Duration::from_secs(60);

type Key = Vec<u8>;

pub async fn open_destination(
    source: &End<'_>,
    destination: &End<'_>,
    slots: &SlotSet,
) -> Result<()> {
    let from = source.server.id();
    // A node ignores news about a slot that it imports. After a failover of the source it still
    // takes the dead node for the owner, and refuses everything with CLUSTERDOWN.
    let importing = destination.server.me().open_slots.iter().map(|open| open.slot);
    let misplaced = importing.filter(|slot| {
        let owner = destination.server.nodes.owner_of(*slot).map(|owner| owner.id);
        slots.contains(*slot) && owner != Some(from) && owner != Some(destination.server.id())
    });
    set_slots(&destination.link, &misplaced.collect(), "NODE", Some(from)).await?;
    set_slots(&destination.link, slots, "IMPORTING", Some(from)).await
}

/// Takes back `open_destination`. It is safe only while the source has no marker and no key has moved.
pub async fn abandon(destination: &End<'_>, slots: &SlotSet) -> Result<()> {
    set_slots(&destination.link, slots, "STABLE", None).await
}

/// Everything after `open_destination`.
pub async fn complete(
    source: &End<'_>,
    destination: &End<'_>,
    slots: &SlotSet,
    passwords: &[Password],
) -> Result<()> {
    let to = destination.server.id();
    set_slots(&source.link, slots, "MIGRATING", Some(to)).await?;
    // Valkey has several databases in a cluster, and lists the keys of the selected one only.
    let keyspace = source.link.info("keyspace").await?;
    for database in
        keyspace.fields().filter_map(|(name, _)| name.strip_prefix("db")?.parse::<u32>().ok())
    {
        source.link.run(redis::cmd("SELECT").arg(database)).await?;
        move_keys(source, destination, slots, database, passwords).await?;
    }
    // Not sooner: a source deletes the keys of a slot that another node has claimed.
    set_slots(&destination.link, slots, "NODE", Some(to)).await?;
    close(&source.link, slots, to).await
}

/// Drops a server's markers of slots that have reached `owner`.
pub async fn close(link: &Link, slots: &SlotSet, owner: NodeId) -> Result<()> {
    match set_slots(link, slots, "NODE", Some(owner)).await {
        // Having lost its last slot, it has turned into a replica.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|fault: &Fault| fault.says("SETSLOT only with")) =>
        {
            Ok(())
        }
        result => result,
    }
}

async fn set_slots(link: &Link, slots: &SlotSet, state: &str, node: Option<NodeId>) -> Result<()> {
    let mut commands = redis::pipe();
    for slot in slots.iter() {
        commands
            .cmd("CLUSTER")
            .arg("SETSLOT")
            .arg(slot)
            .arg(state)
            .arg(node.as_ref().map(NodeId::as_str));
    }
    let replies = link.with_deadline(SETSLOT_DEADLINE).pipeline::<Value>(&commands).await?;
    replies
        .into_iter()
        .try_for_each(|reply| reply.map(drop))
        .with_context(|| format!("set slots {slots} to {state}"))
}

/// New keys of an open slot go to the destination, so each round leaves fewer.
async fn move_keys(
    source: &End<'_>,
    destination: &End<'_>,
    slots: &SlotSet,
    database: u32,
    passwords: &[Password],
) -> Result<()> {
    let mut unfinished: Vec<Slot> = slots.iter().collect();
    let mut previous = Vec::new();
    loop {
        let keys = list_keys(&source.link, &unfinished).await?;
        if keys.is_empty() {
            return Ok(());
        }
        if keys == previous {
            bail!("MIGRATE succeeds, but the keys of slots {slots} stay on the source");
        }
        let sizes = sizes(&source.link, &keys).await?;
        let mut start = 0;
        while start < keys.len() {
            let mut bytes = 0;
            let fitting = sizes[start..].iter().take_while(|size| {
                bytes += *size;
                bytes <= BYTES_PER_PIPELINE
            });
            let end = start + fitting.count().max(1);
            migrate(source, destination, &keys[start..end], database, passwords).await?;
            start = end;
        }
        unfinished = keys.iter().map(|(slot, _)| *slot).collect();
        unfinished.dedup();
        previous = keys;
    }
}

async fn list_keys(link: &Link, slots: &[Slot]) -> Result<Vec<(Slot, Key)>> {
    let mut commands = redis::pipe();
    for slot in slots {
        commands.cmd("CLUSTER").arg("GETKEYSINSLOT").arg(slot).arg(KEYS_PER_ROUND / slots.len());
    }
    let mut keys = Vec::new();
    for (slot, reply) in slots.iter().zip(link.pipeline::<Vec<Key>>(&commands).await?) {
        keys.extend(reply?.into_iter().map(|key| (*slot, key)));
    }
    Ok(keys)
}

/// One for each key. A key that has gone meanwhile counts as nothing.
async fn sizes(link: &Link, keys: &[(Slot, Key)]) -> Result<Vec<u64>> {
    let mut commands = redis::pipe();
    for (_, key) in keys {
        commands.cmd("MEMORY").arg("USAGE").arg(key);
    }
    let replies = link.with_deadline(MIGRATE_TIMEOUT).pipeline::<u64>(&commands).await?;
    let mut sizes: Vec<u64> = replies.into_iter().map(Result::unwrap_or_default).collect();
    sizes.resize(keys.len(), 0);
    Ok(sizes)
}

/// REPLACE, because after an interruption a key can be on both sides, and the source's is newer.
async fn migrate(
    source: &End<'_>,
    destination: &End<'_>,
    keys: &[(Slot, Key)],
    database: u32,
    passwords: &[Password],
) -> Result<()> {
    let place = destination
        .server
        .place
        .with_context(|| format!("{} has no known address", destination.peer.name()))?;
    let link = source.link.with_deadline(2 * MIGRATE_TIMEOUT);
    let mut logins = passwords.iter();
    loop {
        let login =
            logins.next().map(|password| ("AUTH2", destination.link.user(), password.expose()));
        let mut commands = redis::pipe();
        for of_one_slot in keys.chunk_by(|a, b| a.0 == b.0) {
            commands.cmd("MIGRATE").arg(place.ip.to_string()).arg(place.port).arg("").arg(database);
            commands.arg(MIGRATE_TIMEOUT.as_millis() as u64).arg("REPLACE").arg(login).arg("KEYS");
            of_one_slot.iter().for_each(|(_, key)| _ = commands.arg(key));
        }
        match link.pipeline::<Value>(&commands).await?.into_iter().find_map(Result::err) {
            None => return Ok(()),
            // In a rotation the other side may not have the newest password yet.
            Some(fault) if fault.says("WRONGPASS") && logins.len() > 0 => {}
            Some(fault) => {
                return Err(fault)
                    .with_context(|| format!("move keys to {}", destination.peer.name()));
            }
        }
    }
}
