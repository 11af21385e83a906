//! Keeps the model honest: the same scripts run on it and on real servers, and after each command the
//! agent must read the same from both.

use std::time::Duration;

use anyhow::Result;
use redis_agent::internals::model::{Info, Topology};
use redis_agent::internals::replication::model::Server as Seen;
use redis_agent_tests::{Access, Lab, Part, Pod, Server, wait_for};

use self::Command::*;
use crate::world::{RunDir, Setup, TICK, World};

#[derive(Clone, Copy, Debug)]
enum Command {
    /// As a replica, if a primary is given.
    Start(usize, Option<usize>),
    Write(usize),
    Save(usize),
    Kill(usize),
    ReplicaOf(usize, Option<usize>),
    Failover {
        from: usize,
        to: usize,
    },
}

const SERVERS: usize = 3;

/// What the planners go by. Replication ids are numbered in the order in which they appear.
fn describe(servers: &[Option<Seen>], ids: &[String]) -> (Vec<String>, Vec<String>) {
    let mut ids = ids.to_vec();
    let mut number = |id: &String| {
        ids.iter().position(|known| known == id).unwrap_or_else(|| {
            ids.push(id.clone());
            ids.len() - 1
        })
    };
    let lines = servers.iter().flatten().map(|it| {
        let fork = it.fork().map(|fork| (number(&fork.replication_id), fork.exact, fork.offset == it.offset));
        let level: Vec<_> = servers.iter().flatten().map(|other| other.id == it.id && other.offset == it.offset).collect();
        format!(
            "primary {}, linked {}, synced {}, partial {}, placed {}, keys {}, backlog {}, id {}, fork {fork:?}, level {level:?}",
            it.is_primary(), it.link_up, it.synced, it.partial, it.link_up || it.is_primary() || it.position().is_some(), it.keys, it.has_backlog, number(&it.id),
        )
    });
    (lines.collect(), ids)
}

/// What the model shows after each command, once it has come to rest.
fn on_the_model(script: &[Command], append_only: bool) -> Vec<Vec<String>> {
    let topology = Topology::Replication;
    let setup = Setup {
        topology,
        shards: 1,
        members: SERVERS,
        sentinels: 0,
        has_lease: false,
        append_only,
        flushes_first: false,
        sync_time: TICK,
        load_time: 0,
        operator: None,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let (mut world, mut ids, mut shown) =
            (World::new(setup, 0), Vec::<String>::new(), Vec::new());
        world.pods.iter_mut().for_each(|pod| pod.run_dir = Some(RunDir::default()));
        let addresses: Vec<_> = world.pods.iter().map(|pod| pod.member.endpoint.clone()).collect();
        for (number, command) in script.iter().enumerate() {
            match *command {
                Start(pod, primary) => {
                    world.start_server(pod, primary.map(|it| addresses[it].clone()))
                }
                Write(pod) => world.write(pod, 1 << number),
                Save(pod) => world.save(pod),
                Kill(pod) => world.kill_server(pod),
                ReplicaOf(pod, primary) => {
                    world.replicate_from(pod, primary.map(|it| addresses[it].clone()))
                }
                Failover { from, to } => world.at(from).failover = Some((to, world.now() + 5000)),
            }
            for _ in 0..20 {
                tokio::time::sleep(Duration::from_millis(TICK)).await;
                world.tick();
            }
            let seen =
                (0..SERVERS).map(|pod| world.server(pod).map(|_| Seen::new(&world.info(pod))));
            let lines;
            (lines, ids) = describe(&seen.collect::<Vec<_>>(), &ids);
            shown.push(lines);
        }
        shown
    })
}

fn assert_alike(script: &[Command], append_only: bool) {
    let lab = Lab::new(&Server::newest());
    let pods: Vec<_> = (0..SERVERS).map(|number| lab.pod(&format!("m{number}"))).collect();
    let connect = |pod: &Pod| Access::default().connect(&pod.address());
    let send =
        |pod: usize, words: &[&str]| wait_for(words[0], || connect(&pods[pod])?.query::<()>(words));
    let (hosts, mut ids): (Vec<_>, Vec<String>) =
        (pods.iter().map(|pod| pod.ip().to_string()).collect(), Vec::new());
    for (number, (command, expected)) in
        script.iter().zip(on_the_model(script, append_only)).enumerate()
    {
        match *command {
            Start(pod, primary) => {
                let mut args = vec![
                    "--appendonly",
                    if append_only { "yes" } else { "no" },
                    "--replica-announce-ip",
                    &hosts[pod],
                ];
                args.extend([
                    "--repl-diskless-sync-delay",
                    "0",
                    "--repl-ping-replica-period",
                    "3600",
                ]);
                args.extend(primary.iter().flat_map(|it| ["--replicaof", &hosts[*it], "6379"]));
                pods[pod].start_bare_server(&args);
            }
            Write(pod) => send(pod, &["SET", &number.to_string(), "1"]),
            Save(pod) => send(pod, &["SAVE"]),
            Kill(pod) => _ = pods[pod].kill(Part::Launch),
            ReplicaOf(pod, Some(primary)) => send(pod, &["REPLICAOF", &hosts[primary], "6379"]),
            ReplicaOf(pod, None) => send(pod, &["REPLICAOF", "NO", "ONE"]),
            Failover { from, to } => send(from, &["FAILOVER", "TO", &hosts[to], "6379"]),
        }
        let look = |pod: &Pod| {
            let info = Info::parse(connect(pod)?.query::<String>(&["INFO"])?);
            anyhow::ensure!(
                info.is("aof_rewrite_in_progress", "0") && info.is("aof_rewrite_scheduled", "0"),
                "the AOF is being rewritten"
            );
            Ok(Seen::new(&info))
        };
        ids = wait_for(&format!("the servers to be like the model after {command:?}"), || {
            let seen =
                pods.iter().map(|pod| pod.is_running(Part::Launch).then(|| look(pod)).transpose());
            let (lines, ids) = describe(&seen.collect::<Result<Vec<_>>>()?, &ids);
            anyhow::ensure!(
                lines == expected,
                "the servers show {lines:#?}, and the model {expected:#?}"
            );
            Ok(ids)
        });
    }
}

#[test]
fn promotions_and_demotions_fork_the_history_alike() {
    let group = [Start(0, None), Write(0), Start(1, Some(0)), Start(2, Some(0)), Write(0)];
    let changes = [
        Failover { from: 0, to: 1 },
        Write(1),
        ReplicaOf(2, None),
        Write(1),
        Write(2),
        ReplicaOf(1, Some(2)),
    ];
    assert_alike(&[&group[..], &changes].concat(), false);
}

#[test]
fn a_snapshot_keeps_its_place_alike() {
    let group =
        [Start(0, None), Start(1, Some(0)), Write(0), Save(0), Write(0), Save(1), Kill(0), Kill(1)];
    assert_alike(&[&group[..], &[Start(1, Some(0)), Start(0, None), Write(0)]].concat(), false);
}

#[test]
fn an_aof_loses_its_place_alike() {
    let group = [Start(0, None), Start(1, Some(0)), Write(0), Kill(0), Kill(1)];
    let changes = [Start(1, Some(0)), ReplicaOf(1, None), Start(0, Some(1)), Write(1)];
    assert_alike(&[&group[..], &changes].concat(), true);
}
