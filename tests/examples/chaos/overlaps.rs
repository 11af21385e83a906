//! Operations that begin while a fault lasts. They may lose no more than they would alone.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use crate::faults;
use crate::planned::report;
use crate::world::World;

const SLOW_SYNC: Duration = Duration::from_secs(4);

/// The primary is deleted while a replica is frozen or dead, and that replica is back first.
pub fn drain_with_replica_away(world: &mut World) {
    let primary = world.some_primary();
    let (replica, freezes) =
        (world.random.pick(&world.group.others(&primary)), world.random.one_in(2));
    world.note(format!(
        "on {primary:?}, with {replica:?} {}",
        if freezes { "frozen" } else { "dead" }
    ));
    match freezes {
        true => replica.signal_server(Signal::STOP),
        false => replica.kill(Part::Launch),
    };
    world.linger(4000);
    report(world, &primary.delete());
    match freezes {
        true => replica.signal_server(Signal::CONT),
        false => replica.start_part(Part::Launch),
    };
    world.linger(6000);
    primary.start();
}

/// A replica has lost its volume. The primary or the replica is deleted during its full sync.
pub fn drain_in_slow_sync(world: &mut World) {
    let primary = world.some_primary();
    let replica = world.random.pick(&world.group.others(&primary));
    let keys: u128 = wait_for("the number of keys", || primary.connect()?.query(&["DBSIZE"]));
    let delay_each_key = |micros: u128| {
        primary.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", &micros.to_string()])
    };
    // The shortest sleep takes about 60 microseconds, so many keys are slow enough without one.
    delay_each_key(
        Some(SLOW_SYNC.as_micros() / keys.max(1)).filter(|micros| *micros > 60).unwrap_or(0),
    );
    let full_syncs = || primary.info()?.number("sync_full");
    let before = wait_for("the number of syncs", full_syncs);
    replica.crash().wipe().start();
    wait_for("the full sync to begin", || {
        ensure!(full_syncs()? > before, "it has not");
        Ok(())
    });
    world.linger(1500);
    delay_each_key(0);
    let pod = world.random.pick(&[primary.clone(), replica]);
    world.note(format!("deleting {pod:?} during the sync from {primary:?}"));
    report(world, &pod.delete());
    world.linger(2000);
    pod.start();
}

/// A server dies and returns while some sidecar, perhaps its own, is dead.
pub fn kill_server_without_an_agent(world: &mut World) {
    let pod = world.some_data_pod();
    pod.kill(Part::Serve);
    faults::kill_server(world);
    world.linger(3000);
    pod.start_part(Part::Serve);
}
