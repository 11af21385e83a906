//! The harness itself, against bare servers: its checks can fail, and it leaves nothing behind.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

#[test]
fn the_writer_reports_exactly_the_writes_that_were_lost() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start_bare_tls_server(&[]);
    let written = Writer::start(lab.router(Route::Writable(vec![pod.clone()]))).finish();

    let (deleted, changed) = (&written.acks[3].key, &written.acks[7].key);
    pod.redis().run(&["DEL", deleted]);
    pod.redis().run(&["SET", changed, "something else"]);
    let lost: Vec<_> = written.lost().into_iter().map(|ack| ack.key).collect();
    assert_eq!(lost, [deleted.clone(), changed.clone()]);
}

#[test]
fn the_router_follows_a_slot_while_it_moves() {
    let lab = Lab::new(&Server::oldest());
    let pods = [lab.pod("a"), lab.pod("b")];
    let [mut a, mut b] = pods.each_ref().map(|pod| {
        pod.start_bare_tls_server(&["--cluster-enabled", "yes", "--cluster-node-timeout", "2000"]);
        pod.redis()
    });
    let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(&slots).exec(&mut a).unwrap();
    a.run(&["CLUSTER", "MEET", &pods[1].ip().to_string(), "6379"]);
    for node in [&mut a, &mut b] {
        wait_for("a cluster", || {
            let info = node.fields(&["CLUSTER", "INFO"])?;
            info.expect("cluster_state", "ok")?.expect("cluster_known_nodes", "2").map(drop)
        });
    }
    let mut router = lab.router(Route::Cluster(pods.to_vec()));
    router.fill("key", 3000);
    router.assert_filled("key", 3000);

    let key = (0..).map(|n| format!("x{{tag{n}}}")).find(|key| {
        a.query::<u32>(&["CLUSTER", "COUNTKEYSINSLOT", &slot_of(key).to_string()]).unwrap() == 0
    });
    let key = key.unwrap();
    let slot: u16 = a.query(&["CLUSTER", "KEYSLOT", &key]).unwrap();
    assert_eq!(slot_of(&key), slot);
    let slot = slot.to_string();
    let [id_a, id_b] =
        [&mut a, &mut b].map(|node| node.query::<String>(&["CLUSTER", "MYID"]).unwrap());
    b.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id_a]);
    wait_for("a to know b", || a.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id_b]));
    assert_eq!(*router.send(&["SET", &key, &key]).unwrap().1, pods[1].address(), "after ASK");
    for node in [&mut b, &mut a] {
        node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &id_b]);
    }
    assert_eq!(*router.send(&["GET", &key]).unwrap().1, pods[1].address(), "after MOVED");
}

/// Runs itself as a child, which starts a server and waits to be killed.
#[test]
fn a_killed_test_leaves_no_process_and_no_file() {
    const NAME: &str = "harness::a_killed_test_leaves_no_process_and_no_file";
    let lab = Lab::new(&Server::newest());
    if std::env::var_os("TEST_VICTIM").is_some() {
        let pod = lab.pod("a");
        pod.start_bare_tls_server(&[]).redis();
        println!("\n{} {} is up", pod.address(), lab.dir().display());
        return wait_until("the kill", || false);
    }

    let mut victim = Command::new(std::env::current_exe().unwrap());
    victim.args(["--exact", NAME, "--nocapture"]).env("TEST_VICTIM", "1").env_remove("TEST_KEEP");
    let victim = lab.spawn(&victim);
    victim.wait_for_text(" is up");
    let printed = victim.printed();
    let line = printed.lines().find(|line| line.ends_with(" is up")).unwrap();
    let words: Vec<_> = line.split(' ').collect();
    let (address, dir) = (words[0], Path::new(words[1]));
    assert!(served_certificate(address).is_ok() && dir.exists());

    victim.signal(Signal::KILL);
    wait_until("the server to end", || served_certificate(address).is_err());
    wait_until("the files to go", || !dir.exists());
}

#[test]
fn isolated_pods_find_each_other_by_name_until_they_are_partitioned() {
    let lab = Lab::isolated(&Server::newest());
    let (primary, replica) = (lab.pod("a"), lab.pod("b"));
    let timers = ["--repl-timeout", "2", "--repl-ping-replica-period", "1"];
    let start_primary = || {
        primary.start_bare_tls_server(&[&timers[..], &["--repl-diskless-sync-delay", "0"]].concat())
    };
    let wait_for_link = |state: &str| {
        wait_for("the link", || replica.info()?.expect("master_link_status", state).map(drop));
    };
    start_primary();
    replica
        .start_bare_tls_server(&[&timers[..], &["--replicaof", &primary.host(), "6379"]].concat());
    wait_for_link("up");
    let hostname = lab.spawn(&replica.command("hostname")).finish().assert_ok();
    assert_eq!(hostname.stdout, "b\n");

    lab.cut_off(&[&primary]);
    wait_for_link("down");
    holds_for("the test to reach the primary", Duration::from_millis(300), || {
        primary.info().map(drop)
    });
    lab.heal();
    wait_for_link("up");

    let old_ip = primary.ip();
    primary.move_to_new_ip();
    assert_ne!(primary.ip(), old_ip);
    start_primary().redis().run(&["SET", "moved", "yes"]);
    wait_for("the write to arrive", || {
        ensure!(replica.connect()?.query::<bool>(&["EXISTS", "moved"])?);
        Ok(())
    });

    let dir = lab.dir().to_owned();
    drop(lab);
    assert!(std::env::var_os("TEST_KEEP").is_some() || !dir.exists());
}
