//! Key-by-key migration, which every server supports: mark both sides, MIGRATE, set the new owner.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::Cmd;

use super::End;
use super::keys::{self, Batch, Key, Lister};
use super::notice::Notice;
use crate::cluster::slots::plan::batch;
use crate::model::Fault;
use crate::model::cluster::{NodeId, Slot, SlotSet};

/// Long enough for the destination to load a big key.
const MIGRATE_TIMEOUT: Duration = Duration::from_secs(120);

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
    destination.set_slots(&misplaced.collect(), "NODE", Some(from)).await?;
    destination.set_slots(slots, "IMPORTING", Some(from)).await
}

/// Undoes `open_destination`. It is safe only while the source has no marker and no key has moved.
pub async fn abandon(destination: &End<'_>, slots: &SlotSet) -> Result<()> {
    destination.set_slots(slots, "STABLE", None).await
}

/// Everything after `open_destination`. On failure, only slots with keys at the source stay open.
pub async fn complete(
    source: &End<'_>,
    destination: &End<'_>,
    lister: &mut Lister<'_>,
    batch: Batch,
) -> Result<()> {
    let to = destination.server.id();
    source.set_slots(&batch.slots, "MIGRATING", Some(to)).await?;
    let slots = Vec::from_iter(batch.slots.iter());
    let moved = move_keys(source, destination, lister, &slots, batch.keys).await;
    let hand_over = async {
        let left = if moved.is_ok() { Vec::new() } else { keys::count(source, &slots).await? };
        let emptied = batch.slots.difference(&left.iter().map(|(place, _)| place.slot).collect());
        // The keys must move first, as a source deletes those of a slot that another node claims.
        destination.set_slots(&emptied, "NODE", Some(to)).await?;
        close(source, &emptied, to).await
    };
    let handed_over = hand_over.await;
    moved.and(handed_over)
}

/// Drops a server's markers of slots that have reached `owner`.
pub async fn close(end: &End<'_>, slots: &SlotSet, owner: NodeId) -> Result<()> {
    match end.set_slots(slots, "NODE", Some(owner)).await {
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

/// New keys of an open slot go to the destination, so each round leaves fewer.
async fn move_keys(
    source: &End<'_>,
    destination: &End<'_>,
    lister: &mut Lister<'_>,
    slots: &[Slot],
    mut keys: Vec<Key>,
) -> Result<()> {
    let mut fewest = u64::MAX;
    let mut rounds_in_vain = 0;
    loop {
        let mut rest = &keys[..];
        while !rest.is_empty() {
            let alike = rest.iter().take_while(|key| key.name.is_some());
            let length = batch::fitting(alike.map(|key| key.bytes), batch::BYTES).max(1);
            let (now, later) = rest.split_at(length);
            Notice::Rollback.await_none(destination).await?;
            destination.check_room(now.iter().map(|key| key.bytes).sum()).await?;
            migrate(source, destination, now).await?;
            rest = later;
        }
        let counts = keys::count(source, slots).await?;
        let left: u64 = counts.iter().map(|(_, count)| count).sum();
        if left == 0 {
            return Ok(());
        }
        // A round may make no progress, for example if another key is now listed first.
        rounds_in_vain = if left < fewest { 0 } else { rounds_in_vain + 1 };
        ensure!(rounds_in_vain < 3, "MIGRATE succeeds, but {left} keys stay on the source");
        fewest = fewest.min(left);
        let mut unfinished: Vec<Slot> = counts.iter().map(|(place, _)| place.slot).collect();
        unfinished.dedup();
        keys = lister.batch_of(&unfinished, &counts).await?.keys;
    }
}

/// REPLACE, because after an interruption a key can be on both sides, and the source's is newer.
async fn migrate(source: &End<'_>, destination: &End<'_>, keys: &[Key]) -> Result<()> {
    let name = destination.peer.name();
    let place = destination.server.place.with_context(|| format!("{name} has no known address"))?;
    let mut passwords = destination.pod.dialer.passwords_for(&destination.link).iter();
    loop {
        let login =
            passwords.next().map(|password| ("AUTH2", destination.link.user(), password.expose()));
        let command = |keys: &[Key]| {
            let mut command = redis::cmd("MIGRATE");
            command.arg(place.ip.to_string()).arg(place.port).arg("").arg(keys[0].place.database);
            command.arg(MIGRATE_TIMEOUT.as_millis() as u64).arg("REPLACE").arg(login).arg("KEYS");
            keys.iter().for_each(|key| _ = command.arg(&key.name));
            command
        };
        match send(source, keys, command).await {
            Ok(()) => return Ok(()),
            // In a rotation the other side may not have the newest password yet.
            Err(fault) if fault.says("WRONGPASS") && passwords.len() > 0 => {}
            Err(fault) => {
                let hint = size_hint(destination, keys).await.unwrap_or_default();
                return Err(fault).context(format!("cannot move keys to {name}{hint}"));
            }
        }
    }
}

async fn send(
    source: &End<'_>,
    keys: &[Key],
    command: impl Fn(&[Key]) -> Cmd,
) -> Result<(), Fault> {
    if let [Key { name: None, place, .. }] = keys {
        return keys::on_first_key(source, *place, &command(keys)).await?.line().await.map(drop);
    }
    let places = keys.chunk_by(|a, b| a.place == b.place);
    let commands = places.map(|keys| (keys[0].place.database, command(keys)));
    keys::in_databases(&source.link, commands).await?.into_iter().try_for_each(|it| it.map(drop))
}

/// A server hangs up on a key that is too big, and MIGRATE then says no more than IOERR.
async fn size_hint(destination: &End<'_>, keys: &[Key]) -> Option<String> {
    let biggest = keys.iter().max_by_key(|key| key.bytes)?;
    for setting in ["proto-max-bulk-len", "client-query-buffer-limit"] {
        let limit: u64 = destination.link.config_get(setting).await.ok()??.parse().ok()?;
        if biggest.bytes > limit {
            return Some(format!(
                ", whose `{setting}` is {} KiB while a key of slot {} takes about {} KiB",
                limit >> 10,
                biggest.place.slot,
                biggest.bytes >> 10
            ));
        }
    }
    None
}
