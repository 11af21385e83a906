//! Faults that need no person, and what a member says meanwhile.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use redis_agent_tests::{Lab, Server, try_wait_for, wait_until};

use super::{
    KEYS, NO_AUTOMATIC_FAILOVER, NO_PERSISTENCE, assert_whole, configure, copies_set_aside, fill,
    keys, node_id, wait_for_copies, with_one_replica,
};

#[test]
fn a_cluster_that_keeps_nothing_restarts_by_itself() {
    let lab = Lab::new(&Server::newest());
    let group = with_one_replica(&lab, NO_PERSISTENCE);
    let [primary, second, third, replica] = &group.pods[..] else { panic!("there are four pods") };
    let refill = || {
        group.wait_settled();
        group.router().fill("key", KEYS);
        wait_for_copies(&group);
    };
    second.crash().start();
    third.crash().wipe().start();
    refill();

    // A sync leaves a snapshot on the replica's volume, whatever the config says.
    replica.crash().start();
    refill();
    group.pods.iter().for_each(|pod| _ = pod.crash());
    group.start();
    refill();
    assert_eq!(copies_set_aside(primary) + copies_set_aside(replica), 0);
}

#[test]
fn a_damaged_nodes_conf_is_made_again() {
    let lab = Lab::new(&Server::preferring("redis-7.0"));
    let mut group = with_one_replica(&lab, NO_AUTOMATIC_FAILOVER);
    type Damage = fn(&mut Vec<u8>);
    let damages: [(usize, Damage); 3] = [
        (1, |bytes| bytes.truncate(60)),
        (2, |bytes| bytes.fill(0)),
        (3, |bytes| bytes.truncate(bytes.trim_ascii_end().len() - 10)),
    ];
    let ids = [1, 2].map(|index| node_id(&group.pods[index]));
    for (index, damage) in damages {
        let path = group.pods[index].crash().data_dir().join("nodes.conf");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        group.pods[index].start().wait_ready();
        assert_eq!(fs::read(path.with_added_extension("damaged")).unwrap(), bytes);
    }
    assert_whole(&group);
    assert_eq!([1, 2].map(|index| node_id(&group.pods[index])), ids);

    // A new shard gets a volume with keys of slots that others serve.
    let mut source = group.pods[1].redis();
    source.run(&["SAVE"]);
    let new = group.add_to_shard("s3");
    fs::copy(group.pods[1].data_dir().join("dump.rdb"), new.data_dir().join("dump.rdb")).unwrap();
    group.publish();
    new.start().wait_ready();
    assert_eq!(copies_set_aside(&new), 1);
    group.router().assert_filled("key", KEYS);
}

#[test]
fn after_a_crash_of_all_and_the_loss_of_the_primary_the_newer_files_win() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let mut group = lab.cluster(3, 1);
    let [old, new] = [(); 2].map(|()| group.add_to_shard("s0"));
    configure(group.publish(), NO_AUTOMATIC_FAILOVER);
    fill(&group);
    // The older copy has more keys.
    group.router().fill("{b}deleted", 50);
    wait_for_copies(&group);
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    for entry in fs::read_dir(old.crash().data_dir().join("appendonlydir")).unwrap() {
        File::open(entry.unwrap().path()).unwrap().set_modified(an_hour_ago).unwrap();
    }
    fs::remove_file(old.data_dir().join("dump.rdb")).ok();
    let delete = |number| vec!["DEL".into(), format!("{{b}}deleted:{number}")];
    group.router().send_all(&(0..50).map(delete).collect::<Vec<_>>());
    let left = keys(&group.pods[0]);
    wait_until("the deletions to arrive", || keys(&new) == left);

    group.pods.iter().for_each(|pod| _ = pod.crash());
    group.pods[0].wipe();
    group.start();
    assert_whole(&group);
    assert_eq!((group.primary_of("s0"), keys(&new)), (new, left));
}

#[test]
fn isolated_a_cut_off_primary_gives_up_its_role_as_it_refuses_writes() {
    let lab = Lab::isolated(&Server::newest());
    let group = super::filled(&lab, 3, 1);
    let primary = &group.pods[0];
    lab.cut_off(&[primary]);
    let mut client = primary.redis();
    wait_until("it to refuse writes", || client.query::<()>(&["SET", "b", "b"]).is_err());
    // Less than one attempt to reach the other members.
    let patience = Duration::from_secs(3);
    try_wait_for("it to leave the Service", patience, || primary.get("/primary")?.expect(503))
        .unwrap();
    lab.heal();
    assert_whole(&group);
}
