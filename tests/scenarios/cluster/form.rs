//! Agents form exactly one cluster, however they are started.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Lab, Part, Pod, Server, holds_for, wait_for};

use super::{KEYS, assert_whole, filled, nodes};

fn assert_without_slots(pods: &[Pod]) {
    holds_for("the members to wait", Duration::from_millis(500), || {
        pods.iter().try_for_each(|pod| {
            pod.redis()
                .fields(&["CLUSTER", "INFO"])?
                .expect("cluster_slots_assigned", "0")
                .map(drop)
        })
    });
}

#[test]
fn a_late_member_a_stale_list_and_killed_agents_only_delay_it() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.cluster(3, 2);
    let (late, early) = group.pods.split_last().unwrap();
    for pod in early.iter().rev() {
        pod.start();
    }
    early[0].wait_not_ready(&format!("{} is not running", late.address()));
    assert_without_slots(early);

    late.set("peers", group.peers().into_iter().rev().collect::<Vec<_>>()).start();
    early[0].wait_not_ready("has another list of `peers`");
    assert_without_slots(&group.pods);

    group.publish_to(late);
    for (pod, step) in [(&early[0], "its first 5461 slots"), (&early[3], "introducing")] {
        pod.wait_for_log(step).kill(Part::Serve).start_part(Part::Serve);
    }
    group.wait_settled();
    for shard in group.shard_names() {
        assert_eq!(group.primary_of(shard), group.shard(shard)[0]);
    }
    // No clash of epochs has put a future replica above the primaries.
    let last = group.primary_of("s2").redis().fields(&["CLUSTER", "INFO"]).unwrap();
    assert_eq!(&last["cluster_current_epoch"], &last["cluster_my_epoch"]);
}

#[test]
fn where_an_operator_decides_one_join_forms_it() {
    let lab = Lab::new(&Server::oldest());
    let group = lab.cluster(3, 2);
    for pod in &group.pods {
        pod.set("auto_join", false).start();
    }
    for pod in &group.pods {
        pod.wait_ready().wait_role("primary");
    }
    assert_without_slots(&group.pods);

    let joins: Vec<_> = [0, 3].map(|index| group.pods[index].spawn_cli(&["join"])).into();
    joins.into_iter().for_each(|join| drop(join.finish().assert_ok()));
    group.wait_settled();
    group.pods[1].cli(&["join"]).assert_ok().assert_says("already in the cluster, as a replica");
}

#[test]
fn a_settled_agent_sends_nothing_to_its_peers_and_status_shows_the_shards() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(2, 2);
    group.start().wait_settled();
    let status = group.pods[1].cli(&["status"]).assert_ok();
    let status = status.assert_says("cluster ok, 16384 of 16384 slots assigned");
    status.assert_says("shard s1, 8192 slots: 8192-16383").assert_says("(this pod)");

    // With its own agent gone, whoever still asks this server is a peer.
    let watched = &group.pods[2];
    let mut server = watched.kill(Part::Serve).redis();
    let mut asked =
        || anyhow::Ok(server.fields(&["INFO", "commandstats"])?["cmdstat_config|get"].to_owned());
    wait_for("a spell of several passes without a survey", || {
        let before = asked()?;
        let start = std::time::Instant::now();
        wait_for("the spell to end", || {
            ensure!(asked()? != before || start.elapsed() > Duration::from_secs(5));
            Ok(())
        });
        ensure!(before.starts_with("calls=") && asked()? == before, "it was asked: {before}");
        Ok(())
    });
}

#[test]
fn without_a_sidecar_status_and_doctor_only_look() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(1, 1);
    let pod = group.start().pods[0].wait_ready();
    let mut server = pod.crash().start_part(Part::Launch).redis();
    wait_for("the cluster", || {
        server.fields(&["CLUSTER", "INFO"])?.expect("cluster_state", "ok").map(drop)
    });
    let mut traces = || {
        let bar = server.query::<Vec<String>>(&["CONFIG", "GET", "cluster-replica-no-failover"]);
        (bar.unwrap(), fs::read_to_string(pod.data_dir().join("redis-agent.json")).unwrap())
    };
    let before = traces();
    pod.cli(&["status"]).assert_ok().assert_says("cluster ok");
    pod.cli(&["doctor"]).assert_says("sidecar");
    assert_eq!(traces(), before);
}

#[test]
fn backups_restored_to_new_volumes_found_a_new_cluster() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let group = filled(&lab, 2, 2);
    let backup = |shard| {
        let primary = group.primary_of(shard);
        primary.redis().run(&["SAVE"]);
        fs::read(primary.data_dir().join("dump.rdb")).unwrap()
    };
    let backups = [backup("s0"), backup("s1")];
    for pod in &group.pods {
        pod.crash().wipe();
    }
    // In the other order, and not both to the first member.
    fs::write(group.pods[1].data_dir().join("dump.rdb"), &backups[1]).unwrap();
    fs::write(group.pods[2].data_dir().join("dump.rdb"), &backups[0]).unwrap();
    group.start();
    assert_whole(&group);
    assert_eq!(super::keys(&group.pods[1]) + super::keys(&group.pods[2]), KEYS as u64);
    assert!(nodes(&group.pods[1]).contains("myself,master"));
}

#[test]
fn a_large_cluster_is_formed_by_its_first_member_and_later_joined_without_it() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(7, 2);
    // So many servers can starve each other for longer than the usual node timeout.
    super::configure(&group, "cluster-node-timeout 15000");
    let (founder, late) = (&group.pods[0], &group.pods[13]);
    group.pods[..13].iter().for_each(|pod| _ = pod.start());
    for pod in &group.pods[..13] {
        pod.wait_not_ready(&format!("{} is not running", late.address()));
    }
    late.start();
    group.wait_settled();
    assert!(founder.logs().contains("forming the cluster"));
    assert!(group.pods[1..13].iter().all(|pod| !pod.logs().contains("its first")));

    // The others ask only that shard, and still end up with the whole picture.
    let writer = group.writer();
    group.pods[4].cli(&["switchover"]).assert_ok();
    group.wait_settled();
    writer.finish();
    group.pods[6].wait_status("know every follower", |status| {
        status["state"]["cluster"]["followers"].as_array().is_some_and(|it| it.len() == 7)
    });

    founder.kill(Part::Serve);
    late.crash().wipe().start().wait_ready();
}
