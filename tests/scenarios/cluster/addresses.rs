//! Pods change IPs, and IPs change pods.

use anyhow::ensure;
use redis_agent_tests::{Lab, Part, Pod, Server, wait_for};

use super::{KEYS, assert_whole, fill, filled, keys, nodes};

fn swap(a: &Pod, b: &Pod) {
    let (first, second) = (a.ip(), b.ip());
    a.crash();
    b.move_to(first);
    a.move_to(second);
}

fn all_move(server: &Server) {
    let lab = Lab::isolated(server);
    let group = filled(&lab, 3, 2);
    group.pods.iter().for_each(|pod| _ = pod.move_to_new_ip());
    group.start();
    assert_whole(&group);

    // Each primary's address goes to the primary of another shard.
    let primaries = ["s0", "s1", "s2"].map(|shard| group.primary_of(shard));
    group.pods.iter().for_each(|pod| _ = pod.crash());
    swap(&primaries[0], &primaries[1]);
    swap(&primaries[1], &primaries[2]);
    group.start();
    assert_whole(&group);
}

#[test]
fn isolated_every_pod_moves_on_the_oldest() {
    all_move(&Server::oldest());
}

#[test]
fn isolated_every_pod_moves_on_redis_7_2() {
    all_move(&Server::preferring("redis-7.2"));
}

#[test]
fn isolated_every_pod_moves_on_valkey() {
    all_move(&Server::preferring("valkey"));
}

#[test]
fn isolated_running_replicas_never_copy_whoever_takes_their_primarys_ip() {
    let lab = Lab::isolated(&Server::preferring("redis-7.4"));
    let group = super::without_automatic_failover(&lab);
    let [a, a_replica, b, b_replica, ..] = &group.pods[..] else { panic!("there are six pods") };
    let counts = [keys(a_replica), keys(b_replica)];
    assert_ne!(counts[0], counts[1]);

    // No election is called, and the first to start is on the address of the other.
    b_replica.cli(&["pause"]).assert_ok();
    swap(a, b);
    a.start().wait_status("hold its full syncs", |status| {
        status["troubles"]
            .as_array()
            .is_some_and(|all| all.iter().any(|t| t["cause"] == "syncs_held"))
    });
    wait_for("the wrong replica to have asked it for a sync", || {
        ensure!(a.info()?.number("sync_full")? > 0);
        Ok(())
    });
    assert_eq!([keys(a_replica), keys(b_replica)], counts);
    b.start();
    assert_whole(&group);
    assert_eq!([keys(a_replica), keys(b_replica)], counts);
    assert_eq!(a.redis().config("repl-diskless-sync-delay").unwrap(), "0");
}

#[test]
fn isolated_a_replica_that_has_copied_another_shard_is_not_elected() {
    let lab = Lab::isolated(&Server::preferring("redis-7.4"));
    let group = lab.cluster(3, 2);
    super::configure(&group, super::NO_AUTOMATIC_FAILOVER);
    // As under the operators. By default each shard has a user of its own, which prevents the copy.
    group.pods.iter().for_each(|pod| _ = pod.set("replication_user", "default"));
    fill(&group);
    let [a, a_replica, b, b_replica, ..] = &group.pods[..] else { panic!("there are six pods") };
    b_replica.cli(&["pause"]).assert_ok();
    swap(a, b);
    a.start().wait_for_log("syncs_held");
    a.kill(Part::Serve);
    a.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    wait_for("the replica to copy the wrong shard", || {
        b_replica.info()?.expect("master_link_status", "up")?;
        ensure!(keys(b_replica) == keys(a_replica));
        Ok(())
    });
    a.start_part(Part::Serve);
    b_replica.cli(&["resume"]).assert_ok();
    b.start();
    assert_whole(&group);
    assert_eq!(group.primary_of("s1"), *b);
}

#[test]
fn isolated_another_installation_on_a_members_ip_stays_apart() {
    let lab = Lab::isolated(&Server::newest());
    let group = filled(&lab, 3, 2);
    let mut other = lab.group("other");
    let stranger = other.add_to_shard("s0");
    fill(other.publish());

    // The name of the primary goes on pointing at its old address.
    let (primary, address) = (&group.pods[0], group.pods[0].ip());
    stranger.crash();
    primary.move_to_new_ip();
    lab.set_name(&primary.host(), Some(address));
    stranger.move_to(address).start().wait_ready();
    wait_for("the replica to be elected", || {
        group.pods[1].info()?.expect("role", "master").map(drop)
    });

    group.pods[3].crash().wipe().start().wait_ready();
    lab.set_name(&primary.host(), Some(primary.ip()));
    primary.start();
    assert_whole(&group);
    assert_eq!((nodes(&stranger).lines().count(), keys(&stranger)), (1, KEYS as u64));
}
