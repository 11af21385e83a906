//! The CA and the password are replaced while the members disagree about them.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use redis_agent_tests::*;

use super::*;

const NEW_SENTINEL_PASSWORD: &str = "next-sentinel-secret";

/// The update that the kubelet brings to each pod in its own time.
struct Update {
    ca: Ca,
    leaf: Leaf,
}

impl Update {
    /// Prepares the group, and the lab's clients as a careful user would: they trust both CAs.
    fn prepare(lab: &Lab, group: &Group<'_>) -> Self {
        let ca = lab.new_ca();
        for pod in group.all() {
            pod.set("password_grace", "3s");
        }
        lab.set_access(lab.access().trusting(lab.ca.pem() + &ca.pem()));
        Self { leaf: ca.leaf(), ca }
    }

    fn mount(&self, pod: &Pod) {
        pod.mount_tls(&self.leaf, &self.ca.pem());
        pod.secrets()
            .update(&[("password", NEW_PASSWORD), ("sentinel-password", NEW_SENTINEL_PASSWORD)]);
    }

    /// Returns once the pod accepts the new password.
    fn deliver(&self, pod: &Pod) {
        self.mount(pod);
        let password = if pod.is_sentinel() { NEW_SENTINEL_PASSWORD } else { NEW_PASSWORD };
        wait_for("the new password to work", || ping(pod, &pod.access().with_password(password)));
    }

    /// Moves the clients, waits for the end, and checks that nothing old is accepted any more.
    fn finish(&self, lab: &Lab, group: &Group<'_>) {
        let old: Vec<_> = group.all().map(Pod::access).collect();
        lab.set_access(lab.access().with_password(NEW_PASSWORD));
        lab.set_sentinel_password(Some(NEW_SENTINEL_PASSWORD));
        for pod in group.all() {
            wait_at_rest(pod.wait_serving(&self.leaf));
        }
        for (pod, old) in group.all().zip(old) {
            wait_for("the old password to go", || refuses(pod, &old, "WRONGPASS"));
            wait_for("the old CA to go", || {
                ping(pod, &pod.access().presenting(&self.leaf))?;
                ensure!(ping(pod, &pod.access().presenting(&lab.leaf)).is_err());
                Ok(())
            });
            assert!(!pod.data_dir().join("redis-agent-rotation.json").exists());
            assert_hidden(pod, &[PASSWORD, SENTINEL_PASSWORD, "52d1 ", NEW_SENTINEL_PASSWORD]);
        }
        cut_links(group);
    }
}

/// Trust and logins are checked only when a link is made, so this makes every one anew.
fn cut_links(group: &Group<'_>) {
    group.wait_settled();
    for pod in &group.pods {
        let mut redis = pod.redis();
        redis.run(&["CLIENT", "KILL", "TYPE", "master"]);
        if !group.sentinels.is_empty() {
            redis.run(&["CLIENT", "KILL", "USER", "redis-agent-sentinel:lab"]);
            wait_until("the Sentinels to log in again", || {
                let clients: String = redis.query(&["CLIENT", "LIST", "TYPE", "pubsub"]).unwrap();
                clients.lines().count() == group.sentinels.len()
            });
        } else if group.shard_names().len() > 1 && pod.server().at_least(7, 2) {
            let nodes: String = redis.query(&["CLUSTER", "NODES"]).unwrap();
            for id in nodes.lines().filter_map(|line| line.split(' ').next()) {
                redis.run(&["DEBUG", "CLUSTERLINK", "KILL", "ALL", id]);
            }
        }
    }
    group.wait_settled();
}

fn replace_ca_and_password(lab: &Lab, group: &Group<'_>) {
    let update = Update::prepare(lab, group);
    // Optional, so that the test can see which CA a server trusts by presenting a certificate.
    for pod in group.all() {
        pod.set("tls_auth_clients", "optional");
    }
    let writer = group.start().wait_settled().writer();
    let run_ids: Vec<_> = group.pods.iter().map(run_id).collect();

    let pods: Vec<_> = group.all().collect();
    let (last, earlier) = (pods[0], &pods[1..]);
    for batch in earlier.chunks(earlier.len().div_ceil(2)) {
        batch.iter().for_each(|pod| update.deliver(pod));
        for pod in batch {
            wait_rotation(pod, "ca_rotation", "using_old");
            wait_for("no restart to be due", || {
                ensure!(pod.status()?["secrets"]["restart_needed"] == false);
                Ok(())
            });
        }
        cut_links(group);
        writer.wait_for_more(20);
    }
    earlier[0].kill(Part::Serve).start_part(Part::Serve);
    wait_rotation(earlier[0], "ca_rotation", "using_old");
    holds_for("all to wait for the last, past the grace period", Duration::from_secs(4), || {
        for pod in group.all() {
            ensure!(served_certificate(&pod.address())? == lab.leaf.der());
            ping(pod, &pod.access())?;
        }
        Ok(())
    });

    update.deliver(last);
    update.finish(lab, group);
    writer.finish();
    assert_eq!(group.pods.iter().map(run_id).collect::<Vec<_>>(), run_ids);
}

fn with_sentinels(server: &Server) {
    let lab = Lab::new(server);
    let group = lab.replication(2, 3);
    replace_ca_and_password(&lab, &group);

    // The Sentinels need their new logins, and their narrow rights, to fail over.
    let primary = group.primary();
    primary.crash();
    group.others(&primary)[0].wait_role("primary");
}

#[test]
fn replication_with_sentinels_that_restart_changes_ca_and_password() {
    with_sentinels(&Server::oldest());
}

#[test]
fn replication_with_sentinels_that_reload_changes_ca_and_password() {
    with_sentinels(&Server::preferring("valkey"));
}

#[test]
fn a_cluster_changes_ca_and_password() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(3, 2);
    if lab.server.at_least(7, 2) {
        for pod in group.all() {
            pod.add_redis_config("enable-debug-command yes");
        }
    }
    replace_ca_and_password(&lab, &group);
}

#[test]
fn a_pod_that_is_replaced_midway_carries_on_or_says_why_it_waits() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let group = lab.replication(3, 0);
    let update = Update::prepare(&lab, &group);
    for pod in group.all() {
        pod.set("tls_auth_clients", "optional");
    }
    let writer = group.start().wait_settled().writer();
    let [primary, saw_it, missed_it] = &group.pods[..] else { unreachable!() };

    update.deliver(saw_it);
    wait_rotation(saw_it, "ca_rotation", "using_old");
    let carried = saw_it.data_dir().join("redis-agent-rotation.json").metadata().unwrap();
    assert_eq!(carried.permissions().mode() & 0o777, 0o600);
    saw_it.crash().start();
    group.wait_settled();

    update.mount(missed_it.crash());
    wait_trouble(missed_it.start(), "when every pod has the new Secret");
    update.deliver(primary);
    update.finish(&lab, &group);
    writer.finish();
}

#[test]
fn an_overlap_of_zero_withdraws_the_ca_at_once() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let update = Update::prepare(&lab, &group);
    for pod in group.all() {
        pod.set_all([("ca_overlap", "0"), ("tls_auth_clients", "optional")]);
    }
    let primary = group.start().wait_settled().primary();
    primary.mount_tls(&update.leaf, &update.ca.pem()).wait_serving(&update.leaf);
    assert!(ping(&primary, &lab.access().presenting(&lab.leaf)).is_err());
    group.others(&primary)[0].mount_tls(&update.leaf, &update.ca.pem()).wait_serving(&update.leaf);
    cut_links(&group);
}
