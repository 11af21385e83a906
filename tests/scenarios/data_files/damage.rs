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
    assert!(!pod.cli(&["promote"]).assert_code(3).assert_says("not an RDB").says("permit"));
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
