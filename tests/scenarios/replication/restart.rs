//! One member restarts while the rest of the group runs.

use std::fs;

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn a_primary_that_returns_empty_gets_a_failover_first() {
    for (server, sentinels) in [(Server::oldest(), 0), (Server::preferring("valkey"), 3)] {
        let lab = Lab::new(&server);
        let group = lab.replication(3, sentinels);
        // Sentinel would not notice the restart by itself.
        for pod in group.all().filter(|_| sentinels > 0) {
            pod.set("sentinel_down_after", "120s");
        }
        settle(group.start());
        fill(&group, "base");
        let old = group.primary();
        old.crash().wipe().start();
        settle(&group);
        assert_ne!(group.primary(), old);
        assert_all_hold(&group, &["base"]);
    }
}

#[test]
fn a_primary_that_returns_from_an_older_snapshot_gets_a_failover_first() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running_with(&lab, 2, 0, SNAPSHOTS_ONLY);
    let [old, replica] = members(&group);
    old.redis().run(&["SAVE"]);
    fill(&group, "later");
    // Only the container restarts.
    old.kill(Part::Launch).start_part(Part::Launch);
    settle(&group);
    assert_eq!(group.primary(), replica);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn a_primary_whose_aof_is_ahead_of_a_stalled_replica_resumes() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.cli(&["pause"]).assert_ok();
    replica.redis().run(&["CONFIG", "SET", "masterauth", "wrong"]);
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    fill(&group, "later");
    let offset = primary.info().unwrap().number("master_repl_offset").unwrap();
    wait_for("the primary to record its position", || {
        ensure!(memory(&primary)?["written"]["offset"].as_u64() >= Some(offset));
        Ok(())
    });
    primary.crash().start().wait_role("primary");
    assert_eq!(count(&primary, "later").unwrap(), KEYS);
}

#[test]
fn a_member_cut_off_from_the_sentinels_does_not_crown_itself() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    switch_to(&first, &second);
    fill(&group, "later");
    first.crash().wipe();
    let rest = || group.sentinels.iter().chain([&second]);
    rest().for_each(|pod| _ = pod.signal_all(Signal::STOP));
    assert_gated(first.start(), "no_sentinel_majority");
    rest().for_each(|pod| _ = pod.signal_all(Signal::CONT));
    first.wait_ready().wait_role("replica");
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn a_replica_that_has_not_synced_is_not_ready_and_cannot_be_elected() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let group = running(&lab, 2, 3);
    let [primary, replica] = members(&group);
    primary.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "1000000"]);
    replica.crash().wipe().start().wait_not_ready("not_synced");
    assert_eq!(priority(&replica).unwrap(), "0");
    primary
        .cli(&["switchover", "--to", &replica.host()])
        .assert_code(3)
        .assert_says("not caught up");

    primary.crash();
    group.sentinels.iter().for_each(|pod| _ = pod.wait_for_log("+sdown master"));
    wait_until("Sentinel to find nobody to promote", || {
        group.sentinels.iter().any(|pod| pod.logs().contains("-failover-abort-no-good-slave"))
    });
    primary.start();
    settle(&group);
    assert_eq!(group.primary(), primary);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_restarting_replica_never_passes_for_the_primary() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.kill(Part::Launch).start_part(Part::Launch);
    wait_for("the replica to be ready again", || {
        assert_eq!(primary.role().unwrap(), "primary");
        assert_ne!(replica.role().ok().as_deref(), Some("primary"));
        replica.info()?.expect("master_link_status", "up")?;
        replica.get("/readyz")?.expect(200)
    });
}

#[test]
fn a_member_with_data_follows_neither_an_empty_nor_an_unrelated_primary() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.crash();
    primary.crash().wipe().start_bare_tls_server(&[]);
    assert_gated(replica.start(), "empty_primary");
    primary.redis().run(&["SET", "somebody", "else's"]);
    assert_gated(&replica, "unrelated_primary");

    primary.crash().wipe().start();
    settle(&group);
    assert_eq!(group.primary(), replica);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_flush_by_a_client_is_a_write_like_any_other() {
    let lab = Lab::new(&Server::oldest());
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.crash();
    primary.redis().run(&["FLUSHALL"]);
    replica.start().wait_ready();
    assert_eq!(count(&replica, "base").unwrap(), 0);
}

#[test]
fn a_primary_with_a_damaged_file_resyncs_from_its_successor() {
    let lab = Lab::new(&Server::newest());
    let group = running_with(&lab, 2, 0, SNAPSHOTS_ONLY);
    let [old, replica] = members(&group);
    fs::write(old.crash().data_dir().join("dump.rdb"), "not a snapshot").unwrap();
    old.start();
    settle(&group);
    assert_eq!(group.primary(), replica);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_replica_promoted_by_hand_before_its_sync_overwrites_nobody() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    primary.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "1000000"]);
    // Its state file survives, and still lists the group's history.
    let state = replica.crash().data_dir().join("redis-agent.json");
    let kept = fs::read(&state).unwrap();
    replica.wipe();
    fs::write(state, kept).unwrap();
    replica.start().wait_not_ready("not_synced");
    primary.crash();
    replica.redis().run(&["REPLICAOF", "NO", "ONE"]);
    primary.start();
    settle(&group);
    assert_eq!(group.primary(), primary);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn another_installation_on_a_members_address_is_not_followed() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    replica.crash().wipe();
    let address = primary.ip();
    primary.move_to_new_ip();
    let mut other = lab.group("other");
    let stranger = other.add_member();
    stranger.move_to(address);
    other.publish().start();
    stranger.wait_role("primary").redis().run(&["SET", "theirs", "1"]);
    assert_gated(replica.start(), "member_silent");
    replica.cli(&["status"]).assert_says("belongs to another installation");
}

#[test]
fn a_damaged_state_file_holds_nobody_back() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let [primary, replica] = members(&group);
    let state = |pod: &Pod| pod.data_dir().join("redis-agent.json");
    let whole = fs::read(state(replica.crash())).unwrap();
    fs::write(state(&replica), &whole[..whole.len() / 2]).unwrap();
    replica.start();
    settle(&group);
    assert_eq!(copies_set_aside(&replica).len(), 1);
    assert!(replica.data_dir().join("redis-agent.json.damaged").exists());

    replica.crash();
    fill(&group, "later");
    fs::write(state(primary.crash()), [0; 512]).unwrap();
    settle(group.start());
    assert_all_hold(&group, &["base", "later"]);

    // A newer release's file is not damage.
    fs::write(state(replica.crash()), r#"{"format": 2}"#).unwrap();
    assert_gated(replica.start(), "state_file");
}
