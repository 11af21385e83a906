//! Forming and rebalancing a cluster, at the usual size and at ten times that.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use redis_agent_tests::*;

use crate::measure::{anonymous_mib, millis_since, poll, resident_mib};
use crate::report::{Row, Samples, Target};
use crate::steady::{agent_of, idle_percents};

const KEYS: usize = 200_000;
/// By then the agents have closed the connections that forming needed.
const UNTIL_IDLE: Duration = Duration::from_secs(65);
const SIMULATED_NODES: [u32; 2] = [16, 1000];
/// The servers' default. A big cluster on a small machine needs it, as gossip grows with its inverse.
const NODE_TIMEOUT: &str = "15000";

fn cluster_of(lab: &Lab, shards: usize, pods_per_shard: usize) -> Group<'_> {
    let group = lab.cluster(shards, pods_per_shard);
    group
        .pods
        .iter()
        .for_each(|pod| _ = pod.add_redis_config(&format!("cluster-node-timeout {NODE_TIMEOUT}")));
    group
}

fn start_bare(pod: &Pod) {
    let options = [
        ["--cluster-enabled", "yes"],
        ["--cluster-node-timeout", NODE_TIMEOUT],
        ["--cluster-announce-ip", &pod.host()],
        ["--repl-diskless-sync-delay", "0"],
        ["--appendonly", "yes"],
    ];
    pod.start_bare_tls_server(options.as_flattened());
}

fn redis_cli_cluster(pod: &Pod, words: &[&str]) {
    pod.redis_cli(&[&["--cluster"], words, &["--cluster-yes"]].concat()).assert_ok();
}

fn create_with_redis_cli(pods: &[Pod], replicas: &str) {
    pods.iter().for_each(start_bare);
    pods.iter().for_each(|pod| drop(poll(1, || pod.connect())));
    let addresses: Vec<_> = pods.iter().map(Pod::address).collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    redis_cli_cluster(
        &pods[0],
        &[&["create"], &addresses[..], &["--cluster-replicas", replicas]].concat(),
    );
}

/// The same test for both sides: every node is ok and knows all, and every replica has synced.
fn wait_formed(pods: &[Pod], replicas: usize) {
    let mut nodes: Vec<_> = pods.iter().map(|pod| poll(20, || pod.connect())).collect();
    let is_synced_replica = |node: &mut Connection| -> Result<usize> {
        let known = pods.len().to_string();
        node.fields(&["CLUSTER", "INFO"])?
            .expect("cluster_state", "ok")?
            .expect("cluster_known_nodes", &known)?;
        Ok((&node.fields(&["INFO", "replication"])?["master_link_status"] == "up").into())
    };
    poll(4 * pods.len() as u64, || {
        let synced = nodes.iter_mut().map(is_synced_replica).sum::<Result<usize>>()?;
        ensure!(synced == replicas, "{synced} replicas have synced");
        Ok(())
    });
}

fn seconds_to_form(group: &Group, start: impl FnOnce(&Group)) -> f64 {
    let began = Instant::now();
    start(group);
    wait_formed(&group.pods, group.pods.len() / 2);
    millis_since(began) / 1e3
}

pub fn form(server: &Server) -> Vec<Row> {
    let seconds = |start: fn(&Group)| seconds_to_form(&cluster_of(&Lab::new(server), 3, 2), start);
    let [ours, peer] = Samples::in_turns(3, || {
        [
            seconds(|group| _ = group.start()),
            seconds(|group| create_with_redis_cli(&group.pods, "1")),
        ]
    });
    let row = Row::new("3x2 cluster, from start to all synced", "s", ours);
    vec![row.beside("`redis-cli --cluster create`", peer).target(Target::Times(1.0))]
}

/// Each primary tries every key, and keeps those of its own slots.
fn populate(primaries: &[Pod], keys: usize) {
    const SCRIPT: &str =
        "for i = ARGV[1], ARGV[2] do redis.pcall('SET', 'key:' .. i, string.rep('x', 32)) end";
    for pod in primaries {
        let mut redis = pod.redis();
        for first in (0..keys).step_by(50_000) {
            redis.run(&["EVAL", SCRIPT, "0", &first.to_string(), &(first + 49_999).to_string()]);
        }
    }
    assert_eq!(key_count(primaries), keys);
}

fn key_count(pods: &[Pod]) -> usize {
    pods.iter().map(|pod| pod.redis().query::<usize>(&["DBSIZE"]).unwrap()).sum()
}

/// From `begin` until the fourth pod, which has joined with no slots, owns a quarter of them.
fn seconds_to_rebalance(pods: &[Pod], keys: usize, begin: impl FnOnce()) -> f64 {
    wait_formed(pods, 0);
    let mut newcomer = pods[3].redis();
    assert_eq!(newcomer.slot_count().unwrap(), 0);
    let start = Instant::now();
    begin();
    poll(10, || {
        ensure!(newcomer.slot_count()? == 4096, "it has not got its share");
        Ok(())
    });
    let seconds = millis_since(start) / 1e3;
    wait_until("every key to be on one node", || key_count(pods) == keys);
    seconds
}

