//! What a pod pays all day: probes, scrapes, memory and idle time.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis_agent_tests::*;

use crate::measure::*;
use crate::report::{Row, Samples, Target};

const ROUNDS: usize = 3;
const REQUESTS_A_ROUND: usize = 20;
/// Start-up work ends, and the agent's loops slow down, within this.
const WARM_UP: Duration = Duration::from_secs(3);
/// A multiple of the agent's slowest period, so that all its work is counted.
const IDLE_SPAN: Duration = Duration::from_secs(60);

/// A pod with an RSA certificate, which is cert-manager's default, and some keys.
fn typical_pod(lab: &Lab) -> Pod {
    let pod = lab.pod("a");
    pod.set_agent(Some(&unpacked_agent(lab)));
    pod.mount_tls(&lab.ca.rsa_leaf(), &lab.ca.pem()).start().wait_ready();
    lab.router(Route::Writable(vec![pod.clone()])).fill("key", 1000);
    pod
}

/// The kernel maps a file in pieces as large as it was written in. containerd writes 32 KiB.
fn unpacked_agent(lab: &Lab) -> PathBuf {
    let path = lab.dir().join("redis-agent");
    let mut file = File::options().create_new(true).write(true).mode(0o755).open(&path).unwrap();
    fs::read(agent_binary()).unwrap().chunks(32 << 10).for_each(|it| file.write_all(it).unwrap());
    path
}

pub fn agent_of(pod: &Pod) -> u32 {
    pod.pid(Part::Serve).unwrap()
}

/// Some processes, and the CPU that they use unasked.
struct Meter {
    pids: Vec<u32>,
    idle_share: f64,
}

impl Meter {
    fn new(pids: &[u32]) -> Self {
        Self { pids: pids.into(), idle_share: cpu_share(pids, Duration::from_secs(3)) }
    }

    /// Mean CPU, less the idle use, and median latency of one request over a round.
    fn round(&self, mut request: impl FnMut()) -> [f64; 2] {
        let used = || cpu_millis(&self.pids) + children_cpu_millis();
        let (before, start) = (used(), Instant::now());
        let latencies = Samples::of(REQUESTS_A_ROUND, || {
            sleep(SPACING);
            let sent = Instant::now();
            request();
            millis_since(sent)
        });
        let cpu = used() - before - self.idle_share * millis_since(start);
        [cpu / REQUESTS_A_ROUND as f64, latencies.median()]
    }
}

fn fetch(request: &Request) {
    request.send().unwrap().expect(200).unwrap();
}

pub fn probe(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let pod = typical_pod(&lab);
    let (request, cli) = (pod.request("GET", "/readyz"), pod.redis_cli_command());
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$0" "$@" ping"#]).arg(cli.get_program()).args(cli.get_args());
    shell.env("REDISCLI_AUTH", PASSWORD);
    sleep(WARM_UP);
    let meter = Meter::new(&[agent_of(&pod), pod.server_pid().unwrap()]);
    let [ours, peer] = Samples::in_turns(ROUNDS, || {
        let ours = meter.round(|| fetch(&request))[0];
        [ours, meter.round(|| assert_eq!(shell.output().unwrap().stdout, b"PONG\n"))[0]]
    });
    let row = Row::new("CPU for a readiness probe", "ms", ours);
    vec![row.beside("`sh -c 'redis-cli --tls ping'`", peer).target(Target::Fraction(20.0))]
}

pub fn scrape(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let pod = typical_pod(&lab);
    let (exporter, theirs) = lab.exporter_for(&pod);
    let ours = pod.request("GET", "/metrics");
    sleep(WARM_UP);
    let meter = Meter::new(&[agent_of(&pod), exporter.pid(), pod.server_pid().unwrap()]);
    let [cpu, latency, peer_cpu, peer_latency] = Samples::in_turns(ROUNDS, || {
        let ([a, b], [c, d]) = (meter.round(|| fetch(&ours)), meter.round(|| fetch(&theirs)));
        [a, b, c, d]
    });
    let row = |work, ours, peer, divisor| {
        Row::new(work, "ms", ours).beside("redis_exporter", peer).target(Target::Fraction(divisor))
    };
    vec![
        row("CPU for a scrape", cpu, peer_cpu, 5.0),
        row("latency of a scrape", latency, peer_latency, 4.0),
    ]
}

