//! Faults. One of an agent may lose nothing. One of a server may lose only what that server
//! acknowledged and the elected replica lacked.

use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use crate::world::{World, parts};

/// Outages fall on both sides of the failure detectors' 2 and 3 s.
const LONGEST_OUTAGE_MILLIS: usize = 7000;

pub fn kill_agent(world: &mut World) {
    let pod = world.some_data_pod();
    undisturbed(world, &pod, |world| {
        pod.kill(Part::Serve);
        world.linger(3000);
        pod.start_part(Part::Serve);
    });
}

pub fn freeze_agent(world: &mut World) {
    let pod = world.some_data_pod();
    undisturbed(world, &pod, |world| {
        pod.signal(Part::Serve, Signal::STOP);
        world.linger(LONGEST_OUTAGE_MILLIS);
        pod.signal(Part::Serve, Signal::CONT);
    });
}

pub fn kill_agent_in_switchover(world: &mut World) {
    let primary = world.some_primary();
    let horizon = world.random.pick(&[30, 150, 1000, 8000]);
    let delay = world.random.millis(horizon);
    world.note(format!("on {primary:?}, after {delay:?}"));
    let caller = primary.spawn_cli(&["switchover"]);
    // The delay counts from the first step, however long the caller takes to start.
    wait_until("the switchover to begin", || !caller.printed().is_empty());
    std::thread::sleep(delay);
    primary.kill(Part::Serve);
    world.note(format!("the caller saw {:?}", caller.printed()));
    drop(caller);
    world.linger(2000);
    primary.start_part(Part::Serve);
}

pub fn half_written_secret(world: &mut World) {
    let pod = world.some_pod();
    let other = world.ca.leaf();
    let (mount, name, content) = world.random.pick(&[
        (pod.tls(), "tls.crt", &other.cert[..other.cert.len() / 2]),
        (pod.tls(), "tls.crt", &other.cert),
        (pod.tls(), "tls.key", ""),
        (pod.tls(), "ca.crt", "-----BEGIN CERTIFICATE-----\n"),
        (pod.secrets(), "password", ""),
    ]);
    world.note(format!("{name} holds {} bytes", content.len()));
    let good = mount.read(name);
    undisturbed(world, &pod, |world| {
        mount.write(name, content);
        holds_for("the last good input to stay", Duration::from_millis(1500), || {
            ensure!(served_certificate(&pod.address())? == world.leaf.der(), "another certificate");
            ensure!(
                pod.access().anonymous().connect(&pod.address())?.info().is_err(),
                "no password"
            );
            pod.info().map(drop)
        });
        mount.write(name, good);
    });
}

/// The container restarts, with its volume and `run_dir`.
pub fn kill_server(world: &mut World) {
    let pod = doomed_pod(world);
    let part = parts(&pod)[0];
    pod.kill(part);
    outage(world);
    pod.start_part(part);
}

pub fn freeze_server(world: &mut World) {
    let pod = doomed_pod(world);
    pod.signal_server(Signal::STOP);
    outage(world);
    world.revive(&pod);
    pod.signal_server(Signal::CONT);
}

pub fn wipe_volume(world: &mut World) {
    let pod = doomed_pod(world);
    pod.crash().wipe();
    outage(world);
    pod.start();
}

pub fn new_address(world: &mut World) {
    let pod = doomed_pod(world);
    world.readdress(&pod);
    outage(world);
    pod.start();
}

pub fn partition(world: &mut World) {
    let pod = doomed_pod(world);
    let kills_agent = world.lease.is_some() && world.random.one_in(2);
    if kills_agent {
        world.note("with its sidecar dead");
        pod.kill(Part::Serve);
    }
    if world.lease.is_some() && world.random.one_in(2) {
        world.lease.iter().for_each(|lease| lease.cut_off(&[&pod]));
    }
    world.lab.cut_off(&[&pod]);
    outage(world);
    if world.lease.is_some() {
        check_one_writable(world, &pod);
    }
    world.revive(&pod);
    world.lab.heal();
    world.lease.iter().for_each(|lease| lease.cut_off(&[]));
    if kills_agent {
        pod.start_part(Part::Serve);
    }
}