fn rebalance_by_agents(server: &Server, keys: usize) -> f64 {
    let lab = Lab::new(server);
    let mut group = cluster_of(&lab, 3, 1);
    group.start().wait_settled();
    populate(&group.pods, keys);
    let newcomer = group.add_to_shard("s3");
    newcomer.add_redis_config(&format!("cluster-node-timeout {NODE_TIMEOUT}"));
    // So that the move starts when it is asked for, as it does for the peer.
    group.pods.iter().for_each(|pod| _ = pod.set("auto_join", false));
    group.publish();
    group.pods[..3].iter().for_each(|pod| drop(pod.cli(&["reload"]).assert_ok()));
    newcomer.start().wait_ready().cli(&["join"]).assert_ok();
    let mut caller = None;
    let seconds = seconds_to_rebalance(&group.pods, keys, || {
        caller = Some(newcomer.spawn_cli(&["rebalance"]))
    });
    caller.unwrap().finish().assert_ok();
    seconds
}

fn rebalance_by_redis_cli(server: &Server) -> f64 {
    let lab = Lab::new(server);
    let pods = cluster_of(&lab, 4, 1).pods;
    create_with_redis_cli(&pods[..3], "0");
    start_bare(&pods[3]);
    wait_formed(&pods[..3], 0);
    populate(&pods[..3], KEYS);
    for pod in &pods[..3] {
        pods[3].redis().run(&["CLUSTER", "MEET", &pod.host(), "6379"]);
    }
    seconds_to_rebalance(&pods, KEYS, || {
        redis_cli_cluster(
            &pods[0],
            &["rebalance", &pods[0].address(), "--cluster-use-empty-masters"],
        );
    })
}

pub fn rebalance(server: &Server) -> Vec<Row> {
    let is_atomic = |server: &Server| {
        if server.is_valkey { server.at_least(9, 0) } else { server.at_least(8, 4) }
    };
    let mut servers = vec![server.clone()];
    servers.extend(Some(Server::newest()).filter(|newest| is_atomic(newest) && !is_atomic(server)));
    let row = |server: Server| {
        let (kind, divisor) =
            if is_atomic(&server) { ("atomic", 30.0) } else { ("in batches", 5.0) };
        let ours = Samples::of(2, || rebalance_by_agents(&server, KEYS));
        Row::new(format!("3 to 4 shards, 200,000 keys, {kind} ({server})"), "s", ours)
            .beside("`redis-cli --cluster rebalance`", rebalance_by_redis_cli(&server))
            .target(Target::Fraction(divisor))
    };
    servers.into_iter().map(row).collect()
}

pub fn scale(server: &Server) -> Vec<Row> {
    let [small, large] = [3, 30].map(|shards| {
        let lab = Lab::new(server);
        let group = cluster_of(&lab, shards, 2);
        let began = Instant::now();
        let formed = seconds_to_form(&group, |group| _ = group.start());
        group.pods.iter().for_each(|pod| drop(poll(100, || pod.get("/readyz")?.expect(200))));
        let ready = millis_since(began) / 1e3;
        sleep(UNTIL_IDLE);
        let idle = idle_percents(&group.pods, Duration::from_secs(10));
        let each =
            |mib: fn(u32) -> f64| Samples(group.pods.iter().map(agent_of).map(mib).collect());
        [formed.into(), ready.into(), idle, each(anonymous_mib), each(resident_mib)]
    });
    let by_redis_cli = seconds_to_form(&cluster_of(&Lab::new(server), 30, 2), |group| {
        create_with_redis_cli(&group.pods, "1")
    });
    let forming = Row::new("60 nodes: forming", "s", large[0].clone())
        .beside("`redis-cli --cluster create`", by_redis_cli)
        .target(Target::Times(1.0));
    let kinds = [
        ("forming", "s", Target::Times(10.0)),
        ("until every pod is ready", "s", Target::None),
        ("idle CPU of an agent", "% of a core", Target::Times(10.0)),
        ("private memory of an agent", "MiB", Target::Times(1.5)),
        ("resident memory of an agent", "MiB", Target::Times(10.0)),
    ];
    let row = |((work, unit, target), (large, small))| {
        Row::new(format!("60 nodes: {work}"), unit, large).beside("6 nodes", small).target(target)
    };
    let mut rows: Vec<_> = kinds.into_iter().zip(large.into_iter().zip(small)).map(row).collect();
    rows.insert(0, forming);
    rows.push(
        Row::new("3 to 4 shards, 2 million keys", "s", rebalance_by_agents(server, 10 * KEYS))
            .beside("200,000 keys", rebalance_by_agents(server, KEYS))
            .target(Target::Times(10.0)),
    );
    rows
}

/// The requests that an agent sends in the simulation, to form a cluster and to heal it.
fn simulated_messages(nodes: u32) -> [f64; 2] {
    let mut script = Command::new("scripts/simulate");
    let output = script.args(["--messages", &nodes.to_string()]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    let count =
        |name| printed.split_whitespace().find_map(|it| it.strip_prefix(name)?.parse().ok());
    ["form=", "heal="].map(|name| count(name).unwrap())
}

pub fn messages(_: &Server) -> Vec<Row> {
    let [few, many] = SIMULATED_NODES;
    let counts = simulated_messages(many).into_iter().zip(simulated_messages(few));
    let logarithmic = (f64::from(many).log(few.into()) * 10.0).round() / 10.0;
    let row = |(work, (large, small)): (&str, (f64, f64))| {
        Row::new(
            format!("{many} simulated nodes: an agent's messages to {work}"),
            "messages",
            large,
        )
        .beside(format!("{few} nodes"), small)
        .target(Target::Times(logarithmic))
    };
    ["form", "heal"].into_iter().zip(counts).map(row).collect()
}
