//! What these scenarios share.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis_agent_tests::*;
use serde_json::Value;

pub const KEYS: usize = 200;
/// Several passes of a gate or a reconciler.
pub const A_WHILE: Duration = Duration::from_millis(1500);
pub const SNAPSHOTS_ONLY: &str = "appendonly no\nsave \"\"";

/// A running group that holds [`KEYS`] keys on every member.
pub fn running(lab: &Lab, members: usize, sentinels: usize) -> Group<'_> {
    running_with(lab, members, sentinels, "")
}

pub fn running_with<'lab>(
    lab: &'lab Lab,
    members: usize,
    sentinels: usize,
    config: &str,
) -> Group<'lab> {
    let group = lab.replication(members, sentinels);
    for pod in &group.pods {
        pod.add_redis_config(config);
    }
    group.start();
    settle(&group);
    fill(&group, "base");
    group
}

/// Waits until the group is ready for a failover. From 7.0 on, Sentinel can be made to ask for
/// `INFO` more often than every 10 s; the scenarios on the oldest server keep its real pace.
#[track_caller]
pub fn settle(group: &Group) {
    for sentinel in group.sentinels.iter().filter(|pod| pod.server().at_least(7, 0)) {
        sentinel.redis().run(&["SENTINEL", "DEBUG", "INFO-PERIOD", "1000"]);
    }
    group.wait_settled();
    wait_for("every replica to be electable", || {
        for pod in &group.pods {
            ensure!(priority(pod)? == "100", "{pod:?} is not");
            ensure!(memory(pod)?["handover"].is_null(), "{pod:?} is in a handover");
            // After a full sync, the volume has the old data until the AOF has been rewritten.
            // A `SAVE` is refused until the server has reaped the child of that sync.
            pod.info()?
                .expect("rdb_bgsave_in_progress", "0")?
                .expect("aof_rewrite_in_progress", "0")?
                .expect("aof_rewrite_scheduled", "0")?;
            let known = memory(pod)?["term"]["history"].to_string();
            ensure!(
                known.contains(&pod.info()?["master_replid"]),
                "{pod:?} has not recorded its sync"
            );
        }
        for sentinel in &group.sentinels {
            let replicas: Vec<_> = sentinel.connect()?.query(&["SENTINEL", "REPLICAS", GROUP])?;
            for replica in replicas.into_iter().map(Fields).filter(|it| &it["flags"] == "slave") {
                replica.expect("slave-priority", "100")?;
            }
        }
        Ok(())
    });
}

/// Writes to the one primary, and waits until every replica that it lists has the keys.
#[track_caller]
pub fn fill(group: &Group, prefix: &str) {
    let primary = group.primary();
    let mut client = primary.redis();
    let keys: Vec<_> = (0..KEYS).map(|number| format!("{prefix}:{number}")).collect();
    let pairs = keys.iter().flat_map(|key| [key.as_str(); 2]);
    client.run(&["MSET"].into_iter().chain(pairs).collect::<Vec<_>>());
    wait_for("the replicas to catch up", || {
        let replicas = client.info()?.number("connected_slaves")?;
        let acknowledged: u64 = client.query(&["WAIT", &replicas.to_string(), "500"])?;
        ensure!(acknowledged == replicas, "{acknowledged} of {replicas} have");
        Ok(())
    });
}

pub fn count(pod: &Pod, prefix: &str) -> Result<usize> {
    Ok(pod.connect()?.query::<Vec<String>>(&["KEYS", &format!("{prefix}:*")])?.len())
}

#[track_caller]
pub fn assert_all_hold(group: &Group, prefixes: &[&str]) {
    for (pod, prefix) in group.pods.iter().flat_map(|pod| prefixes.iter().map(move |it| (pod, it)))
    {
        assert_eq!(count(pod, prefix).unwrap(), KEYS, "the {prefix} keys on {pod:?}");
    }
}

pub fn priority(pod: &Pod) -> Result<String> {
    pod.connect()?.config("replica-priority")
}

/// From the volume, so that it can be read with the sidecar dead.
pub fn memory(pod: &Pod) -> Result<Value> {
    let bytes = std::fs::read(pod.data_dir().join("redis-agent.json")).context("no state file")?;
    Ok(serde_json::from_slice::<Value>(&bytes)?["replication"].take())
}

pub fn epoch(pod: &Pod) -> u64 {
    memory(pod).unwrap()["term"]["epoch"].as_u64().unwrap()
}

pub fn full_syncs(group: &Group) -> u64 {
    group.pods.iter().map(|pod| pod.info().unwrap().number("sync_full").unwrap()).sum()
}

#[track_caller]
pub fn switch_to(from: &Pod, to: &Pod) {
    from.cli(&["switchover", "--to", &to.host()]).assert_ok().assert_says("is now the primary");
}

#[track_caller]
pub fn replicate(pod: &Pod, from: &Pod) {
    pod.redis().run(&["REPLICAOF", &from.host(), &from.port().to_string()]);
}

/// The gate waits for `cause`, and goes on waiting: the pod is live, and no server runs.
#[track_caller]
pub fn assert_gated(pod: &Pod, cause: &str) {
    pod.wait_status(&format!("wait at its gate for {cause}"), |status| {
        status["launch"]["problem"]["cause"] == cause
    });
    holds_for("the gate to stay shut", A_WHILE, || {
        ensure!(pod.server_pid().is_none(), "{pod:?} started its server");
        pod.get("/livez")?.expect(200)?;
        pod.get("/readyz")?.expect(503).map(drop)
    });
}

#[track_caller]
pub fn wait_trouble(pod: &Pod, cause: &str) {
    pod.wait_status(&format!("report {cause}"), |status| {
        status["troubles"].as_array().is_some_and(|all| all.iter().any(|it| it["cause"] == cause))
    });
}

/// A client of the primary Service.
pub fn service_writer(lab: &Lab, group: &Group) -> Writer {
    Writer::start(lab.router(Route::Service(group.pods.clone())))
}

pub fn members<const N: usize>(group: &Group) -> [Pod; N] {
    group.pods.clone().try_into().unwrap()
}

/// The replica stays behind from here on. Its server must be thawed again.
pub fn freeze_and_unlink(replica: &Pod, primary: &Pod) {
    replica.signal_all(Signal::STOP);
    let mut client = primary.redis();
    client.run(&["CLIENT", "KILL", "TYPE", "replica"]);
}

/// Each directory under `set-aside/`.
pub fn copies_set_aside(pod: &Pod) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(pod.data_dir().join("set-aside")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

/// Loads the one copy that `pod` has set aside into a spare server, as the manual describes.
#[track_caller]
pub fn recover(lab: &Lab, pod: &Pod, config: &str) -> Pod {
    let [copy] = &copies_set_aside(pod)[..] else { panic!("{pod:?} has not set one copy aside") };
    let spare = lab.pod("spare");
    let mut cp = Command::new("cp");
    lab.spawn(cp.arg("-R").arg(copy.join(".")).arg(spare.data_dir())).finish().assert_ok();
    spare.add_redis_config(config).start().wait_ready();
    spare
}

/// For as long as a failover would have taken.
#[track_caller]
pub fn assert_not_elected(group: &Group, replica: &Pod) {
    group.sentinels.iter().for_each(|pod| _ = pod.wait_for_log("+sdown master"));
    holds_for("the replica to stay one", A_WHILE * 3, || {
        replica.info()?.expect("role", "slave").map(drop)
    });
}
