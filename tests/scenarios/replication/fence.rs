//! A primary that has lost its Sentinels, a replica, or both.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis_agent_tests::*;

use super::support::*;

fn write(pod: &Pod) -> Result<()> {
    let access = pod.access().with_timeout(Duration::from_secs(1));
    access.connect(&pod.address())?.query(&["SET", "a", "b"])
}

fn wait_fenced(pod: &Pod) {
    wait_trouble(pod, "fenced");
    wait_for("it to leave the Service", || pod.get("/primary")?.expect(503));
}

#[test]
fn a_primary_serves_without_its_sentinels_until_a_replica_goes_too() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = running(&lab, 2, 3);
        let [primary, replica] = members(&group);
        group.sentinels.iter().for_each(|pod| _ = pod.crash());
        wait_trouble(&primary, "no_sentinel_majority");
        holds_for("it to stay in the Service", A_WHILE * 2, || {
            primary.get("/primary")?.expect(200).map(drop)
        });
        primary.redis().run(&["SET", "a", "b"]);

        replica.crash();
        wait_fenced(&primary);
        holds_for("writes to stay paused, and reads to go on", A_WHILE * 3, || {
            ensure!(write(&primary).is_err(), "it took a write");
            primary.connect()?.query(&["GET", "a"])
        });

        replica.start();
        primary.wait_role("primary");
        wait_for("writes to resume", || write(&primary));
    }
}

#[test]
fn a_fence_ends_with_its_sidecar_with_the_setting_or_with_promote() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = running(&lab, 2, 3);
    let [primary, replica] = members(&group);
    group.sentinels.iter().chain([&replica]).for_each(|pod| _ = pod.crash());
    wait_fenced(&primary);
    primary.kill(Part::Serve);
    wait_for("writes to resume without the sidecar", || write(&primary));

    wait_fenced(primary.start_part(Part::Serve));
    primary.set("fence", false);
    wait_for("writes to resume without the setting", || write(&primary));

    wait_fenced(primary.unset("fence"));
    let _promote = primary.spawn_cli(&["promote", "--accept-data-loss"]);
    primary.wait_role("primary");
    wait_for("writes to resume after `promote`", || write(&primary));
}

/// A pause would make Sentinel elect the replica, which lacks the latest writes.
#[test]
fn isolated_a_primary_whose_replica_is_cut_off_rides_out_a_dns_outage() {
    let lab = Lab::isolated(&Server::newest());
    let group = running(&lab, 2, 3);
    let [primary, replica] = members(&group);
    let mut kept = primary.access().with_timeout(A_WHILE).connect(&primary.address()).unwrap();
    group.sentinels.iter().for_each(|pod| lab.set_name(&pod.host(), []));
    lab.partition(&[&primary], &[&replica]);
    holds_for("writes to go on", A_WHILE * 8, || kept.query(&["SET", "a", "b"]));
}

#[test]
fn isolated_a_cut_off_primary_takes_no_write_once_it_has_a_successor() {
    let lab = Lab::isolated(&Server::newest());
    let group = running(&lab, 3, 3);
    // The fence promises to come first from the default on.
    group.all().for_each(|pod| _ = pod.unset("sentinel_down_after"));
    wait_for("the Sentinels to have the default timing", || {
        group.sentinels.iter().try_for_each(|pod| {
            let monitor = Fields(pod.connect()?.query(&["SENTINEL", "MASTER", GROUP])?);
            monitor.expect("down-after-milliseconds", "5000").map(drop)
        })
    });
    let [old, second, third] = members(&group);
    let mut kept = old.access().with_timeout(A_WHILE * 3).connect(&old.address()).unwrap();
    lab.cut_off(&[&old, &group.sentinels[0]]);
    wait_until("a successor", || {
        [&second, &third].iter().any(|pod| pod.info().is_ok_and(|info| &info["role"] == "master"))
    });
    assert!(kept.query::<()>(&["SET", "late", "write"]).is_err(), "the old primary took a write");
    lab.heal();
    settle(&group);
    assert_ne!(group.primary(), old);
    assert_all_hold(&group, &["base"]);
    assert!(copies_set_aside(&old).is_empty(), "the held write was let through at the end");
}
