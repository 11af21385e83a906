//! A running group gets its first password pod by pod, and loses it again.

use redis_agent_tests::*;

use super::*;

fn give_password(pod: &Pod, wanted: bool) {
    for (key, file) in
        [("password_file", "password"), ("sentinel_password_file", "sentinel-password")]
    {
        if wanted {
            pod.set(key, pod.secrets().path(file))
        } else {
            pod.unset(key)
        };
    }
}

/// Replaces each pod. It sees the new settings before it goes, as it would in a shared ConfigMap.
fn roll(group: &Group<'_>, order: &[Pod], with_password: bool) {
    for pod in order {
        give_password(pod, with_password);
        pod.delete().assert_ok();
        if !pod.is_sentinel() {
            let roles =
                group.others(pod).into_iter().map(|it| it.info().unwrap()["role"].to_owned());
            assert_eq!(roles.filter(|role| role == "master").count(), 1, "{pod:?} kept its role");
        }
        pod.start().wait_ready();
        let anonymous = pod.access().anonymous();
        if with_password {
            refuses(pod, &anonymous, "NOAUTH").unwrap();
            refuses(pod, &anonymous.with_user("redis-agent-guest", "none"), "WRONGPASS").unwrap();
        } else {
            ping(pod, &anonymous).unwrap();
        }
    }
    group.wait_settled();
}

fn add_and_remove(lab: &Lab, group: &Group<'_>) {
    // With the name of the user, a server without a password takes any.
    lab.set_access(lab.access().with_user("default", PASSWORD));
    group.all().for_each(|pod| give_password(pod, false));
    let writer = group.start().wait_settled().writer();
    let mut order: Vec<Pod> = group.all().cloned().collect();
    order[..group.pods.len()].reverse();
    // Data members are then both ahead of Sentinels and behind them.
    order.rotate_right(group.sentinels.len().min(1));

    roll(group, &order, true);
    for pod in group.all() {
        wait_for("every user to have only the password", || {
            let users: Vec<String> = pod.connect()?.query(&["ACL", "LIST"])?;
            let has_one = |user: &String| user.matches('#').count() == 1 && !user.contains("guest");
            ensure!(users.iter().all(has_one), "{users:?}");
            ensure!(!pod.status()?["troubles"].to_string().contains("password_mixed"));
            Ok(())
        });
    }
    order.reverse();
    roll(group, &order, false);
    writer.finish();
}

#[test]
fn replication_gets_and_loses_its_password_pod_by_pod() {
    let lab = Lab::new(&Server::oldest());
    add_and_remove(&lab, &lab.replication(2, 0));
}

#[test]
fn replication_with_sentinels_gets_and_loses_its_password_pod_by_pod() {
    let lab = Lab::new(&Server::newest());
    add_and_remove(&lab, &lab.replication(2, 3));
}

#[test]
fn a_cluster_gets_and_loses_its_password_pod_by_pod() {
    let lab = Lab::new(&Server::preferring("valkey"));
    add_and_remove(&lab, &lab.cluster(3, 2));
}

#[test]
fn a_pod_of_another_group_is_not_let_in_without_the_password() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let primary = group.start().wait_settled().primary();
    let other = &group.others(&primary)[0];
    other.crash().wipe().unset("password_file").set("group", "another").start();
    other.wait_status("ask to be let in", |it| it["secrets"]["passwordless"]["data"] == true);
    primary.kill(Part::Serve).start_part(Part::Serve).wait_ready();
    holds_for("the primary to have no guest", std::time::Duration::from_secs(3), || {
        let users: Vec<String> = primary.connect()?.query(&["ACL", "USERS"])?;
        ensure!(!users.contains(&"redis-agent-guest".into()));
        Ok(())
    });
    other.crash().set("group", GROUP).start();
    wait_trouble(&primary, "password_mixed");
}
