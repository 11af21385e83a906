//! Starting while a member stays silent.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn the_primary_restarts_while_its_replica_is_gone() {
    for (server, config) in
        [(Server::oldest(), ""), (Server::newest(), "appendonly no\nsave 3600 1")]
    {
        let lab = Lab::new(&server);
        let group = running_with(&lab, 2, 3, config);
        let [primary, replica] = members(&group);
        [&replica, &group.sentinels[0]].iter().for_each(|pod| _ = pod.crash());
        fill(&group, "later");
        primary.delete();
        primary.start().wait_role("primary");
        assert_eq!(count(&primary, "later").unwrap(), KEYS);
        group.sentinels[0].start();
        replica.start();
        settle(&group);
        assert_all_hold(&group, &["base", "later"]);
        assert!(copies_set_aside(&replica).is_empty());
    }
}

#[test]
fn a_primary_with_an_old_snapshot_waits_for_the_silent_replica() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running_with(&lab, 2, 3, SNAPSHOTS_ONLY);
    let [primary, replica] = members(&group);
    primary.redis().run(&["SAVE"]);
    fill(&group, "later");
    replica.signal_all(Signal::STOP);
    group.sentinels.iter().for_each(|pod| _ = pod.wait_for_log("+sdown slave"));
    assert_gated(primary.crash().start(), "ordered_start");
    replica.signal_all(Signal::CONT);
    settle(&group);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn after_a_power_loss_the_replica_takes_over_from_a_primary_that_stays_away() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 3);
    let [primary, replica] = members(&group);
    wait_for("every agent to have recorded that the replica follows", || {
        ensure!(memory(&replica)?["following"] == true);
        group.sentinels.iter().try_for_each(|pod| {
            let recorded = pod.status()?["state"]["sentinel"]["followers"]["replicas"].take();
            ensure!(recorded[0] == replica.address(), "{pod:?} has {recorded}");
            Ok(())
        })
    });
    group.sentinels.iter().chain([&replica, &primary]).for_each(|pod| _ = pod.crash());
    group.sentinels[1..].iter().for_each(|pod| _ = pod.start());
    assert_gated(replica.start(), "member_silent");
    replica.wait_role("primary");
    fill(&group, "later");
    group.sentinels[0].start();
    primary.start();
    settle(&group);
    assert_eq!(group.primary(), replica);
    assert_all_hold(&group, &["base", "later"]);
    assert_eq!(count(&recover(&lab, &primary, ""), "base").unwrap(), KEYS);
}

#[test]
fn promote_does_not_pass_over_a_member_that_still_runs_standalone() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let [first, second] = members(&group);
    first.set("topology", "standalone").unset("peers").start().wait_ready();
    first.redis().run(&["SET", "a", "b"]);
    assert_gated(second.start(), "member_silent");
    second.cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
}
