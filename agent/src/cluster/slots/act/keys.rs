//! Counts, lists and sizes the keys of slots, in bounded memory.

use std::time::Duration;

use anyhow::Result;
use redis::{Cmd, Value, cmd};

use super::End;
use super::wire::Wire;
use crate::client::Link;
use crate::cluster::slots::plan::batch::{self, Weight};
use crate::model::Fault;
use crate::model::cluster::{Slot, SlotSet};
use crate::model::state::slot_moves::databases_in_use;

/// A reply may have to wait for the transfer of a big key.
const REPLY_DEADLINE: Duration = Duration::from_secs(240);

/// The keys of one slot in one database. Only Valkey has several databases in a cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub slot: Slot,
    pub database: u32,
}

/// How many keys each place holds, in order. Empty places are left out.
pub(super) type Counts = Vec<(Place, u64)>;

pub(super) struct Key {
    pub place: Place,
    /// `None` if the name is too long to keep in memory. The key is then listed first in its place.
    pub name: Option<Vec<u8>>,
    pub bytes: u64,
}

/// Slots that move together: several that fit in one pipeline, or a single one.
pub struct Batch {
    pub slots: SlotSet,
    /// An estimate for all their keys, listed or not.
    pub bytes: u64,
    pub(super) keys: Vec<Key>,
}

pub struct Lister<'a> {
    end: &'a End<'a>,
    wire: Option<Wire>,
    /// How many names to ask for. The server copies them all, however long they are.
    limit: u64,
}

impl<'a> Lister<'a> {
    pub fn new(end: &'a End<'a>) -> Self {
        Self { end, wire: None, limit: batch::FIRST_KEYS }
    }

    /// The next batch, taken from the start of `slots`.
    pub async fn next_batch(&mut self, slots: &[Slot]) -> Result<Batch> {
        let slots = &slots[..slots.len().min(batch::SLOTS)];
        self.batch_of(slots, &count(self.end, slots).await?).await
    }

    pub(super) async fn batch_of(&mut self, slots: &[Slot], counts: &Counts) -> Result<Batch> {
        let of = |slot: Slot| counts.iter().filter(move |(place, _)| place.slot == slot);
        let keys_in = |slot: Slot| of(slot).map(|(_, count)| count).sum::<u64>();
        let slots = &slots[..batch::fitting(slots.iter().map(|slot| keys_in(*slot)), self.limit)];
        let places: Vec<Place> = slots.iter().flat_map(|slot| of(*slot)).map(|it| it.0).collect();
        let mut keys = self.list(&places).await?;
        self.weigh(&mut keys).await?;
        let names =
            keys.iter().map(|key| key.name.as_ref().map_or(key.bytes, |it| it.len() as u64));
        let bytes = keys.iter().map(|key| key.bytes).sum();
        self.limit = batch::next_limit(self.limit, keys.len() as u64, bytes, names.sum());

        let weight = |slot: &Slot| {
            let listed = keys.iter().filter(|key| key.place.slot == *slot);
            let (listed, listed_bytes) =
                listed.fold((0, 0), |(n, sum), it| (n + 1, sum + it.bytes));
            Weight { keys: keys_in(*slot), listed, listed_bytes }
        };
        let (length, bytes) = batch::cut(&slots.iter().map(weight).collect::<Vec<_>>());
        let slots: SlotSet = slots[..length].iter().copied().collect();
        keys.retain(|key| slots.contains(key.place.slot));
        // Biggest first, so that a key that is too big fails before others in its place have moved.
        keys.sort_by_key(|key| (key.place, key.name.is_some(), std::cmp::Reverse(key.bytes)));
        Ok(Batch { slots, bytes, keys })
    }

