//! The documented restore, and a volume that is cloned into another installation.

use super::*;

#[test]
fn a_whole_group_goes_back_to_a_backup() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(3, 1);
    group.start().wait_settled();
    fill(&lab, &group.primary(), "saved");
    let backup = lab.dir().join("backup.rdb");
    group.primary().redis_cli(&["--rdb", backup.to_str().unwrap()]).assert_ok();
    fill(&lab, &group.primary(), "regretted");

    for pod in group.all() {
        pod.crash().wipe();
    }
    let seeded = &group.pods[1];
    fs::copy(&backup, seeded.data_dir().join("dump.rdb")).unwrap();
    group.start().wait_settled();
    assert_eq!(&group.primary(), seeded);
    group.pods.iter().for_each(|pod| assert_holds(pod, &["saved"]));
}

#[test]
fn a_cloned_volume_never_contacts_its_source() {
    let lab = Lab::new(&Server::oldest());
    let source = lab.replication(2, 0);
    source.start().wait_settled();
    let (primary, replica) = (&source.pods[0], &source.pods[1]);
    fill(&lab, primary, "k");
    primary.redis().run(&["WAIT", "1", "0"]);
    replica.delete();
    let mut clone = lab.group("clone");
    copy_volume(replica, &clone.add_member());
    clone.add_member();

    // With its own sidecar gone, any new connection to the source is the clone's.
    let mut watched = primary.kill(Part::Serve).redis();
    watched.run(&["CONFIG", "RESETSTAT"]);
    clone.publish().start().wait_settled();
    clone.pods.iter().for_each(|pod| assert_holds(pod, &["k"]));
    assert_eq!(&watched.info().unwrap()["total_connections_received"], "0");
}

#[test]
fn a_cloned_cluster_volume_never_contacts_its_source() {
    let lab = Lab::new(&Server::newest());
    let source = lab.cluster(2, 1);
    source.start().wait_settled().router().fill("k", KEYS);
    let mut clone = lab.group("clone");
    let mut strays = Vec::new();
    for pod in &source.pods {
        copy_volume(pod.crash(), &clone.add_to_shard(source.shard_of(pod)));
    }
    for pod in &source.pods {
        for port in [pod.port(), pod.port() + 10000, HTTP_PORT] {
            strays.push(std::net::TcpListener::bind((pod.ip(), port)).unwrap());
        }
    }
    clone.publish().start().wait_settled().router().assert_filled("k", KEYS);
    for listener in strays {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "the clone dialled {:?}", listener.local_addr());
    }
}

#[test]
fn a_backup_that_was_taken_through_a_pipe_is_restored() {
    for (server, checksum) in
        [(Server::oldest(), "yes"), (Server::newest(), "yes"), (Server::newest(), "no")]
    {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let diskless = ["--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0"];
        pod.start_bare_tls_server(&[&diskless[..], &["--rdbchecksum", checksum]].concat());
        fill(&lab, &pod, "k");
        let (backup, cli) = (lab.dir().join("backup.rdb"), pod.redis_cli_command());
        let mut pipe = Command::new("sh");
        pipe.args(["-c", r#""$@" --rdb - | cat >"$0""#]).arg(&backup);
        pipe.arg(cli.get_program()).args(cli.get_args());
        pipe.envs(cli.get_envs().filter_map(|(name, value)| Some((name, value?))));
        lab.spawn(&pipe).finish().assert_ok();
        let bytes = fs::read(&backup).unwrap();
        assert!(bytes.last_chunk::<40>().unwrap().iter().all(u8::is_ascii_hexdigit));

        let restore = || fs::write(pod.crash().wipe().data_dir().join("dump.rdb"), &bytes).unwrap();
        restore();
        fill(&lab, pod.start().wait_ready(), "later");
        assert_holds(pod.crash().start().wait_ready(), &["k", "later"]);

        // An AOF that was started from the whole backup, mark and all.
        restore();
        fs::write(pod.data_dir().join("appendonly.aof"), &bytes).unwrap();
        assert_holds(pod.start().wait_ready(), &["k"]);
    }
}
