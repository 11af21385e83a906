//! Files that cannot be loaded.

use std::io::Write;

use super::*;

fn append(path: &PathBuf, bytes: &[u8]) {
    fs::OpenOptions::new().append(true).open(path).unwrap().write_all(bytes).unwrap();
}

#[test]
fn a_corrupt_aof_is_named_and_the_cure_works() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        backup_by(&lab, &pod, "base");
        fill(&lab, pod.start().wait_ready(), "k");
        let aof = open_aof(pod.crash());

        append(&aof, b"*3\r\n$3\r\nSET\r\n$1");
        assert_holds(pod.start().wait_ready(), &["base", "k"]);

        pod.crash();
        append(&aof, &[0; 300]);
        let damaged = fs::read(&aof).unwrap();
        let problem = pod.start().wait_not_ready("data_corrupt").to_string();
        assert!(problem.contains("appendonly.aof") && problem.contains("check-aof"), "{problem}");
        pod.get("/livez").unwrap().expect(200).unwrap();
        assert_eq!(fs::read(&aof).unwrap(), damaged);

        let mut repair = Command::new("sh");
        repair.args(["-c", r#"echo y | "$0" --fix "$1""#]).arg(server.tool("check-aof")).arg(&aof);
        lab.spawn(&repair).finish().assert_ok();
        assert_holds(pod.wait_ready(), &["base", "k"]);
    }
}

#[test]
fn each_kind_of_broken_file_holds_the_start_until_the_loss_is_accepted() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let good = backup_by(&lab, &pod, "k");
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    let manifest = "appendonlydir/appendonly.aof.manifest";
    for (name, content, said) in [
        ("dump.rdb", &good[..good.len() / 2], "cut short"),
        ("dump.rdb", &flipped, "checksum"),
        ("dump.rdb", b"", "not an RDB"),
        ("dump.rdb", b"\x1f\x8b\x08 a backup that is still gzipped", "not an RDB"),
        ("appendonlydir/appendonly.aof.1.base.rdb", &good, "has no manifest"),
        (manifest, b"file appendonly.aof.1.base.rdb seq 1 type b\n", "missing"),
        (manifest, b"file ../../outside seq 1 type b\n", "not a valid manifest"),
    ] {
        let path = pod.crash().wipe().data_dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        pod.start().wait_not_ready(said);
        pod.cli(&["promote", "--accept-data-loss"]).assert_ok();
        assert_holds(pod.wait_ready(), &[]);
        assert_eq!(set_aside(&pod), [content]);
    }

    fs::write(pod.crash().wipe().data_dir().join("dump.rdb"), vec![1; 3 << 19]).unwrap();
    pod.start().wait_not_ready("data_corrupt");
    let findings = || pod.cli(&["doctor", "--json"]).json()["findings"].clone();
    assert_eq!(findings()[0]["cause"], "data_corrupt", "the closed port is only a symptom");
    assert!(!pod.cli(&["promote"]).assert_code(3).assert_says("not an RDB").says("allowing the"));
    pod.cli(&["promote", "--accept-data-loss"]).assert_ok();
    pod.wait_ready().cli(&["doctor"]).assert_says("set-aside holds 1.5 MiB");
    fs::remove_dir_all(pod.data_dir().join("set-aside")).unwrap();
    assert!(!findings().to_string().contains("set_aside"));
}

#[test]
fn damage_inside_a_large_file_is_named_after_the_start_that_it_killed() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("appendonly no\nrdbcompression no\n").start().wait_ready();
    pod.redis().run(&["SETRANGE", "large", "2000000", "end"]);
    pod.delete();
    let path = pod.data_dir().join("dump.rdb");
    let mut bytes = fs::read(&path).unwrap();
    bytes[1_000_000] ^= 1;
    fs::write(&path, &bytes).unwrap();
    pod.start().wait_for_exit(Part::Launch);
    pod.start_part(Part::Launch).wait_not_ready("fails its checksum");
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_damaged_member_resyncs_from_a_healthy_primary() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    fill(&lab, primary, "k");
    for pod in [replica, primary] {
        wait_aof_whole(pod);
        let aof = open_aof(pod.crash());
        append(&aof, b"not a command");
        let damaged = fs::read(&aof).unwrap();
        pod.start();
        group.wait_settled();
        assert_holds(pod.wait_role("replica"), &["k"]);
        assert!(set_aside(pod).contains(&damaged));
    }
}

#[test]
fn a_damaged_cluster_node_resyncs_from_its_shard() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(1, 2);
    group.start().wait_settled().router().fill("k", KEYS);
    let replica = group.others(&group.primary_of("s0")).remove(0);
    append(&open_aof(replica.crash()), b"not a command");
    replica.start();
    group.wait_settled();
    assert_eq!(replica.redis().query::<usize>(&["DBSIZE"]).unwrap(), KEYS);
    assert!(!set_aside(&replica).is_empty());
}

#[test]
fn versions_the_gate_lets_pass_what_the_config_lets_the_server_load() {
    let lab = Lab::new(&Server::named("redis-8.8"));
    let pod = lab.pod("a");
    fill(&lab, pod.start().wait_ready(), "k");
    let aof = open_aof(pod.crash());
    append(&aof, &[0; 512]);
    pod.set_redis_config("aof-load-corrupt-tail-max-size 512").start().wait_not_ready("malformed");
    assert_holds(pod.set_redis_config("aof-load-corrupt-tail-max-size 513").wait_ready(), &["k"]);

    pod.crash();
    append(&aof, b"*3\r\n$3\r\nSET\r\n$1");
    pod.set_redis_config("aof-load-truncated no").start().wait_not_ready("aof-load-truncated no");
    assert_holds(pod.set_redis_config("").wait_ready(), &["k"]);

    let mut snapshot = backup_by(&lab, pod.crash().wipe(), "k");
    *snapshot.last_mut().unwrap() ^= 1;
    fs::write(pod.data_dir().join("dump.rdb"), snapshot).unwrap();
    assert_holds(pod.set_redis_config("rdbchecksum no").start().wait_ready(), &["k"]);
}

#[test]
fn a_damaged_aof_gives_way_to_the_snapshot_of_a_clean_stop() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    fill(&lab, pod.start().wait_ready(), "k");
    let aof = open_aof(&pod);
    append(&aof, &[0; 300]);
    fill(&lab, &pod, "later");
    pod.signal_server(Signal::TERM).wait_for_exit(Part::Launch);
    let damaged = fs::read(&aof).unwrap();
    assert_holds(pod.crash().start().wait_ready(), &["k", "later"]);
    assert!(set_aside(&pod).contains(&damaged));
}

#[test]
fn a_server_that_keeps_nothing_does_not_wait_for_a_damaged_snapshot() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("appendonly no\nsave \"\"").start().wait_ready();
    fs::write(pod.crash().data_dir().join("dump.rdb"), "REDIS0011 cut").unwrap();
    let status = pod.start().wait_ready().status().unwrap();
    assert_eq!(status["state"]["data"]["set_aside"]["cause"], "data_corrupt");
    assert_eq!(set_aside(&pod), [b"REDIS0011 cut"]);
}

#[test]
fn a_damaged_replica_follows_a_primary_that_has_no_keys() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    group.start().wait_settled();
    let replica = &group.pods[1];
    wait_aof_whole(replica);
    append(&open_aof(replica.crash()), b"not a command");
    replica.start();
    group.wait_settled();
    assert!(!set_aside(replica).is_empty());
}
