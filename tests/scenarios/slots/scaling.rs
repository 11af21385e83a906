use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

use super::*;

#[test]
fn a_shard_comes_leaves_and_comes_back_under_a_writer() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let mut group = filled_cluster(&lab, 3, 1);
        let (first, writer) = (group.pods[0].clone(), group.writer());
        let users_before: Vec<String> = first.redis().query(&["ACL", "USERS"]).unwrap();
        let new = [group.add_to_shard("s3"), group.add_to_shard("s3")];
        group.publish();
        new.iter().for_each(|pod| _ = pod.start());
        wait_even(&group);
        let atomic =
            first.redis().query::<redis::Value>(&["CLUSTER", "MIGRATION", "STATUS", "ALL"]).is_ok()
                || first.redis().query::<redis::Value>(&["CLUSTER", "GETSLOTMIGRATIONS"]).is_ok();
        assert_eq!(migrate_calls(&first), !atomic, "{}", first.logs());
        wait_until("the guest user to go", || {
            first.redis().query::<Vec<String>>(&["ACL", "USERS"]).unwrap() == users_before
        });

        // By live roles: the shard's first pod is no longer its primary.
        wait_for("a switchover", || {
            let output = group.primary_of("s3").cli(&["switchover"]);
            ensure!(group.primary_of("s3") == new[1], "{output:?}");
            Ok(())
        });
        new[0].cli(&["leave", "--shard", "s3"]).assert_code(0);
        assert_eq!(new.iter().map(keys_on).sum::<u64>(), 0);
        group.pods.truncate(3);
        wait_even(&group);
        let again = first.cli(&["leave", "--shard", "s3"]).assert_code(0);
        assert!(again.stdout.matches(&new[0].address()).count() <= 1, "{again}");
        holds_for("the shard to stay out", Duration::from_secs(1), || group.settled());

        group.pods.extend(new.clone());
        new.iter().for_each(|pod| _ = pod.cli(&["join"]).assert_code(0));
        wait_even(&group);
        writer.finish();
    }
}

#[test]
fn two_new_shards_do_not_fight_while_the_agents_disagree_about_peers() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = filled_cluster(&lab, 3, 1);
    let writer = group.writer();
    let fourth = group.add_to_shard("s3");
    group.publish_to(&group.pods[0]);
    group.publish_to(&fourth);
    let fifth = group.add_to_shard("s4");
    group.publish_to(&group.pods[1]);
    group.publish_to(&fifth);
    fourth.start();
    fifth.start();
    wait_even(&group);
    group.publish();
    group.pods[2].cli(&["rebalance"]).assert_code(0).assert_says("nothing to do");

    // As a hook does it: each call carries the list that will hold afterwards.
    let staying = group.peers()[..3].join(",");
    let fourth_share = fourth.slot_count().unwrap();
    fifth.cli(&["leave", "--shard", "s4", "--peers", &staying]).assert_code(0);
    assert_eq!(fourth.slot_count().unwrap(), fourth_share, "a shard that goes next received slots");
    fourth.cli(&["leave", "--shard", "s3", "--peers", &staying]).assert_code(0);
    group.pods.truncate(3);
    wait_even(&group);
    writer.finish();
}

#[test]
fn a_shard_stays_when_its_leaving_cannot_work() {
    let lab = Lab::new(&Server::newest());
    let group = filled_cluster(&lab, 3, 1);
    let [first, second, third] = &group.pods[..] else { unreachable!() };
    first.cli(&["leave", "--shard", "s9"]).assert_code(3).assert_says("s0, s1, s2");

    let used = first.info().unwrap().number("used_memory").unwrap();
    first.redis().run(&["CONFIG", "SET", "maxmemory", &(used + 200_000).to_string()]);
    third.cli(&["leave", "--shard", "s2"]).assert_code(3).assert_says("maxmemory");
    first.redis().run(&["CONFIG", "SET", "maxmemory", "0"]);

    second.cli(&["pause"]).assert_code(0);
    third.cli(&["leave", "--shard", "s2"]).assert_code(3).assert_says("paused");
    second.cli(&["resume"]).assert_code(0);
    wait_even(&group);

    third.cli(&["leave", "--shard", "s2"]).assert_code(0);
    second.cli(&["leave", "--shard", "s1"]).assert_code(0);
    first.cli(&["leave", "--shard", "s0"]).assert_code(3).assert_says("no shard would be left");
    assert_eq!(keys_on(first), KEYS as u64);
}

#[test]
fn versions_a_member_that_left_waits_for_the_servers_own_ban() {
    let lab = Lab::new(&Server::named("valkey-9.1"));
    let group = started_cluster(&lab, 1, 2, "cluster-blacklist-ttl 900");
    let replica = &group.pods[1];
    // With keys it is not reset, and so keeps its ID.
    group.router().fill("k", 10);
    wait_until("the copy", || keys_on(replica) == 10);
    replica.cli(&["leave"]).assert_code(0);
    replica.cli(&["join", "--wait", "0"]).assert_code(4);
    wait_for("the time that the ban has left", || {
        let status = replica.status()?.to_string();
        let seconds =
            status.split("joins again in under ").nth(1).and_then(|it| it.split(' ').next());
        ensure!(seconds.and_then(|it| it.parse().ok()) > Some(600), "{status}");
        Ok(())
    });
}
