//! Ends a move by key that cannot go forward: the slots stay with their owner, with every key.
//!
//! MIGRATE cannot do this. An owner redirects a RESTORE while its slot is open, and once the slot
//! is closed, clients would find keys missing and write over them. So the importer's writes are
//! paused, and the owner closes the slot and takes its keys back in one unbroken run of commands.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::cmd;
use tokio::time::{sleep, timeout};

use super::keys::{self, Counts, Place, for_each_key};
use super::notice::Notice;
use super::wire::Wire;
use super::{End, by_key};
use crate::model::cluster::{Slot, SlotSet};
use crate::model::data_files::RdbFormat;
use crate::model::info::client_field as field;

const COPY_DEADLINE: Duration = Duration::from_secs(20);
/// It outlasts the copy, and ends by itself if this agent dies.
const PAUSE: Duration = Duration::from_secs(30);
/// Time for a client that was redirected just before a slot closed to reach the importer.
const REDIRECTS_IN_FLIGHT: Duration = Duration::from_millis(200);
const DELETED_AT_ONCE: u64 = 256;
const POLL: Duration = Duration::from_millis(5);

/// After a failure the slots are open as before.
pub async fn roll_back(owner: &End<'_>, importer: &End<'_>, slots: &SlotSet) -> Result<()> {
    let _alone = Notice::Rollback.give_alone(importer).await?;
    by_key::open_destination(owner, importer, slots).await?;
    let list = Vec::from_iter(slots.iter());
    check_format(owner, importer, &keys::count(importer, &list).await?)?;
    importer.link.pause_writes(PAUSE).await?;
    let closed = timeout(COPY_DEADLINE, async {
        copy_back(owner, importer, &keys::count(importer, &list).await?).await?;
        owner.set_slots(slots, "STABLE", None).await
    });
    let late = || format!("the keys did not go back within {COPY_DEADLINE:?}");
    let mut closed = closed.await.with_context(late).flatten();
    if closed.is_err() {
        closed = owner.set_slots(slots, "MIGRATING", Some(importer.server.id())).await.and(closed);
    }
    sleep(REDIRECTS_IN_FLIGHT).await;
    let dropped = drop_blocked_clients(importer).await;
    let unpaused = importer.link.run(cmd("CLIENT").arg("UNPAUSE")).await;
    closed.and(dropped).and(Ok(unpaused?))?;
    delete_copies(importer, &list).await?;
    importer.set_slots(slots, "STABLE", None).await
}

fn check_format(owner: &End<'_>, importer: &End<'_>, counts: &Counts) -> Result<()> {
    if let Some((older, newer)) = owner.server.version.zip(importer.server.version) {
        ensure!(
            counts.is_empty() || RdbFormat::written_by(newer).is_readable_by(older, Some(newer)),
            "{older} cannot read the keys that {newer} has received"
        );
    }
    Ok(())
}

async fn copy_back(owner: &End<'_>, importer: &End<'_>, counts: &Counts) -> Result<()> {
    if counts.is_empty() {
        return Ok(());
    }
    let mut queue = Queue::new(owner).await?;
    let mut reader = Reader::new(importer).await?;
    for of_one_slot in counts.chunk_by(|a, b| a.0.slot == b.0.slot) {
        let slot = of_one_slot[0].0.slot;
        queue.push(cmd("CLUSTER").arg("SETSLOT").arg(slot).arg("STABLE"), 0).await?;
        for (place, count) in of_one_slot {
            reader.copy(*place, *count, &mut queue).await?;
        }
    }
    queue.run().await
}

/// Commands that wait in a server's input, behind a WAIT that never ends. Once released they run
/// with no other client in between, and if the connection is lost first, none of them runs.
struct Queue<'a> {
    end: &'a End<'a>,
    wire: Wire,
    client: u64,
    commands: u64,
    database: u32,
    bytes: u64,
}

impl<'a> Queue<'a> {
    async fn new(end: &'a End<'a>) -> Result<Self> {
        let mut wire = end.wire().await?;
        wire.send(cmd("CLIENT").arg("ID")).await?;
        let client = wire.number().await?.context("the server gave no client ID")?;
        wire.send(cmd("WAIT").arg(i32::MAX).arg(0)).await?;
        wire.flush().await?;
        let mut queue = Self { end, wire, client, commands: 0, database: 0, bytes: 0 };
        while !queue.client_field("flags").await?.contains('b') {
            // Any reply is an error, such as that the command is unknown.
            if let Ok(reply) = timeout(POLL, queue.wire.line()).await {
                reply?;
            }
        }
        Ok(queue)
    }

