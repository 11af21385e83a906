//! A first install, and a start after every member has stopped.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn pods_that_start_together_have_one_primary() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let group = lab.replication(3, 3);
        group.start();
        wait_for("every member to be ready", || {
            for pod in &group.pods[1..] {
                assert!(!pod.info().is_ok_and(|info| &info["role"] == "master"), "{pod:?}");
            }
            group.pods.iter().try_for_each(|pod| pod.get("/readyz")?.expect(200).map(drop))
        });
        group.pods[0].wait_role("primary");
    }
}

#[test]
fn a_first_install_waits_for_every_member_or_for_promote() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(3, 0);
    let [first, second, third] = members(&group);
    assert_gated(first.start(), "ordered_start");
    first.cli(&["status"]).assert_says("podManagementPolicy: Parallel").assert_says(&third.host());
    first.cli(&["promote"]).assert_ok();
    first.wait_ready().wait_role("primary");
    second.start().wait_ready().wait_role("replica");
    third.start();
    settle(&group);
}

#[test]
fn after_a_full_stop_the_stale_member_waits_for_the_latest_primary() {
    for (server, config) in
        [(Server::oldest(), "appendonly no\nsave 3600 1"), (Server::newest(), "")]
    {
        let lab = Lab::new(&server);
        let group = running_with(&lab, 3, 0, config);
        let [first, second, third] = members(&group);
        // The first member never learns of the promotion.
        first.crash();
        second.cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
        second.cli(&["promote", "--accept-data-loss"]).assert_ok();
        assert!(epoch(&second) > epoch(&first));
        wait_for("the third to follow", || {
            third.info()?.expect("master_link_status", "up").map(drop)
        });
        fill(&group, "later");
        third.delete();
        second.delete();

        third.start();
        assert_gated(first.start(), "member_silent");
        first.cli(&["promote"]).assert_code(3).assert_says("--accept-data-loss");
        second.start();
        settle(&group);
        assert_eq!(group.primary(), second);
        assert_all_hold(&group, &["base", "later"]);
    }
}

#[test]
fn a_failover_that_no_agent_saw_still_counts_after_a_full_stop() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    second.kill(Part::Serve);
    first.crash();
    fill(&group, "later");
    wait_for("the Sentinels to have saved the failover", || {
        ensure!(group.sentinels.iter().all(|pod| pod.logs().contains("+switch-master")));
        Ok(())
    });
    group.all().for_each(|pod| _ = pod.crash());
    settle(group.start());
    assert_eq!(group.primary(), second);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn with_the_primarys_volume_lost_the_furthest_replica_wins_and_sentinel_adopts_it() {
    let lab = Lab::new(&Server::newest());
    let group = running_with(&lab, 3, 3, SNAPSHOTS_ONLY);
    let [primary, behind, ahead] = members(&group);
    behind.redis().run(&["SAVE"]);
    fill(&group, "later");
    ahead.redis().run(&["SAVE"]);
    [&behind, &ahead, &primary].iter().for_each(|pod| _ = pod.crash());
    primary.wipe();
    group.pods.iter().for_each(|pod| _ = pod.start());
    settle(&group);
    assert_eq!(group.primary(), ahead);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn of_copies_that_cannot_be_compared_one_leads_and_the_other_is_set_aside() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running_with(&lab, 3, 0, "save \"\"");
    let [primary, ..] = members::<3>(&group);
    let third = &group.pods[2];
    // Files with the same bytes would count as equal.
    wait_for("a rewrite to start", || third.connect()?.query::<()>(&["BGREWRITEAOF"]));
    wait_for("it to end", || {
        third
            .info()?
            .expect("aof_rewrite_in_progress", "0")?
            .expect("aof_rewrite_scheduled", "0")
            .map(drop)
    });
    group.pods.iter().for_each(|pod| _ = pod.crash());
    primary.wipe();
    group.start();
    settle(&group);
    assert_all_hold(&group, &["base"]);
    let [other] = &group.others(&group.primary())[1..] else { panic!("the emptied member leads") };
    assert_eq!(count(&recover(&lab, other, ""), "base").unwrap(), KEYS);
}

#[test]
fn a_member_that_was_given_up_follows_when_it_returns() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    switch_to(&first, &second);
    settle(&group);
    group.pods.iter().for_each(|pod| _ = pod.crash());
    assert_gated(first.start(), "ordered_start");
    first.cli(&["promote", "--accept-data-loss"]).assert_ok();
    first.wait_role("primary");
    fill(&group, "later");
    second.start();
    settle(&group);
    assert_eq!(group.primary(), first);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn the_primary_is_found_again_when_every_address_changes() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    switch_to(&first, &second);
    settle(&group);
    group.pods.iter().for_each(|pod| _ = pod.move_to_new_ip());
    group.publish();
    group.pods.iter().for_each(|pod| _ = pod.start());
    settle(&group);
    assert_eq!(group.primary(), second);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_forced_promotion_outranks_sentinels_that_were_away() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    // The first member never learns of this failover, and the Sentinels remember it.
    first.crash();
    second.wait_role("primary");
    group.sentinels.iter().for_each(|pod| _ = pod.wait_for_log("+switch-master"));
    group.all().for_each(|pod| _ = pod.crash());
    first.start().wait_not_ready("no_sentinel_majority");
    first.cli(&["promote", "--accept-data-loss"]).assert_ok();
    fill(&group, "later");
    // A person has declared the others gone, so it needs no Sentinel's word.
    first.wait_role("primary");
    group.sentinels.iter().for_each(|pod| _ = pod.start());
    first.wait_status("be named by the Sentinels", |it| {
        it["replication"]["sentinels_agreeing"] == 3
    });
    second.start();
    settle(&group);
    assert_all_hold(&group, &["base", "later"]);
}
