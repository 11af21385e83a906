//! A group that follows a server outside it, until `cutover`.

use std::time::Duration;

use anyhow::ensure;
use redis_agent_tests::*;

const KEYS: usize = 200;
const OLD_PASSWORD: &str = "source-secret-3b6e";

/// A server with no agent and no TLS.
fn bare(lab: &Lab, name: &str, args: &[&str]) -> Pod {
    let pod = lab.pod(name);
    pod.set_server(&Server::oldest());
    restart(&pod, args);
    pod
}

fn restart(pod: &Pod, args: &[&str]) {
    let login = ["--requirepass", OLD_PASSWORD, "--masterauth", OLD_PASSWORD];
    pod.crash().wipe().start_bare_server(&[&login, args].concat());
    old(pod);
}

#[track_caller]
fn old(pod: &Pod) -> Connection {
    let access = Access::default().plaintext().with_password(OLD_PASSWORD);
    wait_for("the source", || access.connect(&pod.address()))
}

fn follow(pod: &Pod, source: &Pod) {
    pod.secrets().write("source", OLD_PASSWORD);
    pod.set("source", format!("redis://{}", source.address()));
    pod.set("source_password_file", pod.secrets().path("source"));
}

fn fill(source: &Pod, prefix: &str) {
    let mut redis = old(source);
    for key in (0..KEYS).map(|index| format!("{prefix}:{index}")) {
        redis.run(&["SET", &key, &key]);
    }
}

#[track_caller]
fn wait_keys(pods: &[Pod], count: usize) {
    for pod in pods {
        wait_for(&format!("{pod:?} to hold {count} keys"), || {
            let found: usize = pod.connect()?.query(&["DBSIZE"])?;
            ensure!(found == count, "it holds {found}");
            pod.get("/readyz")?.expect(200)
        });
    }
}

/// The member that follows the source, once it is the only one.
#[track_caller]
fn head(pods: &[Pod]) -> Pod {
    wait_for("one member to follow the source, and the rest to follow it", || {
        let reports = pods.iter().map(|pod| Ok((pod, pod.status()?["standby"].clone())));
        let reports = reports.collect::<anyhow::Result<Vec<_>>>()?;
        let heads = Vec::from_iter(reports.iter().filter(|(_, it)| it["follows_source"] == true));
        ensure!(
            heads.len() == 1 && reports.iter().all(|(_, it)| it["link_up"] == true),
            "{reports:?}"
        );
        Ok(heads[0].0.clone())
    })
}

