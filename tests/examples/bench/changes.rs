//! How long a change takes: a new certificate, a start, a switchover.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use redis_agent_tests::*;

use crate::measure::{millis_since, poll};
use crate::report::{Row, Samples, Target};

const WRITER_PACE: Duration = Duration::from_millis(1);

pub fn certificate(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let (managed, bare) = (lab.pod("managed"), lab.pod("bare"));
    managed.start().wait_ready();
    let mut operator = bare.start_bare_tls_server(&[]).redis();
    let path = bare.tls().path("tls.crt").display().to_string();
    let swap = |pod: &Pod, then: &mut dyn FnMut()| {
        let (leaf, ca) = (lab.ca.leaf(), lab.ca.pem());
        sleep(Duration::from_millis(250));
        let start = Instant::now();
        pod.mount_tls(&leaf, &ca);
        then();
        poll(2, || {
            ensure!(served_certificate(&pod.address())? == leaf.der(), "the old one is served");
            Ok(())
        });
        millis_since(start)
    };
    let [ours, floor] = Samples::in_turns(9, || {
        let mut reload = || drop(operator.run(&["CONFIG", "SET", "tls-cert-file", &path]));
        [swap(&managed, &mut || {}), swap(&bare, &mut reload)]
    });
    let row = || Row::new("certificate swap until served", "ms", ours.clone());
    let mut rows =
        vec![row().beside("the floor, `CONFIG SET`", floor).target(Target::AtMost(50.0))];
    if let Some(valkey) =
        Server::all().pop().filter(|server| server.is_valkey && server.at_least(9, 1))
    {
        let pod = lab.pod("valkey");
        pod.set_server(&valkey).start_bare_tls_server(&["--tls-auto-reload-interval", "1"]).redis();
        rows.push(row().beside("Valkey's own reload", Samples::of(3, || swap(&pod, &mut || {}))));
    }
    rows
}

pub fn launch(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let pod = lab.pod("a");
    let until_it_answers = |start_server: &dyn Fn()| {
        let start = Instant::now();
        start_server();
        poll(1, || pod.connect()?.query::<()>(&["PING"]));
        let millis = millis_since(start);
        pod.crash().wipe();
        millis
    };
    let [ours, bare] = Samples::in_turns(11, || {
        [
            until_it_answers(&|| _ = pod.start_part(Part::Launch)),
            until_it_answers(&|| _ = pod.start_bare_tls_server(&["--appendonly", "yes"])),
        ]
    });
    vec![
        Row::new("`launch` until PING", "ms", ours)
            .beside("a bare server", bare)
            .target(Target::Added(100.0)),
    ]
}

pub fn switchover(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let group = lab.replication(2, 3);
    group.start().wait_settled();
    let [lost, pause] = Samples::in_turns(3, || {
        under_writes(&lab, &group.pods, || {
            group.primary().cli(&["switchover"]).assert_ok();
            group.wait_settled();
        })
    });
    let [peer_lost, _] = under_writes(&lab, &group.pods, || {
        let old = group.primary();
        group.all().for_each(|pod| drop(pod.cli(&["pause"]).assert_ok()));
        let mut sentinel = group.sentinels[0].redis();
        wait_for("a failover", || sentinel.query::<()>(&["SENTINEL", "FAILOVER", GROUP]));
        wait_for("the demotion", || old.info()?.expect("role", "slave").map(drop));
    });
    group.all().for_each(|pod| _ = pod.crash());
    vec![
        Row::new("switchover with Sentinel: lost", "writes", lost)
            .beside("`SENTINEL FAILOVER`", peer_lost)
            .target(Target::AtMost(0.0)),
        Row::new("switchover with Sentinel: write pause", "ms", pause)
            .beside("the floor, a nudged `FAILOVER`", floor_of_the_pause(&lab))
            .target(Target::Times(2.0)),
    ]
}

/// The writes lost, and the longest pause in ms.
fn under_writes(lab: &Lab, pods: &[Pod], change: impl FnOnce()) -> [f64; 2] {
    let writer = Writer::start_paced(lab.router(Route::Writable(pods.into())), WRITER_PACE);
    change();
    writer.wait_for_more(50);
    let written = writer.stop();
    [written.lost().len() as f64, written.longest_pause().as_secs_f64() * 1e3]
}

/// Two bare servers, with nothing but the server's own handover between them.
fn floor_of_the_pause(lab: &Lab) -> Samples {
    let mut pods = [lab.pod("bare-0"), lab.pod("bare-1")];
    for pod in &pods {
        pod.start_bare_tls_server(&["--replica-announce-ip", &pod.host(), "--appendonly", "yes"]);
        pod.redis().run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    }
    pods[1].redis().run(&["REPLICAOF", &pods[0].host(), "6379"]);
    Samples::of(5, || {
        let [mut old, mut new, mut nudge] = [&pods[0], &pods[1], &pods[1]].map(Pod::redis);
        let host = pods[1].host();
        let [_, pause] = under_writes(lab, &pods, || {
            poll(20, || old.query::<()>(&["FAILOVER", "TO", &host, "6379", "TIMEOUT", "2000"]));
            poll(1, || {
                nudge.send(&["REPLCONF", "GETACK", "*"]);
                new.fields(&["INFO", "replication"])?.expect("role", "master").map(drop)
            });
        });
        pods.swap(0, 1);
        pause
    })
}
