//! The rows that need a real kubelet. Each is measured by a scenario of `scripts/kube-test`.

use std::process::Command;

use redis_agent_tests::{Server, agent_binary};

use crate::report::{Row, Samples, Target};

const CLIENTS: [&str; 4] = ["redis-py", "ioredis", "go-redis", "Lettuce"];

/// The `NAME=VALUE` lines that a scenario printed. A name comes once for each sample.
struct Results(Vec<(String, f64)>);

impl Results {
    fn of(scenario: &str) -> Self {
        let mut script = Command::new("scripts/kube-test");
        script.arg(scenario).env("KUBE_TEST_BINARY", agent_binary());
        let output = script.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "scripts/kube-test {scenario} failed\n{log}");
        let parse = |line: &str| {
            let (name, value) = line.split_once('=')?;
            Some((name.into(), value.parse().ok()?))
        };
        Self(String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect())
    }

    /// Of every name that starts with `prefix`.
    fn samples(&self, prefix: &str) -> Samples {
        let found = self.0.iter().filter(|(name, _)| name.starts_with(prefix));
        let values: Vec<_> = found.map(|(_, value)| *value).collect();
        assert!(!values.is_empty(), "the scenario printed no result named {prefix}");
        Samples(values)
    }

    fn sum(&self, prefix: &str) -> f64 {
        self.samples(prefix).0.iter().sum()
    }
}

pub fn kubelet(_: &Server) -> Vec<Row> {
    let results = Results::of("probe-cpu");
    let row = Row::new("node CPU for a kubelet's probe", "ms", results.samples("http_ms"));
    vec![row.beside("an exec probe", results.samples("exec_ms")).target(Target::Fraction(35.0))]
}

pub fn pod_cpu(_: &Server) -> Vec<Row> {
    let results = Results::of("pod-cpu");
    let node = |pod: &str| results.sum(&format!("{pod}.node")) - results.sum("empty.node");
    let [server, agent] = ["no-probes.server", "no-probes.sidecar"].map(|name| results.sum(name));
    let row = |work, percent: f64| Row::new(work, "% of a core", percent);
    vec![
        row("node CPU for a whole idle pod", node("chart"))
            .beside("Bitnami's probes and redis_exporter", node("peer"))
            .target(Target::Fraction(8.0)),
        row("of that, the server", server),
        row("of that, the agent and its scrapes", agent),
        row("of that, both probes", node("chart") - node("no-probes")),
        row("of that, the kubelet's and containerd's own work", node("no-probes") - server - agent),
    ]
}

pub fn handover(_: &Server) -> Vec<Row> {
    let results = Results::of("handover");
    let floor = |row: Row| row.beside("the floor, moving a Service", results.samples("floor"));
    let none = Target::AtMost(0.0);
    let mut rows = Vec::new();
    for (route, way, target) in [
        ("service", "through the Service", Target::Times(1.3)),
        ("sentinel", "through Sentinel", Target::AtMost(0.75)),
        ("cluster", "in a cluster", Target::AtMost(0.7)),
    ] {
        let gaps = |event, client| results.samples(&format!("{event}.{route}.{client}"));
        let mut add = |work: String, gaps, target| {
            let row = Row::new(work, "s", gaps).target(target);
            rows.push(if route == "service" { floor(row) } else { row });
        };
        for client in CLIENTS {
            add(format!("switchover {way}: gap for {client}"), gaps("switchover", client), target);
        }
        if route == "service" {
            let work = format!("switchover {way}: gap with a new connection for each write");
            add(work, gaps("switchover", "reconnecting"), Target::None);
        }
        let slowest = slowest(CLIENTS.map(|client| gaps("delete", client)));
        add(format!("pod deleted, {way}: gap for the slowest client"), slowest, target);
        let workers = if route == "service" { results.sum("reply.worker") } else { 0.0 };
        let replies = results.sum(&format!("reply.{route}")) + workers;
        let work = format!("handovers {way}: error replies, such as READONLY");
        rows.push(Row::new(work, "errors", replies).target(none));
    }
    let count = |work, unit, name| Row::new(format!("handovers: {work}"), unit, results.sum(name));
    rows.extend([
        count("closed or refused connections", "errors", "error."),
        count("a worker or the subscriber stopped", "times", "stopped.").target(none),
        count("lost", "writes", "lost")
            .beside("acknowledged", results.sum("acknowledged"))
            .target(none),
    ]);
    rows
}

/// For each handover, the longest of the clients' gaps.
fn slowest(clients: [Samples; 4]) -> Samples {
    let longest = |index| clients.iter().map(|gaps| gaps.0[index]).fold(0.0, f64::max);
    Samples((0..clients[0].0.len()).map(|index: usize| longest(index)).collect())
}

pub fn restart(_: &Server) -> Vec<Row> {
    let results = Results::of("node-restart");
    let row = |(until, name)| {
        Row::new(
            format!("a cluster restarts on new IPs: {until}"),
            "s",
            results.samples(&format!("lookup.{name}")),
        )
        .beside("with DNS alone", results.samples(&format!("dns.{name}")))
        .target(Target::AtMost(5.0))
    };
    [("until every primary serves", "servers"), ("until a client writes", "client")].map(row).into()
}
