//! A member holds acknowledged writes that another lacks.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

/// The primary of two members has the `later` keys, and the replica does not.
fn with_a_replica_behind<'lab>(lab: &'lab Lab, sentinels: usize, config: &str) -> Group<'lab> {
    let group = running_with(lab, 2, sentinels, config);
    let [primary, replica] = members(&group);
    freeze_and_unlink(&replica, &primary);
    fill(&group, "later");
    group
}

/// The primary crashes once its agent knows that the replica is behind, and Sentinel elects that.
fn crash_and_elect_the_stale_replica(group: &Group) {
    let [primary, replica] = members(group);
    let offset = primary.info().unwrap().number("master_repl_offset").unwrap();
    wait_for("the primary to record its position", || {
        ensure!(memory(&primary)?["written"]["offset"].as_u64() >= Some(offset));
        Ok(())
    });
    primary.crash();
    replica.signal_all(Signal::CONT).wait_role("primary");
}

#[test]
fn nothing_is_elected_while_a_primary_that_stopped_ahead_is_away() {
    for (server, config) in
        [(Server::newest(), ""), (Server::oldest(), "appendonly no\nsave 3600 1")]
    {
        let lab = Lab::new(&server);
        let group = with_a_replica_behind(&lab, 3, config);
        let [primary, replica] = members(&group);
        let drain = primary.delete().assert_ok();
        drain.assert_says("WARN").assert_says("nothing is elected until this member is back");
        // The hold is on the Sentinels' volumes too.
        group.sentinels.iter().for_each(|pod| _ = pod.crash().start());
        replica.signal_all(Signal::CONT);
        assert_not_elected(&group, &replica);
        wait_trouble(&group.sentinels[0], "failover_held");

        primary.start();
        settle(&group);
        assert_eq!(group.primary(), primary, "{server}");
        assert_all_hold(&group, &["base", "later"]);
        assert!(group.pods.iter().all(|pod| copies_set_aside(pod).is_empty()));
        for sentinel in &group.sentinels {
            sentinel.wait_status("end the hold", |it| !it["troubles"].to_string().contains("held"));
        }
        primary.crash();
        replica.wait_role("primary");
    }
}

#[test]
fn promote_replaces_a_primary_that_stopped_ahead_and_its_files_are_kept() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = with_a_replica_behind(&lab, 3, "");
    let [old, new] = members(&group);
    old.delete().assert_ok();
    new.signal_all(Signal::CONT);
    new.cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
    new.cli(&["promote", "--accept-data-loss"]).assert_ok();
    new.wait_role("primary");
    old.start();
    settle(&group);
    assert_eq!((group.primary(), count(&old, "later").unwrap()), (new.clone(), 0));
    assert_eq!(count(&recover(&lab, &old, ""), "later").unwrap(), KEYS);
    new.crash();
    old.wait_role("primary");
}

#[test]
fn a_returning_primary_takes_its_role_back_if_nothing_was_written_since() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = with_a_replica_behind(&lab, 3, "");
        crash_and_elect_the_stale_replica(&group);
        group.pods[0].start().wait_role("primary");
        settle(&group);
        assert_eq!(group.primary(), group.pods[0], "{server}");
        assert_all_hold(&group, &["base", "later"]);
        assert!(copies_set_aside(&group.pods[0]).is_empty());
    }
}

#[test]
fn the_role_is_taken_back_with_the_default_user_off() {
    let lab = Lab::new(&Server::newest());
    lab.set_access(lab.access().with_user("app", "app-secret"));
    let group = lab.replication(2, 3);
    for pod in &group.pods {
        pod.secrets().write("users.acl", "user default off\nuser app on >app-secret ~* +@all\n");
        pod.set("acl_file", pod.secrets().path("users.acl")).set("default_user_from_acl", true);
    }
    settle(group.start());
    let [primary, replica] = members(&group);
    freeze_and_unlink(&replica, &primary);
    fill(&group, "later");
    crash_and_elect_the_stale_replica(&group);
    primary.start().wait_role("primary");
    settle(&group);
    assert_all_hold(&group, &["later"]);
    assert!(copies_set_aside(&primary).is_empty());
}

#[test]
fn a_returning_primary_sets_its_files_aside_if_its_successor_has_writes() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let group = with_a_replica_behind(&lab, 3, "");
    let [old, new] = members(&group);
    crash_and_elect_the_stale_replica(&group);
    fill(&group, "since");
    old.start();
    settle(&group);
    assert_eq!(group.primary(), new);
    assert_all_hold(&group, &["base", "since"]);
    wait_trouble(&old, "writes_set_aside");
    old.cli(&["doctor"]).assert_says("WARNING writes_set_aside");
    assert_eq!(count(&recover(&lab, &old, ""), "later").unwrap(), KEYS);
    std::fs::remove_dir_all(old.data_dir().join("set-aside")).unwrap();
    old.wait_status("report no files", |it| !it["troubles"].to_string().contains("set_aside"));
}

#[test]
fn ordinary_crashes_leave_no_copies_behind() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 3);
    let _writer = service_writer(&lab, &group);
    for _ in 0..2 {
        let old = group.primary();
        old.crash();
        group.others(&old)[0].wait_role("primary");
        old.start();
        settle(&group);
    }
    group.pods.iter().for_each(|pod| _ = pod.crash());
    group.pods.iter().for_each(|pod| _ = pod.start());
    settle(&group);
    assert!(group.pods.iter().all(|pod| copies_set_aside(pod).is_empty()));
}

#[test]
fn isolated_a_cut_off_primary_keeps_a_copy_of_the_writes_that_it_took() {
    for config in ["", "appendonly no\nsave 3600 1"] {
        let lab = Lab::isolated(&Server::newest());
        let group = running_with(&lab, 2, 3, config);
        let [old, new] = members(&group);
        lab.cut_off(&[old.set("fence", false)]);
        new.wait_role("primary").redis().run(&["SET", "theirs:1", "1"]);
        old.redis().run(&["SET", "mine:1", "1"]);
        lab.heal();
        settle(&group);
        assert_eq!((group.primary(), count(&old, "theirs").unwrap()), (new, 1));
        wait_trouble(&old, "writes_set_aside");
        assert_eq!(count(&recover(&lab, &old, config), "mine").unwrap(), 1, "{config}");
    }
}

#[test]
fn isolated_a_cut_off_primary_takes_its_role_back_from_an_idle_successor() {
    let lab = Lab::isolated(&Server::preferring("redis-7.4"));
    let group = running(&lab, 3, 3);
    let [old, ..] = members::<3>(&group);
    lab.cut_off(&[old.set("fence", false)]);
    wait_until("a failover", || {
        group.others(&old).iter().any(|pod| pod.role().is_ok_and(|it| it == "primary"))
    });
    old.redis().run(&["SET", "mine:1", "1"]);
    lab.heal();
    old.wait_role("primary");
    settle(&group);
    assert!(group.pods.iter().all(|pod| count(pod, "mine").unwrap() == 1));
}
