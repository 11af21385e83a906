//! `join` and `leave`, and groups whose topology an operator owns.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[track_caller]
fn wait_replicas(primary: &Pod, count: &str) {
    wait_for("the count of replicas", || {
        primary.info()?.expect("connected_slaves", count).map(drop)
    });
}

#[test]
fn a_primary_that_leaves_hands_over_keeps_its_data_and_can_join_again() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 3, 3);
    let [first, second, third] = members(&group);
    let writer = service_writer(&lab, &group);
    first.cli(&["leave"]).assert_ok();
    first.wait_not_ready("has left");
    wait_replicas(&second, "1");
    assert_eq!((count(&first, "base").unwrap(), priority(&first).unwrap().as_str()), (KEYS, "0"));
    assert!(first.redis().query::<()>(&["SET", "a", "b"]).is_err());
    first.cli(&["leave"]).assert_ok();
    second.cli(&["switchover", "--to", &first.host()]).assert_code(3).assert_says("has left");

    third.cli(&["join", "--member", &first.host()]).assert_ok();
    settle(&group);
    writer.finish();
}

#[test]
fn a_dead_member_that_has_left_is_not_waited_for() {
    let lab = Lab::new(&Server::oldest());
    let group = running(&lab, 3, 0);
    let [first, second, third] = members(&group);
    third.crash();
    wait_trouble(&first, "replica_missing");
    second.cli(&["leave", "--member", &third.host()]).assert_ok();
    [&first, &second].iter().for_each(|pod| _ = pod.crash());
    [&first, &second].iter().for_each(|pod| _ = pod.start());
    second.wait_ready();
    fill(&group, "later");

    // Scaled out again, on its old volume.
    third.start();
    settle(&group);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn the_last_copy_cannot_leave() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    first.cli(&["leave", "--member", &second.host()]).assert_ok();
    second.wait_not_ready("has left");
    first.cli(&["leave"]).assert_code(3).assert_says("no replica can take over");
    holds_for("the member to stay out", A_WHILE, || {
        first.info()?.expect("connected_slaves", "0").map(drop)
    });
    second.cli(&["join"]).assert_ok();
    settle(&group);

    first.crash();
    second.cli(&["leave", "--member", &first.host()]).assert_code(3).assert_says("promote");
}

#[test]
fn an_operators_topology_is_neither_gated_nor_repaired() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.replication(3, 0);
    let [first, second, third] = members(&group);
    for pod in &group.pods {
        pod.set("auto_join", false).start().wait_ready().wait_role("primary");
    }
    replicate(&second, &third);
    replicate(&first, &second);
    first.wait_role("replica").wait_ready();
    first.redis().run(&["CONFIG", "SET", "replica-priority", "0"]);
    holds_for("the operator's chain to stay", A_WHILE * 2, || {
        first.info()?.expect("master_host", &second.host())?.expect("slave_priority", "0").map(drop)
    });
    first.cli(&["join"]).assert_ok();
    group.wait_settled();
    let writer = service_writer(&lab, &group);
    switch_to(&third, &second);
    writer.finish();
}

#[test]
fn join_never_overwrites_a_servers_own_data() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    for pod in &group.pods {
        pod.set("auto_join", false).start().wait_ready();
        pod.redis().run(&["SET", "owner", pod.name()]);
    }
    for pod in &group.pods {
        pod.cli(&["join"]);
    }
    for pod in &group.pods {
        assert_eq!(pod.redis().query::<String>(&["GET", "owner"]).unwrap(), pod.name());
        assert_eq!(&pod.info().unwrap()["role"], "master");
    }
}

#[test]
fn join_registers_the_group_with_sentinels_that_know_nothing_of_it() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 3);
    for sentinel in &group.sentinels {
        sentinel.set("auto_join", false).unset("peers").unset("password_file");
    }
    group.start();
    let [first, second] = members(&group);
    first.wait_role("primary");
    second.wait_ready();
    for sentinel in &group.sentinels {
        assert!(
            sentinel
                .redis()
                .query::<Vec<redis::Value>>(&["SENTINEL", "MASTERS"])
                .unwrap()
                .is_empty()
        );
    }
    second.cli(&["join"]).assert_ok();
    settle(&group);
    fill(&group, "base");
    first.crash();
    second.wait_role("primary");
    wait_for("the keys", || {
        ensure!(count(&second, "base")? == KEYS);
        Ok(())
    });
}
