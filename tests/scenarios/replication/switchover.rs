//! A planned change of primary.

use anyhow::ensure;
use redis_agent_tests::*;

use super::support::*;

#[test]
fn without_sentinel_it_loses_nothing_and_needs_no_full_sync() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let group = running(&lab, 3, 0);
        let [first, second, third] = members(&group);
        let (syncs, epoch_before) = (full_syncs(&group), epoch(&first));
        let writer = group.writer();
        let (mut idle, mut worker) = (first.redis(), first.redis());
        worker.send(&["BLPOP", "jobs", "0"]);
        wait_for("the worker to block", || first.info()?.expect("blocked_clients", "1").map(drop));
        first.cli(&["switchover"]).assert_ok();
        assert_eq!(worker.rest(), "", "{server}: job workers exit at an error reply");
        assert!(idle.query::<()>(&["PING"]).is_err(), "{server}: the old primary kept a client");
        assert_eq!(second.role().unwrap(), "primary", "{server}");
        writer.wait_for_more(10);
        // Any member can ask for it.
        switch_to(&first, &third);
        settle(&group);
        writer.finish();
        assert_eq!(group.primary(), third, "{server}");
        assert_eq!((full_syncs(&group), epoch(&second)), (syncs, epoch_before + 2), "{server}");
    }
}

fn with_sentinel(server: &Server) {
    let lab = Lab::new(server);
    let group = running(&lab, 3, 3);
    let [first, _, third] = members(&group);
    let syncs = full_syncs(&group);
    let routes =
        [group.route(), Route::Service(group.pods.clone()), Route::Writable(group.pods.clone())];
    let writers = routes.map(|route| Writer::start(lab.router(route)));
    let output = first.cli(&["switchover", "--to", &third.host()]).assert_ok();
    // On a slow machine, the reason for a long wait is rightly shown.
    let calm = ["preparing ", "handing over to ", " has taken over; ", "still waiting: "];
    let is_calm = |line: &str| calm.iter().any(|words| line.contains(words));
    assert!(!output.stderr.is_empty() && output.stderr.lines().all(is_calm), "{output}");
    output.assert_says("is now the primary");
    let named = || {
        for sentinel in &group.sentinels {
            let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", GROUP];
            let (host, _): (String, u16) = sentinel.connect()?.query(&ask)?;
            ensure!(host == third.host(), "{sentinel:?} names {host}");
        }
        Ok(())
    };
    // Longer than `down-after`, and than a round of hellos.
    holds_for("the Sentinels to name the new primary", A_WHILE * 2, named);
    for sentinel in &group.sentinels {
        assert!(!sentinel.logs().contains("+try-failover"), "{sentinel:?} was not told directly");
        let monitor = Fields(sentinel.redis().query(&["SENTINEL", "MASTER", GROUP]).unwrap());
        assert_eq!((&monitor["num-other-sentinels"], &monitor["config-epoch"]), ("2", "1"));
    }
    settle(&group);
    writers.into_iter().for_each(|writer| drop(writer.finish()));
    assert_eq!((group.primary(), full_syncs(&group)), (third, syncs));
}

#[test]
fn sentinels_of_the_oldest_server_follow_it() {
    with_sentinel(&Server::oldest());
}

#[test]
fn sentinels_of_newer_servers_follow_it() {
    with_sentinel(&Server::newest());
    with_sentinel(&Server::preferring("valkey"));
}

#[test]
fn stock_clients_find_the_new_primary_with_one_sentinel_down() {
    use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
    use redis::{ConnectionAddr, TlsMode};

    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 2, 3);
    let [first, second] = members(&group);
    let addresses = group.sentinels.iter().map(|pod| ConnectionAddr::TcpTls {
        host: pod.host(),
        port: pod.port(),
        insecure: false,
        tls_params: None,
    });
    let mut client = SentinelClientBuilder::new(addresses, GROUP, SentinelServerType::Master)
        .unwrap()
        .set_client_to_sentinel_tls_mode(TlsMode::Secure)
        .set_client_to_sentinel_certificates(lab.access().certificates())
        .set_client_to_sentinel_password(SENTINEL_PASSWORD)
        .set_client_to_redis_tls_mode(TlsMode::Secure)
        .set_client_to_redis_certificates(lab.access().certificates())
        .set_client_to_redis_password(PASSWORD)
        .build()
        .unwrap();
    let mut increment = || {
        let mut connection = wait_for("a primary", || Ok(client.get_connection()?));
        redis::cmd("INCR").arg("counter").query::<u64>(&mut connection).unwrap()
    };
    assert_eq!(increment(), 1);
    group.sentinels[0].crash();
    switch_to(&first, &second);
    assert_eq!(increment(), 2);
    group.sentinels[1]
        .redis_cli(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", GROUP])
        .assert_says(&second.host());
    assert_eq!(second.redis_cli(&["INCR", "counter"]).stdout.trim(), "3");

    // The Sentinel that was away still names the old primary, and must not win.
    group.sentinels[0].start();
    settle(&group);
    assert_eq!(group.primary(), second);
}

#[test]
fn a_request_that_cannot_be_met_changes_nothing() {
    let lab = Lab::new(&Server::newest());
    let mut group = running(&lab, 3, 0);
    let [first, second, third] = members(&group);
    let to = |pod: &Pod| first.cli(&["switchover", "--to", &pod.host()]);
    first
        .cli(&["switchover", "--expect-primary", &second.host()])
        .assert_code(3)
        .assert_says("the primary is");
    first.cli(&["switchover", "--to", "stranger"]).assert_code(3).assert_says("not a member");
    to(&first).assert_ok().assert_says("already the primary");
    second.cli(&["switchover"]).assert_ok().assert_says("not the primary");
    second.cli(&["pause"]).assert_ok();
    to(&second).assert_code(3).assert_says("is paused");
    third.crash();
    to(&third).assert_code(3).assert_says("does not answer");

    let barred = group.add_member();
    barred.add_redis_config("replica-priority 0");
    group.publish();
    barred.start().wait_ready();
    wait_for("the barred member to be refused", || {
        let output = first.cli(&["switchover"]).assert_code(3);
        ensure!(output.says("replica-priority 0"), "{output}");
        Ok(())
    });
    assert_eq!((first.role().unwrap().as_str(), epoch(&first)), ("primary", 1));
    first.cli(&["status"]).assert_says("epoch 1").assert_says("silent").assert_says("paused");
}

#[test]
fn versions_a_candidate_is_one_that_the_others_can_sync_from() {
    let lab = Lab::new(&Server::named("redis-6.2"));
    let group = lab.replication(3, 0);
    let [first, upgraded, old] = members(&group);
    upgraded.set_server(&Server::named("redis-7.2"));
    settle(group.start());
    let writer = service_writer(&lab, &group);
    first
        .cli(&["switchover", "--to", &upgraded.host()])
        .assert_code(3)
        .assert_says("could not sync from");
    for (pod, successor) in [(&first, &old), (&old, &first)] {
        pod.delete().assert_ok();
        assert_eq!(group.primary(), *successor);
        pod.set_server(&Server::named("redis-7.2")).start().wait_ready();
    }
    writer.finish();
}
