//! No store and no reader can hurt the server.

use super::*;

#[track_caller]
fn wait_for_fork(pod: &Pod, running: &str) {
    wait_for("the fork", || pod.info()?.expect("rdb_bgsave_in_progress", running).map(drop));
}

#[test]
fn minio_that_hangs_holds_no_fork_switchover_or_drain_and_leaves_no_backup() {
    let lab = Lab::new(&Server::newest());
    let (minio, group) = (lab.minio(), lab.replication(2, 0));
    let secrets = Vec::from_iter(
        group.pods.iter().map(|pod| minio.connect(pod.set("backup_url", minio.url("a")))),
    );
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    add_noise(&primary, 12);
    group.router().fill("k", KEYS);

    secrets.iter().for_each(|it| it.write("AWS_SECRET_ACCESS_KEY", "wrong-secret-88aa"));
    let refused = primary.cli(&["backup"]).assert_code(1).assert_says("SignatureDoesNotMatch");
    secrets.iter().for_each(|it| it.write("AWS_SECRET_ACCESS_KEY", STORE_SECRET));

    // A slow save gives the time to freeze the store after the first look at it.
    replica.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "5000"]);
    let backup = primary.spawn_cli(&["backup"]);
    backup.wait_for_text("uploading from");
    minio.process.signal(Signal::STOP);
    replica.redis().run(&["CONFIG", "SET", "rdb-key-save-delay", "0"]);
    replica.wait_status("read its file", |it| {
        it["backup"]["upload"]["progress"]["done"].as_u64() > Some(0)
    });
    wait_for_fork(replica, "0");
    let writer = group.writer();
    primary.cli(&["switchover"]).assert_ok();
    group.wait_settled();
    replica.delete().assert_ok();
    backup.finish().assert_code(1);
    minio.process.signal(Signal::CONT);
    assert!(backups(&primary).is_empty());

    replica.start();
    group.wait_settled();
    let whole = back_up(replica);
    writer.finish();
    let new = lab.pod("new");
    minio.connect(new.set("restore_url", whole));
    router(&lab, new.start().wait_ready()).assert_filled("k", KEYS);
    for pod in &group.pods {
        let state = fs::read_to_string(pod.data_dir().join("redis-agent.json")).unwrap();
        let shown = format!("{refused}{}{}{state}", pod.logs(), pod.status().unwrap());
        for secret in [STORE_KEY, STORE_SECRET, "wrong-secret-88aa"] {
            assert!(!shown.contains(secret), "{secret} in {shown}");
        }
    }
}

#[test]
fn versions_a_server_without_persistence_is_backed_up_with_no_file_left() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = filled_pod(&lab, "a");
        pod.crash().wipe().add_redis_config("appendonly no\nsave \"\"\nrepl-diskless-sync-delay 0");
        router(&lab, pod.start().wait_ready()).fill("k", KEYS);
        for diskless in ["yes", "no"] {
            pod.redis().run(&["CONFIG", "SET", "repl-diskless-sync", diskless]);
            let backup = back_up(&pod);
            assert!(!pod.data_dir().join("dump.rdb").exists());
            pod.cli(&["backups", "--verify", &backup]).assert_ok();
        }
        assert_eq!(&pod.info().unwrap()["sync_full"], "1");
    }
}

#[test]
fn a_reader_that_stalls_gives_the_fork_up_to_a_replica() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    group
        .pods
        .iter()
        .for_each(|pod| _ = pod.add_redis_config("appendonly no\nsave \"\"\nrepl-timeout 600"));
    let primary = group.start().wait_settled().primary();
    let replica = &group.others(&primary)[0];
    add_noise(&primary, 8);
    router(&lab, &primary).fill("k", KEYS);
    wait_until("the replica to have it all", || {
        replica.redis().query::<usize>(&["DBSIZE"]).unwrap() == KEYS + 8
    });
    let piped = |pod: &Pod, reader: &str| {
        let (agent, mut pipe) = (pod.agent(&["backup", "--stdout"]), Command::new("sh"));
        pipe.args(["-c", &format!(r#""$@" | {reader}"#), "sh"])
            .arg(agent.get_program())
            .args(agent.get_args());
        lab.spawn(pipe.current_dir(lab.dir()))
    };
    piped(replica, "cat >copy.rdb").finish().assert_ok();
    let copy = lab.pod("copy");
    copy.set("restore_url", format!("file://{}/copy.rdb", lab.dir().display())).start();

    replica.crash();
    let stalled = piped(&primary, "sleep 600");
    wait_for_fork(&primary, "1");
    replica.start();
    stalled.wait_for_text("the server's only fork");
    group.wait_settled();
    router(&lab, copy.wait_ready()).assert_filled("k", KEYS);
}

#[test]
fn isolated_a_volume_without_room_is_not_filled() {
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    shell(&lab, "mount -t tmpfs -o size=8m volume \"$1\"", &[&pod.data_dir()]);
    pod.add_redis_config("appendonly no\nrepl-diskless-sync no\nrepl-diskless-sync-delay 0");
    add_noise(pod.set("backup_url", directory(&lab)).start().wait_ready(), 10);
    pod.cli(&["backup"]).assert_code(1).assert_says("enlarge the volume");
    assert_eq!(forks(&pod), 0);
    pod.redis().run(&["CONFIG", "SET", "repl-diskless-sync", "yes"]);
    let backup = back_up(&pod);
    pod.redis().run(&["SET", "still", "writable"]);
    let refusal =
        pod.crash().wipe().set("restore_url", backup).start().wait_not_ready("the data volume");
    assert_eq!(refusal["cause"], "backup_too_large");
}