    /// The caller sends `more` further words.
    async fn push(&mut self, command: &redis::Cmd, more: usize) -> Result<()> {
        self.commands += 1;
        Ok(self.wire.begin(command, more).await?)
    }

    async fn run(mut self) -> Result<()> {
        self.wire.flush().await?;
        // The server has read it all when its buffer has stopped growing.
        let mut buffered = String::new();
        while std::mem::replace(&mut buffered, self.client_field("qbuf").await?) != buffered {
            sleep(POLL).await;
        }
        // A server that evicts makes room, as it does for any write.
        if self.end.link.config_get("maxmemory-policy").await?.as_deref() == Some("noeviction") {
            self.end.check_room(self.bytes).await?;
        }
        let link = self.end.link.with_deadline(COPY_DEADLINE);
        link.run(cmd("CLIENT").arg("UNBLOCK").arg(self.client)).await?;
        for _ in 0..=self.commands {
            match self.wire.line().await {
                // The owner has been serving a key that is on both sides, so its copy wins.
                Err(fault) if fault.says("BUSYKEY") => {}
                reply => drop(reply?),
            }
        }
        Ok(())
    }

    async fn client_field(&self, name: &str) -> Result<String> {
        let line = self.end.link.text(cmd("CLIENT").arg("LIST").arg("ID").arg(self.client)).await?;
        let gone = "the keys exceed the owner's `client-query-buffer-limit`, or it has hung up";
        Ok(field(&line, name).context(gone)?.to_owned())
    }
}

/// Reads whole keys, with a connection for each of their parts.
struct Reader {
    listing: Wire,
    names: Wire,
    lifetimes: Wire,
    values: Wire,
}

impl Reader {
    async fn new(end: &End<'_>) -> Result<Self> {
        let (listing, names) = (end.wire().await?, end.wire().await?);
        Ok(Self { listing, names, lifetimes: end.wire().await?, values: end.wire().await? })
    }

    async fn copy(&mut self, place: Place, count: u64, queue: &mut Queue<'_>) -> Result<()> {
        if std::mem::replace(&mut queue.database, place.database) != place.database {
            queue.push(cmd("SELECT").arg(place.database), 0).await?;
        }
        let Self { listing, names, lifetimes, values } = self;
        let mut wires = [names, lifetimes, values];
        // PING gives its argument back.
        let commands = [cmd("PING"), cmd("PTTL"), cmd("DUMP")];
        for _ in 0..for_each_key(listing, place, count, &mut wires, &commands).await? {
            for wire in &mut wires {
                wire.line().await?;
            }
            let [names, lifetimes, values] = &mut wires;
            let name = names.number().await?.unwrap_or(0);
            let lifetime = lifetimes.line().await?;
            let value = values.number().await?;
            // RESTORE takes 0 for a key that never expires.
            let lifetime = match lifetime.trim_start_matches(':') {
                "-1" => "0",
                "-2" | "0" => "1",
                milliseconds => milliseconds,
            };
            let Some(value) = value else {
                names.pass_on(name, &mut []).await?;
                continue;
            };
            queue.push(&cmd("RESTORE-ASKING"), 3).await?;
            names.pass_on(name, &mut [&mut queue.wire]).await?;
            queue.wire.word(lifetime.as_bytes()).await?;
            values.pass_on(value, &mut [&mut queue.wire]).await?;
            queue.bytes += name + value;
        }
        Ok(())
    }
}

/// Kills the clients whose writes the pause is blocking. Those writes are to keys that are about to
/// be deleted, so they must not be acknowledged.
async fn drop_blocked_clients(importer: &End<'_>) -> Result<()> {
    let mut wire = importer.wire().await?;
    wire.send(cmd("CLIENT").arg("LIST").arg("TYPE").arg("normal")).await?;
    let blocked = |line: &str| {
        field(line, "id")
            .filter(|_| field(line, "flags").is_some_and(|it| it.contains('b')))?
            .parse::<u64>()
            .ok()
    };
    Ok(importer.link.kill_clients(&wire.pick_lines(blocked).await?).await?)
}

async fn delete_copies(importer: &End<'_>, slots: &[Slot]) -> Result<()> {
    let (mut listing, mut wire) = (importer.wire().await?, importer.wire().await?);
    for (place, count) in keys::count(importer, slots).await? {
        for _ in 0..count.div_ceil(DELETED_AT_ONCE) {
            let (wires, unlink) = (&mut [&mut wire], &[cmd("UNLINK")]);
            for _ in
                0..2 * for_each_key(&mut listing, place, DELETED_AT_ONCE, wires, unlink).await?
            {
                wire.line().await?;
            }
        }
    }
    Ok(())
}