#[test]
fn a_tls_group_takes_over_from_a_plaintext_source_with_sentinels_and_loses_no_write() {
    let lab = Lab::new(&Server::newest());
    let source = bare(&lab, "source", &[]);
    let (ip, port) = (source.ip().to_string(), source.port().to_string());
    let old_replica =
        bare(&lab, "old-replica", &["--replicaof", &ip, &port, "--replica-announce-port", "6379"]);
    let old_sentinel = lab.pod("old-sentinel");
    let config = old_sentinel.data_dir().join("sentinel.conf");
    let lines = format!(
        "bind {}\nport 6379\nrequirepass {OLD_PASSWORD}\nsentinel monitor old {ip} {port} 1\n\
         sentinel auth-pass old {OLD_PASSWORD}\nsentinel down-after-milliseconds old 30000",
        old_sentinel.ip()
    );
    std::fs::write(&config, lines).unwrap();
    fill(&source, "k");

    let group = lab.replication(3, 1);
    group.pods.iter().for_each(|pod| follow(pod, &source));
    group.start();
    wait_keys(&group.pods, KEYS);
    let first = head(&group.pods);
    let mut sentinel = old_sentinel.command(Server::oldest().binary());
    old_sentinel.start_as(Part::Launch, sentinel.arg(&config).arg("--sentinel"));
    assert!(
        first
            .redis()
            .query::<()>(&["SET", "a", "b"])
            .unwrap_err()
            .to_string()
            .contains("read only")
    );
    first.cli(&["switchover"]).assert_code(3).assert_says("cutover");
    first.cli(&["doctor"]).assert_ok();
    wait_until("no lag", || {
        first.metric("redis_agent_standby_lag_bytes").is_ok_and(|it| it == 0.0)
    });

    let full_syncs = || old(&source).info().unwrap().number("sync_full").unwrap();
    let (before, rest) = (full_syncs(), group.others(&first));
    first.crash();
    fill(&source, "meanwhile");
    wait_keys(&rest, 2 * KEYS);
    head(&rest);
    first.start();
    wait_keys(&group.pods, 2 * KEYS);
    assert_eq!(full_syncs(), before);
    let chosen = group.others(&head(&group.pods)).remove(0);

    let mut redis = old(&source);
    let writer = std::thread::spawn(move || {
        let keys = (0..10_000_000).map(|number| format!("w:{number}"));
        keys.take_while(|key| redis.query::<()>(&["SET", key, key]).is_ok()).count()
    });
    wait_until("writes", || old(&source).query(&["EXISTS", "w:100"]).unwrap());
    chosen.cli(&["cutover"]).assert_ok().assert_says("refuses writes until it restarts");
    let acknowledged = writer.join().unwrap();
    assert_eq!(group.wait_settled().primary(), chosen);
    group.router().assert_filled("w", acknowledged);
    assert!(group.pods.iter().all(|pod| !pod.data_dir().join("set-aside").exists()));

    // The source's Sentinel knows the standby's relay and its own replica, and can promote neither.
    wait_for("the Sentinel to see the old replica barred", || {
        let replicas: Vec<_> = old(&old_sentinel).query(&["SENTINEL", "REPLICAS", "old"])?;
        let is_barred =
            |it: Fields| it["ip"] == old_replica.ip().to_string() && &it["slave-priority"] == "0";
        ensure!(replicas.into_iter().map(Fields).any(is_barred));
        Ok(())
    });
    let failover = old(&old_sentinel).query::<()>(&["SENTINEL", "FAILOVER", "old"]);
    assert!(failover.unwrap_err().to_string().contains("NOGOODSLAVE"));

    // `source` is still set, and the source takes writes again.
    restart(&source, &[]);
    fill(&source, "stale");
    let writer = group.writer();
    group.others(&chosen)[0].crash().wipe().start();
    group.wait_settled();
    chosen.delete().assert_ok();
    chosen.start();
    group.wait_settled().router().assert_filled("k", KEYS);
    chosen.cli(&["cutover"]).assert_ok().assert_says("already");
    writer.finish();
    assert!(group.pods.iter().all(|pod| !pod.logs().contains(OLD_PASSWORD)));
}

#[test]
fn a_source_that_comes_back_empty_empties_nothing_until_a_person_says_so() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let source = bare(&lab, "source", &[]);
    fill(&source, "k");
    let group = lab.replication(2, 0);
    group.pods.iter().for_each(|pod| follow(pod, &source));
    group.start();
    wait_keys(&group.pods, KEYS);
    head(&group.pods);

    restart(&source, &[]);
    for pod in &group.pods {
        pod.wait_status("refuse it", |it| it["standby"]["problem"]["cause"] == "source_changed");
    }
    group.pods[1].crash().start().wait_not_ready("source_changed");
    group.pods[0].cli(&["cutover"]).assert_code(3).assert_says("--accept-data-loss");
    group.pods[0].cli(&["resync"]).assert_code(3);
    holds_for("both copies to stay", Duration::from_secs(1), || {
        group
            .pods
            .iter()
            .try_for_each(|pod| pod.connect()?.query(&["GET", "k:7"]).map(drop::<String>))
    });

    old(&source).run(&["SET", "new", "new"]);
    group.pods[0].cli(&["resync", "--accept-data-loss"]).assert_ok();
    wait_keys(&group.pods, 1);
    assert!(group.pods[0].data_dir().join("set-aside").exists());

    source.crash();
    group.pods[1].cli(&["cutover"]).assert_code(3).assert_says("is not listening");
    group.pods[1].cli(&["cutover", "--accept-data-loss"]).assert_ok().assert_says("not fenced");
    assert_eq!(group.wait_settled().primary(), group.pods[1]);
    group.writer().finish();
}