/// Once another member has taken a write, the one that is cut off takes none.
fn check_one_writable(world: &World, cut_off: &Pod) {
    let takes_write =
        |pod: &Pod| pod.connect().and_then(|mut it| it.query::<()>(&["SET", "probe", "1"])).is_ok();
    let limit = Duration::from_secs(4);
    let other = try_wait_for("another to take a write", limit, || {
        ensure!(world.group.others(cut_off).iter().any(takes_write));
        Ok(())
    });
    if other.is_ok() && takes_write(cut_off) {
        world.fail(format!("{cut_off:?} takes writes beside another primary"));
    }
}

/// Only a group with a Lease uses the API server.
pub fn lose_api_server(world: &mut World) {
    let Some(lease) = &world.lease else { return };
    let (primary, before) = (world.group.primary(), lease.record().unwrap());
    lease.cut_off(&Vec::from_iter(&world.group.pods));
    world.group.pods.iter().for_each(|pod| {
        _ = pod.wait_status("notice", |it| it["troubles"].to_string().contains("lease_unreachable"))
    });
    wait_for("a write", || primary.connect()?.query::<()>(&["SET", "probe", "1"]));
    if lease.record().unwrap() != before {
        world.fail("the record has changed".into());
    }
    lease.cut_off(&[]);
}

pub fn full_disk(world: &mut World) {
    let pod = world.some_data_pod();
    world.doom(&pod);
    let ballast = pod.data_dir().join("ballast");
    let filled = io::copy(&mut io::repeat(0).take(128 << 20), &mut File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    world.linger(LONGEST_OUTAGE_MILLIS);
    world.revive(&pod);
    fs::remove_file(ballast).unwrap();
    world.note("space is free again");
    // A replica that cannot write its AOF aborts, and the kubelet starts it again.
    let has_exited = wait_for("the server to write again, or to exit", || {
        if !pod.is_running(Part::Launch) {
            return Ok(true);
        }
        pod.info()?.expect("aof_last_write_status", "ok").map(|_| false)
    });
    if has_exited {
        world.note("the server has exited; starting it again");
        pod.start_part(Part::Launch);
    }
    wait_for("the agent to close the gap in the AOF", || {
        let parts = fs::read_dir(pod.data_dir().join("appendonlydir")).into_iter().flatten();
        for part in parts.flatten().map(|entry| entry.path()) {
            let is_log = part.to_string_lossy().ends_with(".incr.aof");
            ensure!(!is_log || !fs::read(&part)?.windows(5).any(ends_a_gap), "{part:?} has a gap");
        }
        Ok(())
    });
}

/// A zero just before a command. Migrated keys hold zeros too.
fn ends_a_gap(bytes: &[u8]) -> bool {
    matches!(bytes, [0, b'*', b'1'..=b'9', b'\r', b'\n'])
}

fn doomed_pod(world: &mut World) -> Pod {
    let pod = world.some_pod();
    world.doom(&pod);
    pod
}

/// A third of them end at once, before anyone has noticed.
fn outage(world: &mut World) {
    let longest = if world.random.one_in(3) { 50 } else { LONGEST_OUTAGE_MILLIS };
    world.linger(longest);
    world.note("the outage ends");
}

/// Redis does not depend on the sidecar: the same process serves before and after.
fn undisturbed(world: &mut World, pod: &Pod, fault: impl FnOnce(&mut World)) {
    let run_id = || wait_for("the server's state", || pod.info())["run_id"].to_owned();
    let before = run_id();
    fault(world);
    if run_id() != before {
        world.fail(format!("the server of {pod:?} was restarted"));
    }
}
