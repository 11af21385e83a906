//! Failover by a Lease, against a real API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis_agent_tests::*;

use super::support::*;

const PACE: Duration = Duration::from_millis(5);

fn leased<'lab>(lab: &'lab Lab, members: usize, config: &str) -> (Group<'lab>, Lease) {
    let group = lab.replication(members, 0);
    let lease = ApiServer::shared().lease(lab, &group);
    group.pods.iter().for_each(|pod| _ = pod.add_redis_config(config).start());
    protected(&group, &lease);
    fill(&group, "base");
    (group, lease)
}

/// Returns the primary. On a busy machine a stall can move it, so no test assumes which it is.
#[track_caller]
fn protected(group: &Group, lease: &Lease) -> Pod {
    wait_for("the Lease to protect the whole group", || lease.settled(group));
    group.primary()
}

fn write(pod: &Pod) -> Result<()> {
    pod.connect()?.query(&["SET", "a", "b"])
}

#[track_caller]
fn successor(group: &Group, old: &Pod) -> Pod {
    wait_for("a successor that takes writes", || {
        let writable = group.others(old).into_iter().find(|pod| write(pod).is_ok());
        writable.ok_or_else(|| anyhow::anyhow!("none does"))
    })
}

#[track_caller]
fn assert_confirmed_writes_last(writer: Writer) {
    writer.wait_for_more(20);
    let written = writer.stop();
    assert!(written.acks.iter().any(|ack| ack.confirmed));
    assert_eq!(written.lost().iter().filter(|ack| ack.confirmed).count(), 0);
}

#[test]
fn two_members_outlast_each_failure_and_switch_over_on_any_server() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let (group, lease) = leased(&lab, 2, "");
        let writer = Writer::start_confirming(group.router(), PACE);
        let old = group.primary();
        old.kill(Part::Launch);
        let new = successor(&group, &old);
        assert_eq!(lease.object().unwrap()["spec"]["holderIdentity"], new.address());
        wait_trouble(&new, "no_failover");
        assert_eq!(new.metric("redis_agent_lease_failover_ready").unwrap(), 0.0);
        new.cli(&["doctor"]).assert_says("no replica is in sync");
        old.start_part(Part::Launch);

        let replica = group.others(&protected(&group, &lease)).remove(0);
        replica.crash();
        writer.wait_for_more(10);
        replica.start();
        let primary = protected(&group, &lease);
        assert_eq!(primary.metric("redis_agent_lease_failover_ready").unwrap(), 1.0);
        assert_confirmed_writes_last(writer);

        let writer = group.writer();
        switch_to(&primary, &replica);
        protected(&group, &lease).delete().assert_ok();
        writer.wait_for_more(10);
        replica.start();
        protected(&group, &lease);
        writer.finish();
        assert_all_hold(&group, &["base"]);
    }
}

#[test]
fn isolated_a_cut_off_primary_with_a_dead_sidecar_refuses_writes_before_it_has_a_successor() {
    ApiServer::shared();
    for members in [2, 3] {
        let lab = Lab::isolated(&Server::newest());
        let (group, lease) = leased(&lab, members, "");
        let (old, writer) = (group.primary(), Writer::start_confirming(group.router(), PACE));
        old.kill(Part::Serve);
        lab.cut_off(&[&old]);
        successor(&group, &old);
        let refusal = write(&old).unwrap_err().to_string();
        assert!(refusal.contains("NOREPLICAS"), "{refusal}");
        lab.heal();
        // Acknowledgements that the partition held back can lift the fence until the link closes.
        try_wait_for("the old links to close", Duration::from_secs(90), || {
            let mut client = old.connect()?;
            if client.query::<()>(&["SET", "late", "write"]).is_ok() {
                assert_eq!(client.query::<u32>(&["WAIT", "1", "100"])?, 0);
            }
            client.info()?.expect("connected_slaves", "0").map(drop)
        })
        .unwrap();
        holds_for("it to stay fenced", A_WHILE * 2, || {
            ensure!(write(&old).is_err(), "it took a write");
            Ok(())
        });
        old.start_part(Part::Serve);
        assert_ne!(protected(&group, &lease), old);
        assert_confirmed_writes_last(writer);
    }
}

#[test]
fn a_group_serves_without_the_api_server_and_fails_over_only_with_it() {
    let lab = Lab::new(&Server::newest());
    let (group, lease) = leased(&lab, 2, "");
    let primary = group.primary();
    let replica = group.others(&primary).remove(0);
    let token = lease.account(&replica).read("token");
    lease.cut_off(&[&primary]);
    lease.account(&replica).write("token", "expired");
    primary.kill(Part::Serve).start_part(Part::Serve);
    wait_trouble(&primary, "lease_unreachable");
    wait_trouble(&replica, "lease_unreachable");
    replica.cli(&["status"]).assert_says("the token has expired");
    primary
        .wait_role("primary")
        .cli(&["switchover"])
        .assert_code(3)
        .assert_says("reaches the Lease");
    wait_for("a write", || write(&primary));

    primary.kill(Part::Launch);
    holds_for("nothing to fail over", A_WHILE * 2, || {
        replica.info()?.expect("role", "slave").map(drop)
    });
    lease.account(&replica).write("token", token);
    assert_eq!(successor(&group, &primary), replica);
}

