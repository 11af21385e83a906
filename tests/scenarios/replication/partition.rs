//! Network partitions, with members known by name.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn isolated_a_cut_off_primary_leaves_the_service_and_steps_down() {
    let lab = Lab::isolated(&Server::newest());
    let group = running_with(&lab, 3, 3, "min-replicas-to-write 1\nmin-replicas-max-lag 2");
    let [old, second, third] = members(&group);
    lab.cut_off(&[&old]);
    wait_for("the primary to leave the Service", || old.get("/primary")?.expect(503));
    wait_trouble(&old, "no_sentinel_majority");
    wait_until("it to refuse writes", || {
        old.redis()
            .query::<()>(&["SET", "a", "b"])
            .is_err_and(|it| it.to_string().starts_with("NOREPLICAS"))
    });
    let writer = service_writer(&lab, &group);
    lab.heal();
    wait_for("it to follow its successor", || {
        assert!(old.get("/primary")?.expect(503).is_ok(), "it came back as a primary");
        old.info()?.expect("master_link_status", "up").map(drop)
    });
    settle(&group);
    writer.finish();
    assert!([second, third].contains(&group.primary()));
    assert_all_hold(&group, &["base"]);
}

#[test]
fn isolated_a_primary_that_restarts_behind_a_partition_waits() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 3);
    let [old, new] = members(&group);
    // One Sentinel stays on its side, and goes on naming it.
    lab.cut_off(&[&old, &group.sentinels[0]]);
    old.crash();
    new.wait_role("primary");
    fill(&group, "later");
    assert_gated(old.start(), "no_sentinel_majority");
    lab.heal();
    settle(&group);
    assert_eq!(group.primary(), new);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn isolated_without_sentinel_a_forced_promotion_wins_when_the_partition_heals() {
    let lab = Lab::isolated(&Server::oldest());
    let group = running(&lab, 2, 0);
    let [old, new] = members(&group);
    lab.cut_off(&[&old]);
    new.cli(&["promote", "--accept-data-loss"]).assert_ok();
    new.wait_role("primary").redis().run(&["SET", "after", "promotion"]);
    lab.heal();
    settle(&group);
    assert_eq!(group.primary(), new);
    wait_for("the old primary to have the write", || {
        ensure!(old.connect()?.query::<bool>(&["EXISTS", "after"])?);
        Ok(())
    });
}

#[test]
fn isolated_pods_that_come_back_on_new_addresses_roll_without_loss() {
    let lab = Lab::isolated(&Server::preferring("valkey"));
    let group = running(&lab, 2, 3);
    let writer = service_writer(&lab, &group);
    for pod in group.pods.iter().rev() {
        pod.delete().assert_ok();
        pod.move_to_new_ip().start().wait_ready();
    }
    settle(&group);
    writer.finish();
}

#[test]
fn isolated_a_switchover_goes_on_while_a_node_is_dead() {
    let lab = Lab::isolated(&Server::preferring("redis-7.4"));
    let group = running(&lab, 3, 3);
    let [first, dead, third] = members(&group);
    let writer = service_writer(&lab, &group);
    lab.cut_off(&[&dead, &group.sentinels[0]]);
    first.cli(&["switchover"]).assert_ok();
    third.wait_role("primary");
    writer.wait_for_more(20);
    lab.heal();
    settle(&group);
    writer.finish();
    assert_eq!(group.primary(), third);
}
