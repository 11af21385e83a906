//! Sentinels under their agents. Most data servers here run bare, so that only the Sentinels'
//! agents can account for what happens.

mod certificates;
mod membership;
mod monitoring;

use anyhow::{Result, ensure};
use redis_agent_tests::*;

/// A primary (the last member, so that the order of `peers` cannot find it) with its replicas.
fn bare_group(lab: &Lab, members: usize, sentinels: usize) -> Group<'_> {
    let group = lab.replication(members, sentinels);
    let primary = group.pods.last().unwrap();
    for pod in &group.pods {
        start_bare(pod, (pod != primary).then_some(primary));
    }
    // Sentinel looks for new replicas only every 10 s.
    wait_for("the replicas to attach", || {
        primary.info()?.expect("connected_slaves", &(members - 1).to_string()).map(drop)
    });
    group.sentinels.iter().for_each(start_sentinel);
    wait_watching(&group, primary);
    group
}

fn start_bare(pod: &Pod, primary: Option<&Pod>) {
    let (host, followed) = (pod.host(), primary.map(Pod::host));
    let mut args = vec!["--replica-announce-ip", &host, "--repl-diskless-sync-delay", "0"];
    args.extend(followed.iter().flat_map(|host| ["--replicaof", host, "6379"]));
    pod.start_bare_tls_server(&args);
}

fn start_sentinel(sentinel: &Pod) {
    sentinel.set("sentinel_user", "default").start();
}

fn view(sentinel: &Pod) -> Result<Fields> {
    Ok(Fields(sentinel.connect()?.query(&["SENTINEL", "MASTER", GROUP])?))
}

fn run_id(pod: &Pod) -> String {
    wait_for("a run id", || Ok(pod.info()?["run_id"].to_owned()))
}

/// Every Sentinel names `primary`, and knows exactly the group's other pods.
#[track_caller]
fn wait_watching(group: &Group, primary: &Pod) {
    for sentinel in &group.sentinels {
        wait_for(&format!("{sentinel:?} to watch the whole group"), || {
            view(sentinel)?
                .expect("ip", &primary.host())?
                .expect("flags", "master")?
                .expect("num-slaves", &(group.pods.len() - 1).to_string())?
                .expect("num-other-sentinels", &(group.sentinels.len() - 1).to_string())?;
            sentinel.get("/readyz")?.expect(200).map(drop)
        });
    }
}

/// Kills the primary of two members, and waits until every Sentinel names the other.
#[track_caller]
fn fail_over(group: &Group, from: &Pod) -> Pod {
    let heir = group.others(from).remove(0);
    wait_for("the replica to be in sync", || {
        heir.info()?.expect("master_link_status", "up").map(drop)
    });
    from.crash();
    for sentinel in &group.sentinels {
        wait_for("the failover", || view(sentinel)?.expect("ip", &heir.host()).map(drop));
    }
    heir
}

fn has_trouble(status: &serde_json::Value, cause: &str) -> bool {
    status["troubles"].as_array().is_some_and(|all| all.iter().any(|one| one["cause"] == cause))
}

/// The date and time of a line of a server's log, in a form that sorts within a month.
fn logged_at(line: &str) -> String {
    line.split(' ').skip(1).take(4).collect()
}
