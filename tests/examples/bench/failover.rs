//! For how long writes stop under a Lease, beside Sentinel with its defaults.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use redis_agent_tests::*;

use crate::report::{Row, Samples, Target};

const WRITER_PACE: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_millis(100);

/// Starts a fault, and returns what ends it.
type Fault = fn(&Pod, &Pod) -> Box<dyn FnOnce()>;

pub fn lease(server: &Server) -> Vec<Row> {
    let (api, lab) = (ApiServer::shared(), Lab::new(server));
    let mut leased = lab.group("leased");
    (0..2).for_each(|_| drop(leased.add_member()));
    let lease = api.lease(&lab, leased.publish());
    let watched = lab.replication(2, 3);
    for pod in watched.all() {
        pod.unset("sentinel_down_after").unset("sentinel_failover_timeout");
    }
    let groups = [leased.start(), watched.start()];
    let measure = |seconds: &dyn Fn(&Group) -> f64| {
        Samples::in_turns(3, || {
            wait_for("the Lease", || lease.settled(&leased));
            let ours = seconds(groups[0]);
            // Sentinel must have read the replica's priority, and be past its latest failover.
            groups[1].wait_settled();
            sleep(Duration::from_secs(12));
            [ours, seconds(groups[1].wait_settled())]
        })
    };
    let kill: Fault = |primary, _| {
        let pod = primary.kill(Part::Launch).clone();
        Box::new(move || _ = pod.start_part(Part::Launch))
    };
    let freeze: Fault = |primary, _| {
        let pod = primary.signal_all(Signal::STOP).clone();
        Box::new(move || _ = pod.signal_all(Signal::CONT))
    };
    let kill_replica: Fault = |_, replica| {
        let pod = replica.kill(Part::Launch).clone();
        Box::new(move || _ = pod.start_part(Part::Launch))
    };
    let switchover = |group: &Group| {
        let (primary, start) = (group.primary(), Instant::now());
        primary.cli(&["switchover"]).assert_ok();
        start.elapsed().as_secs_f64()
    };
    let rows = [
        ("the primary's server is killed", measure(&|it| outage(it, kill)), Target::Fraction(5.0)),
        ("the primary's pod is frozen", measure(&|it| outage(it, freeze)), Target::Times(1.0)),
        ("`switchover` until it is done", measure(&switchover), Target::Fraction(20.0)),
        (
            "the only replica is killed",
            measure(&|it| outage(it, kill_replica)),
            Target::AtMost(0.3),
        ),
    ];
    let row = |(work, [ours, sentinel], target): (&str, [Samples; 2], _)| {
        Row::new(format!("with a Lease: {work}"), "s", ours)
            .beside("Sentinel", sentinel)
            .target(target)
    };
    rows.map(row).into()
}

/// The longest time without a write. Each member has a writer, so no client's timeout counts.
fn outage(group: &Group, fault: Fault) -> f64 {
    let primary = group.primary();
    let replica = group.others(&primary).remove(0);
    let until = |pod: &Pod, is_over: &(dyn Fn() -> bool + Sync)| {
        let (access, mut link, mut acks) = (pod.access().with_timeout(PATIENCE), None, Vec::new());
        let start = Instant::now();
        while !is_over() && start.elapsed() < Duration::from_secs(120) {
            link = link.or_else(|| access.connect(&pod.address()).ok());
            match link.as_mut().map(|it| it.query::<()>(&["SET", "a", "b"])) {
                Some(Ok(())) => acks.push(Instant::now()),
                Some(Err(error))
                    if !["READONLY", "ReadOnly", "NOREPLICAS"]
                        .iter()
                        .any(|it| format!("{error:#}").contains(it)) =>
                {
                    link = None
                }
                _ => {}
            }
            sleep(WRITER_PACE);
        }
        acks
    };
    let is_over = AtomicBool::new(false);
    let check = || is_over.load(Ordering::Relaxed);
    std::thread::scope(|scope| {
        let writers = [&primary, &replica].map(|pod| scope.spawn(|| until(pod, &check)));
        sleep(Duration::from_millis(500));
        let end = fault(&primary, &replica);
        sleep(Duration::from_secs(9));
        wait_until("a primary", || {
            let accepts = |pod: &Pod| {
                pod.access()
                    .with_timeout(PATIENCE)
                    .connect(&pod.address())?
                    .query::<()>(&["SET", "a", "b"])
            };
            group.pods.iter().any(|pod| accepts(pod).is_ok())
        });
        sleep(Duration::from_millis(200));
        is_over.store(true, Ordering::Relaxed);
        let mut acks: Vec<_> = writers.into_iter().flat_map(|it| it.join().unwrap()).collect();
        end();
        acks.sort();
        acks.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap().as_secs_f64()
    })
}
