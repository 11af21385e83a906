//! Members that follow the wrong server.

use redis_agent_tests::*;

use super::support::*;

#[test]
fn chains_loops_and_dead_addresses_are_mended() {
    for (server, sentinels) in [(Server::oldest(), 0), (Server::newest(), 3)] {
        let lab = Lab::new(&server);
        let group = running(&lab, 3, sentinels);
        let [first, second, third] = members(&group);
        replicate(&third, &second);
        settle(&group);
        replicate(&second, &third);
        replicate(&third, &second);
        settle(&group);
        second.redis().run(&["REPLICAOF", &lab.new_ip().to_string(), "6379"]);
        settle(&group);
        assert_eq!(group.primary(), first, "{server}");
        // Now nobody is a primary.
        replicate(&first, &second);
        settle(&group);
        assert_all_hold(&group, &["base"]);
    }
}

#[test]
fn a_paused_member_is_left_as_it_is() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 3, 0);
    let [_, second, third] = members(&group);
    third.cli(&["pause"]).assert_ok();
    replicate(&third, &second);
    holds_for("the chain to stay", A_WHILE * 2, || {
        third.info()?.expect("master_host", &second.host()).map(drop)
    });
    third.cli(&["resume"]).assert_ok();
    settle(&group);
}

#[test]
fn a_second_primary_gets_no_traffic_and_keeps_its_own_writes() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    second.redis().run(&["REPLICAOF", "NO", "ONE"]);
    settle(&group);
    assert_eq!(group.primary(), first);

    let mut client = second.redis();
    redis::pipe()
        .cmd("REPLICAOF")
        .arg("NO")
        .arg("ONE")
        .set("mine", "kept")
        .exec(&mut client)
        .unwrap();
    second.wait_not_ready("two_primaries");
    wait_trouble(&first, "two_primaries");
    second.cli(&["join"]).assert_code(3);
    holds_for("its write to stay", A_WHILE, || {
        assert!(second.role().is_err() && first.role()? == "primary");
        client.query::<String>(&["GET", "mine"]).map(drop)
    });
}

#[test]
fn without_sentinel_a_dead_primary_is_not_replaced() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    first.crash();
    wait_trouble(&second, "no_primary");
    holds_for("the replica to stay one, and ready", A_WHILE * 2, || {
        second.info()?.expect("role", "slave")?;
        second.get("/readyz")?.expect(200).map(drop)
    });
}

#[test]
fn a_replica_drops_the_clients_that_write_to_it_and_no_others() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = running(&lab, 2, 0);
        let [_, replica] = members(&group);
        let (mut reader, mut scripted_reader) = (replica.redis(), replica.redis());
        reader.run(&["GET", "a"]);
        scripted_reader.run(&["EVAL", "return 1", "0"]);
        let is_dropped_for = |write: &[&str]| {
            let mut writer = replica.redis();
            wait_until("the client to be dropped", || {
                !writer.query::<()>(write).unwrap_err().to_string().contains("read only")
            });
        };
        is_dropped_for(&["SET", "a", "b"]);
        is_dropped_for(&["XGROUP", "CREATE", "a", "b", "$"]);
        scripted_reader.run(&["PING"]);
        if server.at_least(7, 0) {
            is_dropped_for(&["EVAL", "return redis.call('set', KEYS[1], 1)", "1", "a"]);
        }
        reader.run(&["GET", "a"]);
    }
}
