//! `scripts/chaos`: seeded runs of planned operations and faults, under recording writers.

mod faults;
mod ledger;
mod overlaps;
mod planned;
mod random;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use redis_agent_tests::{ApiServer, Lab, Options, Server};

use self::ledger::Totals;
use self::random::Random;
use self::world::{Timeline, Topology, World};

const USAGE: &str = "\
usage: scripts/chaos [OPTIONS] [replication] [sentinel] [cluster] [lease-2] [lease-3]

  --operations N   for each topology (500)
  --seed N         of the first round; the next round takes the next number (from the clock)
  --server NAME    such as redis-6.2 or valkey (one of all, by the round's seed)
  --only A,B       only these kinds of operation
  --jobs N         rounds at a time (3)
  --control        use plain SENTINEL FAILOVER, and pass only if the checker finds lost writes";

/// Operations on one group of pods. A failure is replayed from the start of its round.
const ROUND: usize = 25;

#[derive(Clone, Copy)]
pub struct Operation {
    run: fn(&mut World),
    needs_root: bool,
}

const fn anywhere(run: fn(&mut World)) -> Operation {
    Operation { run, needs_root: false }
}

const fn as_root(run: fn(&mut World)) -> Operation {
    Operation { run, needs_root: true }
}

const LEASE_ONLY: &str = "lose-api-server";

const OPERATIONS: [(&str, Operation); 21] = [
    ("switchover", anywhere(planned::switchover)),
    ("drain", anywhere(planned::drain)),
    ("restart-all", anywhere(planned::restart_all)),
    ("rotate-certificate", anywhere(planned::rotate_certificate)),
    ("rotate-ca", anywhere(planned::rotate_ca)),
    ("rotate-password", anywhere(planned::rotate_password)),
    ("scale", anywhere(planned::scale)),
    ("kill-agent", anywhere(faults::kill_agent)),
    ("freeze-agent", anywhere(faults::freeze_agent)),
    ("kill-agent-in-switchover", anywhere(faults::kill_agent_in_switchover)),
    ("half-written-secret", anywhere(faults::half_written_secret)),
    ("kill-server", anywhere(faults::kill_server)),
    ("freeze-server", anywhere(faults::freeze_server)),
    ("wipe-volume", anywhere(faults::wipe_volume)),
    ("drain-with-replica-away", anywhere(overlaps::drain_with_replica_away)),
    ("drain-in-slow-sync", anywhere(overlaps::drain_in_slow_sync)),
    ("kill-server-without-an-agent", anywhere(overlaps::kill_server_without_an_agent)),
    (LEASE_ONLY, anywhere(faults::lose_api_server)),
    ("new-address", as_root(faults::new_address)),
    ("partition", as_root(faults::partition)),
    ("full-disk", as_root(faults::full_disk)),
];

struct Plan {
    operations: Vec<(&'static str, Operation)>,
    servers: Vec<Server>,
    is_isolated: bool,
}

struct Round {
    topology: (&'static str, Topology),
    seed: u64,
    length: usize,
}

fn main() -> ExitCode {
    let mut options = Options::from_command_line(USAGE);
    let count: usize = options.value("--operations").unwrap_or(500);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let seed = options.value("--seed").unwrap_or(now.as_secs() % 1_000_000);
    let server: Option<String> = options.value("--server");
    let only: Option<String> = options.value("--only");
    let jobs = options.value("--jobs").unwrap_or(3_usize).max(1);
    let is_control = options.flag("--control");
    let topologies = options.choice(&Topology::ALL);
    let mut plan = Plan {
        operations: options.choose(only.iter().flat_map(|list| list.split(',')), &OPERATIONS),
        servers: server.map_or_else(Server::all, |name| vec![Server::named(&name)]),
        is_isolated: can_isolate(),
    };
    if !plan.is_isolated {
        println!("NOT RUN without root, iproute2 and nftables: new-address, partition, full-disk");
        plan.operations.retain(|(_, operation)| !operation.needs_root);
    }
    if count == 0 || plan.operations.is_empty() {
        options.refuse("there is nothing to run");
    }
    if is_control {
        return control(plan, seed);
    }

    if topologies.iter().any(|(_, it)| matches!(it, Topology::Lease(_))) {
        ApiServer::shared();
    }
    let rounds = (0..count).step_by(ROUND).zip(seed..).flat_map(|(done, seed)| {
        let length = ROUND.min(count - done);
        topologies.iter().map(move |&topology| Round { topology, seed, length })
    });
    let (rounds, results) = (Mutex::new(rounds), Mutex::new(Vec::new()));
    let next = || rounds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(round) = next() {
                    let result = play(&plan, &round);
                    results.lock().unwrap().push((round, result));
                }
            });
        }
    });
    summarise(&plan, only, results.into_inner().unwrap())
}

