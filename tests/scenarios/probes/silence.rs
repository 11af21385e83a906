//! A healthy server that answers nothing for longer than `live_timeout`.

use anyhow::{Context, ensure};
use redis_agent_tests::*;

use super::assert_live;

/// By the sidecar's own count.
#[track_caller]
fn wait_silent_for(pod: &Pod, seconds: f64) {
    wait_for("the silence to last", || {
        let body = pod.get("/readyz")?.body;
        let length = body.split("not answered for ").nth(1).context(body.clone())?;
        ensure!(length.split(' ').next().unwrap().parse::<f64>()? > seconds, "{body}");
        Ok(())
    });
}

#[test]
fn versions_a_replica_is_live_through_the_flush_of_a_full_sync() {
    let lab = Lab::new(&Server::named("redis-6.2"));
    let (primary, replica) = (lab.pod("primary"), lab.pod("replica"));
    primary.start_bare_tls_server(&[]).redis();
    replica.add_redis_config("appendonly no\nsave \"\"").set("live_timeout", "300ms");
    let mut redis = replica.start().wait_ready().redis();
    for batch in 0..10 {
        redis.run(&["DEBUG", "POPULATE", "200000", &batch.to_string()]);
    }
    replica.wait_ready();
    redis.run(&["CONFIG", "SET", "masteruser", "default"]);
    redis.run(&["CONFIG", "SET", "masterauth", PASSWORD]);
    redis.run(&["REPLICAOF", &primary.host(), "6379"]);
    wait_silent_for(&replica, 0.3);
    assert_live(&replica);
    wait_for("the sync to end", || replica.info()?.expect("master_link_status", "up").map(drop));
}

#[test]
fn a_server_that_computes_is_live_until_it_stops() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    // The server never gets to answering BUSY.
    pod.add_redis_config("lua-time-limit 3600000").set("live_timeout", "1s");
    pod.start().wait_ready().redis().send(&["EVAL", "while true do end", "0"]);
    wait_silent_for(&pod, 1.0);
    assert_live(&pod);

    pod.signal_server(Signal::STOP);
    wait_for("/livez to fail", || pod.get("/livez")?.expect(503));
    wait_until("`probe live` to fail", || pod.cli(&["probe", "live"]).code == 1);
}

/// The agent did not start this server, so it cannot see the process, as in another container.
#[test]
fn a_full_sync_excuses_silence_where_the_process_cannot_be_seen() {
    let lab = Lab::new(&Server::newest());
    let (primary, replica) = (lab.pod("primary"), lab.pod("replica"));
    primary.start_bare_tls_server(&["--repl-diskless-sync-delay", "0"]);
    let mut redis = primary.redis();
    redis.run(&["MSET", "a", "1", "b", "2"]);
    redis.run(&["CONFIG", "SET", "rdb-key-save-delay", "30000000"]);
    replica.set("live_timeout", "1s").start_bare_tls_server(&[
        "--replicaof",
        &primary.host(),
        "6379",
    ]);
    wait_for("the sync", || replica.info()?.expect("master_sync_in_progress", "1").map(drop));
    replica.start_part(Part::Serve).wait_not_ready("not_synced");
    wait_silent_for(replica.signal_server(Signal::STOP), 1.0);
    assert_live(&replica);

    replica.signal_server(Signal::CONT).redis().run(&["REPLICAOF", "NO", "ONE"]);
    replica.wait_ready().signal_server(Signal::STOP);
    wait_for("/livez to fail", || replica.get("/livez")?.expect(503));
    wait_until("`probe live` to fail", || replica.cli(&["probe", "live"]).code == 1);
}
