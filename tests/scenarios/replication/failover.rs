//! Failovers that Sentinel would not start, or not soon, without the agents.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn the_last_replica_is_elected_after_both_ends_of_a_switchover_die() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 3, 3);
    let [primary, target, third] = members(&group);
    // The switchover stays in its first half, where it waits for the Sentinels.
    for sentinel in &group.sentinels {
        sentinel.redis().run(&["SENTINEL", "DEBUG", "INFO-PERIOD", "600000"]);
    }
    let _switchover = primary.spawn_cli(&["switchover", "--to", &target.host()]);
    wait_until("the third to be steered", || priority(&third).unwrap() == "0");
    primary.crash();
    target.crash();
    third.wait_role("primary");
    assert_eq!(count(&third, "base").unwrap(), KEYS);
}

/// Twice this `failover-timeout` is longer than a test waits.
#[test]
fn a_primary_that_crashes_just_after_a_failover_is_replaced_too() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = lab.replication(3, 3);
        group.all().for_each(|pod| _ = pod.set("sentinel_failover_timeout", "180s"));
        settle(group.start());
        fill(&group, "base");
        let first = group.primary();
        first.crash();
        let second = wait_for("a promotion", || {
            let is_primary = |pod: &Pod| pod.info().is_ok_and(|it| &it["role"] == "master");
            group.others(&first).into_iter().find(is_primary).ok_or(anyhow::anyhow!("none yet"))
        });
        wait_until("Sentinel to see it", || {
            group.sentinels.iter().any(|pod| pod.logs().contains("+promoted-slave"))
        });
        second.crash();
        let last = group.pods.iter().find(|pod| ![&first, &second].contains(pod)).unwrap();
        assert_eq!(count(last.wait_role("primary"), "base").unwrap(), KEYS, "{server}");
    }
}

#[test]
fn isolated_versions_redis_6_2_fails_over_from_a_primary_whose_name_is_gone() {
    let lab = Lab::isolated(&Server::named("redis-6.2"));
    let group = running(&lab, 2, 3);
    let [primary, replica] = members(&group);
    lab.set_name(&primary.crash().host(), None);
    replica.wait_role("primary");
    wait_for("every Sentinel to follow", || {
        ensure!(group.sentinels.iter().all(|pod| pod.logs().contains("+switch-master")));
        Ok(())
    });
}
