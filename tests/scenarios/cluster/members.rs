//! Members that come and go.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::{Group, Lab, Pod, Server, TOKEN, holds_for, wait_for};
use serde_json::json;

use super::{assert_whole, filled, keys, node_id, nodes};

fn assert_stays_out(group: &Group, pod: &Pod) {
    pod.wait_not_ready("has left the cluster");
    pod.get("/livez").unwrap().expect(200).unwrap();
    let id = node_id(pod);
    holds_for("the node to stay out", Duration::from_secs(1), || {
        ensure!(group.pods.iter().filter(|other| *other != pod).all(|o| !nodes(o).contains(&id)));
        Ok(())
    });
}

#[test]
fn a_primary_hands_over_leaves_and_stays_out() {
    let lab = Lab::new(&Server::oldest());
    let mut group = filled(&lab, 3, 2);
    let writer = group.writer();
    let (leaver, heir) = (group.pods[0].clone(), group.pods[1].clone());
    leaver.cli(&["leave"]).assert_ok();
    assert_stays_out(&group, &leaver);
    assert!(keys(&leaver) > 0, "a node with keys is never reset");
    leaver.cli(&["leave"]).assert_ok();
    heir.cli(&["leave"]).assert_code(3).assert_says("leave --shard");
    leaver.crash().start();
    assert_stays_out(&group, &leaver);
    leaver.crash();
    group.pods.remove(0);

    // A dead member is removed by another, and learns of it when it returns.
    let dead = group.pods[2].clone();
    dead.crash();
    heir.cli(&["leave", "--member", &dead.host()]).assert_ok();
    heir.cli(&["leave", "--member", "long-gone"]).assert_ok().assert_says("nothing to do");
    dead.start();
    assert_stays_out(&group, &dead);
    dead.crash();
    group.pods.remove(2);

    writer.finish();
    assert_whole(group.publish());
}

#[test]
fn a_new_member_is_removed_by_another_and_returns_only_on_join() {
    let lab = Lab::new(&Server::newest());
    let mut group = lab.cluster(2, 1);
    group.start().wait_settled();
    let (first, added) = (group.pods[0].clone(), group.add_to_shard("s1"));
    group.publish_to(&added);
    added.start();
    group.wait_settled().publish();

    let old_id = node_id(&added);
    first.cli(&["leave", "--member", &added.host()]).assert_ok();
    wait_for("the empty node to be reset", || {
        ensure!(node_id(&added) != old_id);
        Ok(())
    });
    assert_stays_out(&group, &added);

    let join = first.request("POST", "/v1/actions/join").over(first.access()).bearer(TOKEN);
    let body = json!({ "member": added.host(), "peers": group.peers().join(",") });
    let status = join.json(body).send().unwrap().status;
    assert!([200, 202].contains(&status), "{status}");
    group.wait_settled();
}

#[test]
fn a_new_shard_joins_without_slots_under_its_first_member() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let mut group = filled(&lab, 2, 1);
    let added = [group.add_to_shard("s2"), group.add_to_shard("s2")];
    // A shard that is on record as leaving receives no slots.
    let peers = group.peers().join(",");
    group.pods[0].cli(&["leave", "--shard", "s2", "--peers", &peers]).assert_ok();
    for pod in added.iter().rev() {
        group.publish_to(pod);
        pod.start();
    }
    for (pod, role) in added.iter().zip(["primary", "replica"]) {
        pod.wait_ready().wait_role(role);
    }

    // With no slots there is no election, and the replica must still find a way.
    added[0].cli(&["leave"]).assert_ok();
    added[1].wait_role("primary").wait_ready();
    assert_stays_out(&group, &added[0]);
    group.router().assert_filled("key", super::KEYS);
}
