//! The servers' own migration, which switches the owner in one step and leaves no slot open.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use redis::{FromRedisValue, Value};

use super::{End, migration_user};
use crate::client::Link;
use crate::cluster::observe::migration_running;
use crate::conf::credentials;
use crate::model::cluster::SlotSet;
use crate::model::secrets::User;
use crate::model::{Backoff, Capability, Schedule, ServerVersion};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::secrets::rotation::act::set_user;

const DEADLINE: Duration = Duration::from_secs(1800);
/// Redis runs one migration at a time on a node; after this long the plan is made again.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const POLLS: Schedule = Schedule::millis(2, 1.05, 200);
/// Redis would retry a failing import for ever.
const MAX_RETRIES: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// Redis: the destination pulls.
    Import,
    /// Valkey: the source pushes.
    Export,
}

impl Method {
    pub fn between(
        source: Option<ServerVersion>,
        destination: Option<ServerVersion>,
    ) -> Option<Self> {
        let both = |capability| {
            [source, destination]
                .iter()
                .all(|version| version.is_some_and(|version| version.has(capability)))
        };
        both(Capability::AtomicImport)
            .then_some(Self::Import)
            .or(both(Capability::AtomicExport).then_some(Self::Export))
    }
}

/// Returns when the slots have moved, or it is time to look again. The servers finish a migration
/// by themselves if the agent dies.
pub async fn migrate(
    pod: &PodContext,
    method: Method,
    source: &End<'_>,
    destination: &End<'_>,
    slots: &SlotSet,
    progress: &Progress,
) -> Result<()> {
    let (driver, other) =
        if method == Method::Import { (destination, source) } else { (source, destination) };
    let user = driver.server.version.and_then(|version| {
        credentials::migration_user(
            &pod.settings,
            pod.dialer.access(),
            version,
            driver.peer.shard(),
        )
    });
    if let Some(user) = &user {
        set_user(&other.link, user).await?;
        // Notify the other agent, so that it removes the user if this agent dies.
        pod.dialer.notify_peer(&other.peer.member).await;
    }
    let moved = run(method, &driver.link, source, destination, slots, progress).await;
    if let Some(User { name, .. }) = user {
        // The migration of another shard may need a user that all shards share.
        let is_needed = pod.settings.auth.replication_user.is_some()
            && migration_running(&other.link, other.server.version).await.unwrap_or(false);
        if !is_needed && let Err(fault) = migration_user::take_back(pod, &other.link, &name).await {
            tracing::warn!("cannot take back the user {name} of a slot migration: {fault}");
        }
    }
    moved
}

