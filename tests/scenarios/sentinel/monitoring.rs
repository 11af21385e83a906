//! What a Sentinel monitors, what it remembers, and what it reports.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{ConnectionAddr, TlsMode};

use super::*;

#[test]
fn every_server_monitors_and_restarts_with_an_awkward_password() {
    const AWKWARD: &str = "it's \"odd\" #\\ é";
    for server in Server::all() {
        let lab = Lab::new(&server);
        lab.set_access(lab.access().with_password(AWKWARD));
        lab.set_sentinel_password(Some(AWKWARD));
        let group = lab.replication(1, 1);
        let (primary, sentinel) = (&group.pods[0], &group.sentinels[0]);
        for pod in group.all() {
            pod.secrets().update(&[("password", AWKWARD), ("sentinel-password", AWKWARD)]);
        }
        sentinel.set_redis_config(format!("sentinel parallel-syncs {GROUP} 4\n"));
        start_bare(primary, None);
        start_sentinel(sentinel);
        let logged_in = || {
            wait_watching(&group, primary);
            wait_for("Sentinel to log in", || {
                view(sentinel)?
                    .expect("runid", &run_id(primary))?
                    .expect("parallel-syncs", "4")
                    .map(drop)
            });
            sentinel.redis().query::<String>(&["SENTINEL", "MYID"]).unwrap()
        };
        let id = logged_in();
        sentinel.crash().start();
        assert_eq!(logged_in(), id);
        sentinel.crash().wipe().start();
        assert_eq!(logged_in(), id, "a replaced volume must not make a new voter");

        let anonymous = sentinel.access().anonymous().connect(&sentinel.address());
        assert!(anonymous.and_then(|mut it| it.query::<String>(&["PING"])).is_err());
        let mode = fs::metadata(sentinel.data_dir().join("sentinel")).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "Sentinel's file holds passwords");
        assert!(!sentinel.logs().contains("odd"), "{}", sentinel.logs());
    }
}

#[test]
fn a_failover_is_remembered_and_a_later_sentinel_learns_of_it() {
    let lab = Lab::new(&Server::oldest());
    let mut group = bare_group(&lab, 2, 3);
    let heir = fail_over(&group, &group.pods[1]);
    for sentinel in &group.sentinels {
        sentinel.crash();
    }
    start_sentinel(&group.sentinels[0]);
    let alone = wait_for("the first Sentinel", || view(&group.sentinels[0]));
    assert_eq!(&alone["ip"], heir.host());
    assert_ne!(&alone["config-epoch"], "0");

    group.sentinels[1..].iter().for_each(start_sentinel);
    let late = group.add_sentinel();
    group.publish();
    start_sentinel(&late);
    for sentinel in &group.sentinels {
        wait_for("all four to agree, with a quorum of three", || {
            let view = view(sentinel)?;
            view.expect("ip", &heir.host())?.expect("config-epoch", &alone["config-epoch"])?;
            view.expect("quorum", "3")?.expect("num-other-sentinels", "3").map(drop)
        });
    }

    let address = ConnectionAddr::TcpTls {
        host: late.host(),
        port: late.port(),
        insecure: false,
        tls_params: None,
    };
    let mut client = SentinelClientBuilder::new([address], GROUP, SentinelServerType::Master)
        .unwrap()
        .set_client_to_sentinel_tls_mode(TlsMode::Secure)
        .set_client_to_sentinel_certificates(lab.access().certificates())
        .set_client_to_sentinel_password(SENTINEL_PASSWORD)
        .set_client_to_redis_tls_mode(TlsMode::Secure)
        .set_client_to_redis_certificates(lab.access().certificates())
        .set_client_to_redis_password(PASSWORD)
        .build()
        .unwrap();
    wait_for("a write through redis-rs", || {
        Ok(redis::cmd("SET").arg("k").arg("v").exec(&mut client.get_connection()?)?)
    });
    heir.redis_cli(&["GET", "k"]).assert_says("v");
    late.redis_cli(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", GROUP]).assert_says(&heir.host());
}

#[test]
fn two_primaries_are_named_and_neither_is_picked() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 1);
    let sentinel = &group.sentinels[0];
    for pod in &group.pods {
        start_bare(pod, None);
        pod.redis();
    }
    start_sentinel(sentinel);
    sentinel.wait_status("name the cause", |status| has_trouble(status, "several_primaries"));
    assert!(view(sentinel).is_err());
    group.pods[0].redis().run(&["REPLICAOF", &group.pods[1].host(), "6379"]);
    wait_for("a monitor", || view(sentinel)?.expect("ip", &group.pods[1].host()).map(drop));
}