    /// Stops where the names would take too much memory.
    async fn list(&mut self, places: &[Place]) -> Result<Vec<Key>, Fault> {
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => self.end.wire().await?,
        };
        let (mut keys, mut room) = (Vec::new(), batch::NAME_BYTES);
        for run in places.chunk_by(|a, b| a.database == b.database) {
            wire.select(run[0].database).await?;
            for place in run {
                wire.send(&names_in(*place, self.limit)).await?;
            }
            for &place in run {
                for index in 0..wire.number().await?.unwrap_or(0) {
                    let bytes = wire.number().await?.unwrap_or(0);
                    if bytes > room {
                        let is_too_long = index == 0 && bytes > batch::NAME_BYTES;
                        keys.extend(is_too_long.then_some(Key { place, name: None, bytes }));
                        // Closing the connection is cheaper than reading the rest.
                        return Ok(keys);
                    }
                    room -= bytes;
                    keys.push(Key { place, name: Some(wire.hold(bytes).await?), bytes });
                }
            }
        }
        self.wire = Some(wire);
        Ok(keys)
    }

    async fn weigh(&self, keys: &mut [Key]) -> Result<(), Fault> {
        let mut usage = cmd("MEMORY");
        usage.arg("USAGE");
        let commands = keys.iter().filter_map(|key| {
            Some((key.place.database, usage.clone().arg(key.name.as_ref()?).clone()))
        });
        let mut sizes = in_databases(&self.end.link, commands).await?.into_iter();
        let average = self.end.server.used_memory / self.end.server.keys.max(1);
        for key in keys {
            let size = match key.name {
                Some(_) => sizes.next().unwrap_or(Ok(Value::Nil)).map(number),
                None => {
                    let size =
                        async { on_first_key(self.end, key.place, &usage).await?.number().await };
                    size.await.map(Option::unwrap_or_default)
                }
            };
            key.bytes = key.bytes.max(match size {
                Ok(size) => size,
                // It has gone since it was listed.
                Err(fault) if fault.says("ASK") => 0,
                Err(_) => average,
            });
        }
        Ok(())
    }
}

pub(super) async fn count(end: &End<'_>, slots: &[Slot]) -> Result<Counts, Fault> {
    let keyspace = end.link.info("keyspace").await?;
    let in_database = |database| slots.iter().map(move |&slot| Place { slot, database });
    let places: Vec<Place> = databases_in_use(&keyspace).flat_map(in_database).collect();
    let commands = places
        .iter()
        .map(|it| (it.database, cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(it.slot).clone()));
    let mut counts = Counts::new();
    for (place, reply) in places.iter().zip(in_databases(&end.link, commands).await?) {
        counts.push((*place, number(reply?)));
    }
    counts.retain(|(_, count)| *count > 0);
    counts.sort();
    Ok(counts)
}

/// One pipeline, with each command in its database. The link is in database 0 before and after.
pub(super) async fn in_databases(
    link: &Link,
    commands: impl Iterator<Item = (u32, Cmd)>,
) -> Result<Vec<Result<Value, Fault>>, Fault> {
    let (mut pipeline, mut is_select, mut selected) = (redis::pipe(), Vec::new(), 0);
    for (database, command) in commands.map(|(it, command)| (it, Some(command))).chain([(0, None)])
    {
        if std::mem::replace(&mut selected, database) != database {
            pipeline.cmd("SELECT").arg(database);
            is_select.push(true);
        }
        if let Some(command) = command {
            pipeline.add_command(command);
            is_select.push(false);
        }
    }
    let all = link.with_deadline(REPLY_DEADLINE).pipeline::<Value>(&pipeline).await?;
    let mut replies = Vec::new();
    for (reply, is_select) in all.into_iter().zip(is_select) {
        if is_select { drop(reply?) } else { replies.push(reply) }
    }
    Ok(replies)
}

/// For each of up to `limit` keys, sends each wire ASKING and its command, which ends with the
/// key's name. Gives the number of keys, and leaves the replies unread.
pub(super) async fn for_each_key(
    listing: &mut Wire,
    place: Place,
    limit: u64,
    wires: &mut [&mut Wire],
    commands: &[Cmd],
) -> Result<u64, Fault> {
    for wire in &mut *wires {
        wire.select(place.database).await?;
    }
    listing.select(place.database).await?;
    listing.send(&names_in(place, limit)).await?;
    let count = listing.number().await?.unwrap_or(0);
    for _ in 0..count {
        for (wire, command) in wires.iter_mut().zip(commands) {
            wire.send(&cmd("ASKING")).await?;
            wire.begin(command, 1).await?;
        }
        let length = listing.number().await?.unwrap_or(0);
        listing.pass_on(length, wires).await?;
    }
    Ok(count)
}

/// Sends `command` with the name of the first key in `place`. Its reply is next on the wire.
pub(super) async fn on_first_key(
    end: &End<'_>,
    place: Place,
    command: &Cmd,
) -> Result<Wire, Fault> {
    let (mut listing, mut wire) = (end.wire().await?, end.wire().await?);
    let commands = std::slice::from_ref(command);
    match for_each_key(&mut listing, place, 1, &mut [&mut wire], commands).await? {
        // The key has gone, and this gives the caller a zero to read.
        0 => wire.send(cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(place.slot)).await?,
        _ => drop(wire.line().await?),
    }
    Ok(wire)
}

fn names_in(place: Place, limit: u64) -> Cmd {
    cmd("CLUSTER").arg("GETKEYSINSLOT").arg(place.slot).arg(limit).clone()
}

fn number(reply: Value) -> u64 {
    redis::from_redis_value(reply).unwrap_or(0)
}