pub fn memory(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let pod = typical_pod(&lab);
    let (exporter, theirs) = lab.exporter_for(&pod);
    // The sidecar sheds the code of its start after 10 s, and all its periodic work recurs within 30 s.
    sleep(Duration::from_secs(45));
    let after_scrapes = |pid, request: &Request| {
        (0..1000).for_each(|_| fetch(request));
        resident_mib(pid)
    };
    let ours = pod.request("GET", "/metrics");
    let first = after_scrapes(agent_of(&pod), &ours);
    let peer = after_scrapes(exporter.pid(), &theirs);
    let [own, peers_own] = [agent_of(&pod), exporter.pid()].map(anonymous_mib);
    let last = Samples::of(9, || after_scrapes(agent_of(&pod), &ours)).0[8];
    vec![
        Row::new("resident after 1,000 scrapes", "MiB", first)
            .beside("redis_exporter", peer)
            .target(Target::Fraction(3.0)),
        Row::new("of that, heap and stacks", "MiB", own).beside("redis_exporter", peers_own),
        Row::new("resident after 10,000 scrapes", "MiB", last)
            .beside("after 1,000", first)
            .target(Target::Times(1.05)),
    ]
}

pub fn idle(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let (replication, cluster) = (lab.replication(3, 3), lab.cluster(3, 2));
    let standalone = [typical_pod(&lab)];
    replication.start();
    cluster.start().wait_settled();
    replication.wait_settled();
    sleep(WARM_UP);
    let kinds = [
        ("standalone", &standalone[..]),
        ("with Sentinel", &replication.pods),
        ("cluster", &cluster.pods),
    ];
    let percents = std::thread::scope(|scope| {
        kinds
            .map(|(_, pods)| scope.spawn(move || idle_percents(pods, IDLE_SPAN)))
            .map(|thread| thread.join().unwrap())
    });
    let row = |((kind, _), percents)| {
        Row::new(format!("idle CPU, {kind}"), "% of a core", percents).target(Target::AtMost(0.1))
    };
    kinds.into_iter().zip(percents).map(row).collect()
}

/// One sample for each pod's agent.
pub fn idle_percents(pods: &[Pod], span: Duration) -> Samples {
    let used = || pods.iter().map(|pod| cpu_millis(&[agent_of(pod)])).collect::<Vec<_>>();
    let (before, start) = (used(), Instant::now());
    sleep(span);
    let percent = |(after, before): (f64, f64)| 100.0 * (after - before) / millis_since(start);
    Samples(used().into_iter().zip(before).map(percent).collect())
}

pub fn throughput(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let pod = typical_pod(&lab);
    let mut load = Command::new(server.tool("benchmark"));
    load.args(pod.redis_cli_command().get_args()).args(["-a", PASSWORD]);
    load.args(["-t", "get", "-n", "300000", "-c", "8", "-P", "16", "--csv"]);
    let rate = || {
        let output = lab.spawn(&load).finish().assert_ok();
        let line = output.stdout.lines().find(|line| line.starts_with("\"GET\"")).unwrap();
        line.split('"').nth(3).unwrap().parse::<f64>().unwrap() / 1e3
    };
    let [watched, alone] = Samples::in_turns(7, || {
        let watched = while_watched(&pod, rate);
        pod.signal(Part::Serve, Signal::STOP);
        let alone = rate();
        pod.signal(Part::Serve, Signal::CONT);
        [watched, alone]
    });
    let row = Row::new("server throughput, probed and scraped twice a second", "k GET/s", watched);
    vec![row.beside("agent stopped", alone).target(Target::WithinNoise)]
}

fn while_watched(pod: &Pod, work: impl FnOnce() -> f64) -> f64 {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Bounded, so that a panic in `work` does not leave the scope waiting.
            for _ in (0..120).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let _ = (pod.get("/readyz"), pod.get("/metrics"));
                sleep(Duration::from_millis(500));
            }
        });
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        result
    })
}