#[test]
fn a_pause_stops_takeovers_and_a_deleted_lease_is_written_anew() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let (group, lease) = leased(&lab, 2, "");
    lease.request("DELETE").send().unwrap().expect(200).unwrap();
    let primary = protected(&group, &lease);
    let replica = group.others(&primary).remove(0);

    replica.cli(&["pause"]).assert_ok();
    replica.wait_status("report the pause", |it| it["troubles"].to_string().contains("is paused"));
    primary.kill(Part::Launch);
    holds_for("nothing to fail over", A_WHILE * 2, || {
        replica.info()?.expect("role", "slave").map(drop)
    });
    replica.cli(&["resume"]).assert_ok();
    assert_eq!(successor(&group, &primary), replica);
}

#[test]
fn the_users_own_minimum_is_kept_and_the_fence_outlasts_a_reload_and_a_new_password() {
    let lab = Lab::new(&Server::oldest());
    let (group, lease) = leased(&lab, 3, "min-replicas-to-write 2");
    let primary = group.primary();
    let minimum_is = |wanted: &str| {
        wait_for("the minimum", || {
            ensure!(primary.connect()?.config("min-replicas-to-write")? == wanted);
            Ok(())
        })
    };
    minimum_is("2");
    primary.cli(&["set", "min-replicas-to-write", "0"]).assert_code(3).assert_says("Lease");
    primary.add_redis_config("min-replicas-to-write 0");
    minimum_is("1");

    for pod in &group.pods {
        pod.set("password_grace", "1s").secrets().write("password", "next");
    }
    lab.set_access(lab.access().with_password("next"));
    for pod in &group.pods {
        wait_for("the old password to go", || {
            ensure!(pod.connect()?.config("masterauth")? == "next");
            ensure!(pod.access().with_password(PASSWORD).connect(&pod.address()).is_err());
            Ok(())
        });
    }
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    protected(&group, &lease);
}

#[test]
fn the_only_follower_starts_alone_after_a_power_loss() {
    let lab = Lab::new(&Server::newest());
    let (group, lease) = leased(&lab, 2, "");
    let primary = protected(&group, &lease);
    let replica = group.others(&primary).remove(0);
    settle(&group);
    lease.cut_off(&[&primary, &replica]);
    group.pods.iter().for_each(|pod| _ = pod.crash());
    lease.cut_off(&[]);
    replica.start().wait_status("wait at its gate", |it| it["launch"]["phase"] == "gated");
    // It first gives the primary time to return, which is most of one wait's deadline.
    std::thread::sleep(Duration::from_secs(25));
    assert_eq!(successor(&group, &primary), replica);
    primary.start();
    protected(&group, &lease);
    assert_all_hold(&group, &["base"]);
}

#[test]
fn a_running_group_changes_from_sentinel_to_a_lease_and_back() {
    let lab = Lab::new(&Server::newest());
    let mut group = lab.replication(2, 3);
    let lease = ApiServer::shared().unused_lease(&lab, &group);
    settle(group.start());
    let writer = service_writer(&lab, &group);
    group.pods[0]
        .set("lease", lease.name())
        .cli(&["render"])
        .assert_says("cannot be used with `sentinels`");
    let lists = group.pods[0].setting("sentinels").unwrap();
    group.pods.iter().for_each(|pod| _ = pod.unset("sentinels").set("lease", lease.name()));
    wait_for("a record", || lease.record());
    holds_for("there to be one arbiter at most", A_WHILE * 2, || {
        let is_protected = lease.record()?["protected"] == true;
        let monitors = |pod: &Pod| pod.redis().query::<Vec<redis::Value>>(&["SENTINEL", "MASTERS"]);
        let is_monitored = group.sentinels.iter().any(|pod| !monitors(pod).unwrap().is_empty());
        ensure!(!is_protected || !is_monitored, "the Lease is in force beside a Sentinel");
        Ok(())
    });
    let sentinels = std::mem::take(&mut group.sentinels);
    sentinels.iter().for_each(|pod| _ = pod.crash());
    // The Sentinels' volumes will name the wrong primary when they return.
    protected(&group, &lease).cli(&["switchover"]).assert_ok();
    protected(&group, &lease);

    for pod in &sentinels {
        pod.start()
            .wait_status("stand back", |it| it["troubles"].to_string().contains("uses a Lease"));
    }
    group.pods.iter().for_each(|pod| _ = pod.unset("lease").set("sentinels", &lists));
    group.sentinels = sentinels;
    settle(&group);
    writer.finish();
    let old = group.primary();
    assert_eq!(old.redis().config("min-replicas-to-write").unwrap(), "0");
    old.crash();
    successor(&group, &old);
}

#[test]
fn a_standby_takes_the_lease_only_at_its_cutover() {
    let lab = Lab::new(&Server::newest());
    let source = lab.pod("source");
    source
        .add_redis_config("repl-diskless-sync-delay 0")
        .start()
        .wait_ready()
        .redis()
        .run(&["SET", "old", "old"]);
    let group = lab.replication(2, 0);
    let lease = ApiServer::shared().lease(&lab, &group);
    for pod in &group.pods {
        pod.set("source", format!("rediss://{}", source.address()));
        pod.set_all([
            ("source_tls_ca_file", pod.tls().path("ca.crt")),
            ("source_password_file", pod.secrets().path("password")),
        ]);
    }
    group.start().pods.iter().for_each(|pod| _ = pod.wait_ready());
    assert!(lease.record().is_err());
    group.pods[1].cli(&["cutover"]).assert_ok();
    let primary = protected(&group, &lease);
    let next = successor(&group, primary.crash());
    assert_eq!(next.redis().query::<String>(&["GET", "old"]).unwrap(), "old");
}
