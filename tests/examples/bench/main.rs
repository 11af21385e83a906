//! `scripts/bench`: the agent beside its peers, on TLS servers with a password.

mod backup;
mod changes;
mod cluster;
mod failover;
mod kubernetes;
mod measure;
mod report;
mod steady;

use std::process::ExitCode;

use redis_agent_tests::{Options, Server, agent_binary};

use self::report::Row;

const USAGE: &str = "\
usage: scripts/bench [--server NAME] [ROW...]

  rows: probe kubelet pod-cpu scrape memory idle throughput certificate launch switchover
        handover lease lease-3 form rebalance scale messages restart backup
  --server NAME   such as redis-8 or valkey (redis-7.2)";

type Benchmark = fn(&Server) -> Vec<Row>;

const BENCHMARKS: [(&str, Benchmark); 19] = [
    ("probe", steady::probe),
    ("kubelet", kubernetes::kubelet),
    ("pod-cpu", kubernetes::pod_cpu),
    ("scrape", steady::scrape),
    ("memory", steady::memory),
    ("idle", steady::idle),
    ("throughput", steady::throughput),
    ("certificate", changes::certificate),
    ("launch", changes::launch),
    ("switchover", changes::switchover),
    ("handover", kubernetes::handover),
    ("lease", failover::lease),
    ("lease-3", failover::lease_of_three),
    ("form", cluster::form),
    ("rebalance", cluster::rebalance),
    ("scale", cluster::scale),
    ("messages", cluster::messages),
    ("restart", kubernetes::restart),
    ("backup", backup::backup),
];

fn main() -> ExitCode {
    let mut options = Options::from_command_line(USAGE);
    let name: Option<String> = options.value("--server");
    let benchmarks = options.choice(&BENCHMARKS);
    let server = name.map_or_else(|| Server::preferring("redis-7.2"), |name| Server::named(&name));

    println!("{} beside {server}", agent_binary().display());
    println!("{}\n\n{}", measure::machine(), Row::HEADER);
    let mut code = ExitCode::SUCCESS;
    for (name, benchmark) in benchmarks {
        match std::panic::catch_unwind(|| benchmark(&server)) {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(_) => {
                println!("| {name} | | | | | NOT MEASURED: see the error above |");
                code = ExitCode::FAILURE;
            }
        }
    }
    code
}