#[test]
fn a_standalone_server_follows_a_tls_source_of_another_ca_as_a_named_user() {
    let lab = Lab::new(&Server::newest());
    let (source, ca) = (lab.pod("source"), lab.new_ca());
    let rights = "on >mover-secret +psync +replconf +info +client|pause +client|unpause +replicaof +config|set";
    let args = Vec::from_iter(
        ["--repl-diskless-sync-delay", "0", "--user", "mover"].into_iter().chain(rights.split(' ')),
    );
    source.mount_tls(&ca.leaf(), &ca.pem()).start_bare_tls_server(&args);
    let mut redis =
        wait_for("the source", || lab.access().trusting(ca.pem()).connect(&source.address()));
    redis.run(&["SET", "a", "b"]);

    let pod = lab.pod("a");
    follow(&pod, &source);
    pod.set("source", format!("rediss://{}", source.address())).set("source_user", "mover");
    pod.start().wait_not_ready("failed TLS");
    pod.set("source_tls_ca_file", source.tls().path("ca.crt"))
        .wait_not_ready("refused the password");
    pod.secrets().write("source", "mover-secret\n");
    wait_keys(std::slice::from_ref(&pod), 1);

    // The relay gives the source's data to nobody without this group's password.
    let info = pod.info().unwrap();
    let relay = format!("{}:{}", &info["master_host"], &info["master_port"]);
    let mut stranger = pod.access().with_password("guess").connect(&relay).unwrap();
    assert!(stranger.query::<String>(&["PSYNC", "?", "-1"]).is_err());

    pod.kill(Part::Serve).start_part(Part::Serve);
    redis.run(&["SET", "c", "d"]);
    wait_keys(std::slice::from_ref(&pod), 2);
    pod.cli(&["cutover"]).assert_ok();
    assert!(redis.query::<()>(&["SET", "e", "f"]).is_err());
    pod.redis().run(&["SET", "e", "f"]);
    wait_keys(std::slice::from_ref(pod.crash().start().wait_role("primary")), 3);
}

#[test]
fn an_interrupted_cutover_promotes_nothing_and_leaves_the_sources_replica_no_way_to_take_over() {
    let lab = Lab::new(&Server::newest());
    let (source, pod) = (bare(&lab, "source", &[]), lab.pod("a"));
    let (ip, port) = (source.ip().to_string(), source.port().to_string());
    let old_replica =
        bare(&lab, "old-replica", &["--replicaof", &ip, &port, "--replica-priority", "7"]);
    let priority = || old(&old_replica).info().unwrap()["slave_priority"].to_owned();
    wait_for("the old replica", || {
        old(&old_replica).info()?.expect("master_link_status", "up").map(drop)
    });
    fill(&source, "k");
    follow(&pod, &source);
    wait_keys(std::slice::from_ref(pod.start()), KEYS);

    // A paused replica applies nothing, so it cannot catch up.
    pod.redis().run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
    fill(&source, "late");
    let cutover = pod.spawn_cli(&["cutover", "--accept-data-loss"]);
    cutover.wait_for_text("catching up");
    assert_eq!(priority(), "0", "a sidecar that is killed just after the fence cannot do this");
    pod.cli(&["cancel"]).assert_ok();
    cutover.finish().assert_code(3).assert_says("cancelled");
    assert_eq!(priority(), "7");
    pod.redis().run(&["CLIENT", "UNPAUSE"]);
    fill(&source, "after");
    wait_keys(&[pod], 3 * KEYS);
}
