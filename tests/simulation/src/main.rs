//! Runs the agent's own surveys, gates, reconcilers and actions against model servers, on a virtual
//! clock. docs/testing.md says what it checks and how to replay a failure.

mod agent;
mod cases;
#[cfg(feature = "servers")]
mod conformance;
mod faults;
mod history;
mod operator;
mod promises;
mod world;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use self::history::{History, Layout, PANICKED};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|it| it.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// Plays seeded histories on all cores, and fails with the first that breaks a promise, shrunk.
fn keeps_the_promises(layout: Layout, histories: u64) {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            print(panic);
        }));
    });
    let first = number("SIMULATION_SEED").unwrap_or(0);
    let end = first + number("SIMULATION_HISTORIES").unwrap_or(histories);
    let (next, failures) = (AtomicU64::new(first), Mutex::new(BTreeMap::new()));
    let play = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < end)
        {
            if let Some(violation) = History::new(layout, seed).violation() {
                failures.lock().unwrap().insert(seed, violation);
            }
        }
    };
    std::thread::scope(|threads| {
        (0..std::thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(threads.spawn(play)));
    });
    let failures = failures.into_inner().unwrap();
    failures.iter().for_each(|(seed, violation)| println!("seed {seed}: {violation}"));
    if let Some(seed) = failures.keys().next() {
        let (count, story) = (failures.len(), History::new(layout, *seed).shrink());
        panic!(
            "{count} histories fail. Replay the first with SIMULATION_SEED={seed} SIMULATION_HISTORIES=1.\n{story}"
        );
    }
}

#[test]
fn standalone_keeps_the_promises() {
    keeps_the_promises(Layout::Standalone, 50);
}

#[test]
fn replication_keeps_the_promises() {
    keeps_the_promises(Layout::Replication, 1000);
}

#[test]
fn sentinel_keeps_the_promises() {
    keeps_the_promises(Layout::Sentinel, 1800);
}

#[test]
fn lease_keeps_the_promises() {
    keeps_the_promises(Layout::Lease, 300);
}

#[test]
fn cluster_keeps_the_promises() {
    keeps_the_promises(Layout::Cluster, 500);
}

#[test]
fn large_cluster_keeps_the_promises() {
    keeps_the_promises(Layout::LargeCluster, 60);
}

#[test]
fn operator_replication_keeps_the_promises() {
    keeps_the_promises(Layout::OperatorReplication, 400);
}

#[test]
fn operator_cluster_keeps_the_promises() {
    keeps_the_promises(Layout::OperatorCluster, 60);
}

/// Histories beyond the short run, each of which once broke a promise.
#[test]
fn rare_histories_keep_the_promises() {
    let replication = [1031, 3539, 11913, 406948].map(|seed| (Layout::Replication, seed));
    let cluster = [1722, 2914, 401627].map(|seed| (Layout::Cluster, seed));
    let sentinel = [200945, 202978, 203809].map(|seed| (Layout::Sentinel, seed));
    let operator = [200095, 200218, 200245, 200458, 200793, 200999, 300002, 406644];
    let operator = [&operator[..], &[300162, 300363, 304227, 305067, 406839, 407597]].concat();
    let operator = Vec::from_iter(operator.into_iter().map(|it| (Layout::OperatorReplication, it)));
    let lease = [(Layout::Lease, 11951)];
    for (layout, seed) in [&replication[..], &sentinel, &cluster, &lease, &operator].concat() {
        assert_eq!(History::new(layout, seed).violation(), None, "{layout:?} {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for layout in [Layout::Sentinel, Layout::Cluster] {
        let (first, second) =
            (History::new(layout, 1).play(true), History::new(layout, 1).play(true));
        assert!(first == second && first.1.len() > 3, "{first:#?}");
    }
}