async fn run(
    method: Method,
    driver: &Link,
    source: &End<'_>,
    destination: &End<'_>,
    slots: &SlotSet,
    progress: &Progress,
) -> Result<()> {
    let ranges: Vec<_> = slots.ranges().map(|range| (*range.start(), *range.end())).collect();
    let (mut start, mut cancel) = (redis::cmd("CLUSTER"), redis::cmd("CLUSTER"));
    match method {
        Method::Import => start.arg("MIGRATION").arg("IMPORT").arg(&ranges),
        Method::Export => start
            .arg("MIGRATESLOTS")
            .arg("SLOTSRANGE")
            .arg(&ranges)
            .arg("NODE")
            .arg(destination.server.id().as_str()),
    };
    let began = Instant::now();
    let mut backoff = Backoff::default();
    let mut pause = || tokio::time::sleep(backoff.next(POLLS));
    let task: String = loop {
        match driver.call(&start).await {
            Ok(task) => break task,
            Err(fault)
                if fault.says("already the owner") || fault.says("not served by this node") =>
            {
                return Ok(());
            }
            Err(fault) if fault.says("overlapping") && began.elapsed() <= QUEUE_TIMEOUT => {
                cancel_imports_from(driver, source).await?;
                pause().await;
            }
            Err(fault)
                if !["in progress", "already", "being"].iter().any(|text| fault.says(text)) =>
            {
                return Err(fault.into());
            }
            Err(_) if began.elapsed() > QUEUE_TIMEOUT || progress.should_stop() => {
                return Ok(());
            }
            Err(_) => pause().await,
        }
    };
    match method {
        Method::Import => cancel.arg("MIGRATION").arg("CANCEL").arg("ID").arg(&task),
        Method::Export => cancel.arg("CANCELSLOTMIGRATIONS"),
    };
    let has_moved = async {
        while !progress.should_stop() {
            pause().await;
            let failure = failure(method, driver, &task).await?;
            // Only slot ownership proves that the move is done, whatever the task reports.
            let nodes = source.nodes().await?;
            let owner = nodes.get(destination.server.id());
            if owner.is_some_and(|node| slots.difference(&node.slots).is_empty()) {
                return Ok(true);
            }
            if let Some(why) = failure {
                bail!(why);
            }
            // Clients and other shards fill the receiver too.
            if source.server.keys > 0 {
                destination.check_room(1).await?;
            }
            ensure!(began.elapsed() <= DEADLINE, "no end within {DEADLINE:?}");
        }
        Ok(false)
    };
    let has_moved = has_moved.await;
    if matches!(has_moved, Ok(true)) {
        recount_primaries(method, destination, slots).await;
    } else {
        // It is refused if the task has ended already.
        let _ = driver.run(&cancel).await;
    }
    has_moved.map(drop).with_context(|| format!("the atomic migration of slots {slots} failed"))
}

/// An import that fails, and whose agent has died, would hold its slots for ever.
async fn cancel_imports_from(destination: &Link, source: &End<'_>) -> Result<()> {
    let migration = || redis::cmd("CLUSTER").arg("MIGRATION").clone();
    let tasks: Vec<Task> = destination.call(migration().arg("STATUS").arg("ALL")).await?;
    for task in tasks.iter().filter(|task| text(task, "source") == source.server.id().as_str()) {
        destination.run(migration().arg("CANCEL").arg("ID").arg(text(task, "id"))).await?;
    }
    Ok(())
}

type Task = HashMap<String, Value>;

fn text(task: &Task, name: &str) -> String {
    task.get(name).and_then(|value| String::from_redis_value_ref(value).ok()).unwrap_or_default()
}

/// Redis leaves itself out of the voting primaries after its first import, until some SETSLOT.
async fn recount_primaries(method: Method, destination: &End<'_>, imported: &SlotSet) {
    if let Some(slot) = imported.iter().next().filter(|_| method == Method::Import) {
        // It changes nothing else, and the next change in the cluster has the same effect.
        let _ = destination
            .link
            .run(redis::cmd("CLUSTER").arg("SETSLOT").arg(slot).arg("STABLE"))
            .await;
    }
}

async fn failure(method: Method, driver: &Link, task: &str) -> Result<Option<String>> {
    let mut status = redis::cmd("CLUSTER");
    match method {
        Method::Import => status.arg("MIGRATION").arg("STATUS").arg("ID").arg(task),
        Method::Export => status.arg("GETSLOTMIGRATIONS"),
    };
    let tasks: Vec<Task> = driver.call(&status).await?;
    let ended = |task: &Task| {
        ["failed", "canceled", "cancelled", "success", "completed"].contains(&&*text(task, "state"))
    };
    // Valkey lists old tasks too, and names none in its reply.
    let Some(latest) = tasks
        .iter()
        .max_by_key(|task| (!ended(task), text(task, "last_update_time").parse::<u64>().ok()))
    else {
        return Ok(Some("the server has forgotten it".into()));
    };
    let state = text(latest, "state");
    let gave_up = match method {
        Method::Import => {
            state == "canceled"
                || text(latest, "retries").parse::<u64>().is_ok_and(|retries| retries > MAX_RETRIES)
        }
        Method::Export => state == "failed" || state == "cancelled",
    };
    Ok(gave_up
        .then(|| format!("{state} {}{}", text(latest, "last_error"), text(latest, "message"))))
}
