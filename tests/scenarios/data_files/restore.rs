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