/// Returns what was checked, and whether the round passed.
fn play(plan: &Plan, round: &Round) -> (Totals, bool) {
    let (name, topology) = round.topology;
    let timeline = Timeline::new(format!("{name} seed {}", round.seed));
    let mut totals = Totals::default();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let server = server_of(plan, round);
        let lab = if plan.is_isolated { Lab::isolated(server) } else { Lab::new(server) };
        let mut world = World::start(&lab, topology, plan.is_isolated, &timeline);
        let mut random = Random::new(round.seed);
        // Every kind is dealt once before any comes again.
        let mut operations = plan.operations.clone();
        operations.retain(|(name, _)| *name != LEASE_ONLY || world.lease.is_some());
        assert!(!operations.is_empty(), "{LEASE_ONLY} needs a topology with a Lease");
        let deck = std::iter::repeat_with(|| random.shuffled(&operations)).flatten();
        for ((name, operation), number) in deck.take(round.length).zip(1..) {
            timeline.note(format!("#{number} {name}"));
            world.random = Random::new(round.seed << 16 | number);
            world.check(operation.run, &mut totals);
        }
    }));
    if outcome.is_err() {
        println!("\nFAILED. The timeline:\n{}", timeline.text());
    }
    (totals, outcome.is_ok())
}

fn server_of<'a>(plan: &'a Plan, round: &Round) -> &'a Server {
    &plan.servers[(round.seed % plan.servers.len() as u64) as usize]
}

fn summarise(plan: &Plan, only: Option<String>, results: Vec<(Round, (Totals, bool))>) -> ExitCode {
    let mut sums = BTreeMap::<_, Totals>::new();
    for (round, (totals, _)) in &results {
        sums.entry(round.topology.0).or_default().add(totals);
    }
    println!();
    for (topology, totals) in sums {
        println!("{topology}: {totals}");
    }
    let failed: Vec<_> = results.iter().filter(|(_, (_, passed))| !passed).collect();
    for (round, (totals, _)) in &failed {
        let only = only.as_ref().map(|list| format!(" --only {list}")).unwrap_or_default();
        println!(
            "FAILED: scripts/chaos {} --seed {} --operations {} --server {}{only}",
            round.topology.0,
            round.seed,
            totals.operations + 1,
            server_of(plan, round)
        );
    }
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Shows that the checker can fail.
fn control(plan: Plan, seed: u64) -> ExitCode {
    let operations = vec![("plain SENTINEL FAILOVER", anywhere(planned::plain_sentinel_failover))];
    let round = Round { topology: ("sentinel", Topology::Sentinel), seed, length: 1 };
    let (totals, passed) = play(&Plan { operations, ..plan }, &round);
    if passed || totals.wrongly_lost == 0 {
        println!("\nThe control FAILED: the checker found no lost write.");
        return ExitCode::FAILURE;
    }
    println!("\nThe control passed: the checker found {} lost writes.", totals.wrongly_lost);
    ExitCode::SUCCESS
}

fn can_isolate() -> bool {
    let script = "unshare --net --mount sh -c 'ip link && nft list ruleset'";
    Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}