#[test]
fn lost_quorum_and_tilt_show_in_status_and_metrics() {
    let lab = Lab::new(&Server::newest());
    let group = bare_group(&lab, 1, 2);
    let [sentinel, other] = &group.sentinels[..] else { unreachable!() };
    let wait_metric = |name: &str, value: f64| {
        wait_for(name, || {
            let found = sentinel.metric(&format!("redis_agent_sentinel_{name}"))?;
            ensure!(found == value, "it is {found}");
            Ok(())
        });
    };
    wait_metric("quorum_ok", 1.0);
    wait_metric("known_peers", 2.0);
    wait_metric("expected_peers", 2.0);
    sentinel.cli(&["status"]).assert_says("quorum 2 reachable");
    other.crash();
    wait_metric("quorum_ok", 0.0);
    sentinel.wait_status("say so", |status| has_trouble(status, "sentinel_no_quorum"));
    crate::agent::openapi::assert_status_is_described(sentinel);
    sentinel.cli(&["doctor"]).assert_code(1).assert_says("sentinel_no_quorum");

    sentinel.signal_server(Signal::STOP);
    holds_for("a stall of over 2 s", Duration::from_millis(2500), || {
        sentinel.get("/livez")?.expect(200).map(drop)
    });
    sentinel.signal_server(Signal::CONT);
    wait_metric("tilt", 1.0);
    sentinel.wait_status("say so", |status| has_trouble(status, "sentinel_tilt"));
    sentinel.get("/livez").unwrap().expect(200).unwrap();
}

#[test]
fn an_operators_monitor_is_kept_and_none_is_added() {
    let lab = Lab::new(&Server::oldest());
    let group = lab.replication(1, 1);
    let (primary, sentinel) = (&group.pods[0], &group.sentinels[0]);
    start_bare(primary, None);
    sentinel.unset("peers").unset("sentinels").unset("password_file").set("auto_join", false);
    sentinel.start().wait_ready();
    assert!(view(sentinel).is_err());
    let mut operator = sentinel.redis();
    operator.run(&["SENTINEL", "MONITOR", GROUP, &primary.host(), "6379", "1"]);
    operator.run(&[
        "SENTINEL",
        "SET",
        GROUP,
        "auth-pass",
        PASSWORD,
        "down-after-milliseconds",
        "20000",
    ]);
    sentinel.crash().start().wait_ready();
    wait_for("the operator's settings", || {
        let view = view(sentinel)?;
        view.expect("runid", &run_id(primary))?.expect("down-after-milliseconds", "20000").map(drop)
    });
}

#[test]
fn sentinels_find_a_group_whose_every_address_changed() {
    let lab = Lab::new(&Server::newest());
    let group = bare_group(&lab, 1, 2);
    let primary = &group.pods[0];
    primary.move_to_new_ip();
    group.publish();
    start_bare(primary, None);
    wait_watching(&group, primary);
}

#[test]
fn isolated_a_sentinel_starts_although_a_remembered_name_is_gone() {
    let lab = Lab::isolated(&Server::oldest());
    let group = bare_group(&lab, 2, 1);
    let (replica, primary, sentinel) = (&group.pods[0], &group.pods[1], &group.sentinels[0]);
    sentinel.crash();
    replica.crash();
    lab.set_name(&replica.host(), None);
    sentinel.start();
    wait_for("its monitor", || view(sentinel)?.expect("ip", &primary.host()).map(drop));
}

#[test]
fn isolated_a_replica_that_returns_on_a_new_ip_can_be_elected_on_the_oldest_server() {
    let lab = Lab::isolated(&Server::oldest());
    let group = bare_group(&lab, 2, 1);
    let (replica, primary, sentinel) = (&group.pods[0], &group.pods[1], &group.sentinels[0]);
    let flags = || {
        let replicas: Vec<_> = sentinel.connect()?.query(&["SENTINEL", "REPLICAS", GROUP])?;
        let replica = Fields(anyhow::Context::context(replicas.into_iter().next(), "no replica")?);
        anyhow::Ok(replica["flags"].to_owned())
    };
    replica.crash();
    wait_until("the replica to be missed", || flags().is_ok_and(|flags| flags.contains("s_down")));
    start_bare(replica.move_to_new_ip(), Some(primary));
    wait_until("the replica to be found", || flags().is_ok_and(|flags| flags == "slave"));
    primary.crash();
    wait_for("its election", || view(sentinel)?.expect("ip", &replica.host()).map(drop));
}

#[test]
fn a_cloned_sentinel_volume_never_contacts_its_source() {
    let lab = Lab::new(&Server::newest());
    let source = bare_group(&lab, 1, 1);
    let mut clone = lab.group("clone");
    let (member, sentinel) = (clone.add_member(), clone.add_sentinel());
    clone.publish();
    source.sentinels[0].crash();
    crate::data_files::copy_volume(&source.sentinels[0], &sentinel);
    let mut watched = source.pods[0].redis();
    watched.run(&["CONFIG", "RESETSTAT"]);
    start_bare(&member, None);
    start_sentinel(&sentinel);
    sentinel
        .wait_status("monitor its own", |status| status["sentinel"]["primary"] == member.address());
    let monitors: Vec<redis::Value> = sentinel.redis().query(&["SENTINEL", "MASTERS"]).unwrap();
    assert_eq!(monitors.len(), 1);
    assert_eq!(&watched.info().unwrap()["total_connections_received"], "0");
}
