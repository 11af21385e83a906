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
    compare(server, 2)
}

/// With two replicas, a switchover must wait until Sentinel has seen that only one may be elected.
pub fn lease_of_three(server: &Server) -> Vec<Row> {
    compare(server, 3)
}

fn compare(server: &Server, members: usize) -> Vec<Row> {
    let (api, lab) = (ApiServer::shared(), Lab::new(server));
    let mut leased = lab.group("leased");
    (0..members).for_each(|_| drop(leased.add_member()));
    let lease = api.lease(&lab, leased.publish());
    let watched = lab.replication(members, 3);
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
    let row = |work: &str, [ours, sentinel]: [Samples; 2], target| {
        let work = format!("a Lease, {members} members: {work}");
        Row::new(work, "s", ours).beside("Sentinel", sentinel).target(target)
    };
    let mut rows =
        vec![row("`switchover` until it is done", measure(&switchover), Target::Fraction(20.0))];
    let faults = [
        ("the primary's server is killed", kill, Target::Fraction(5.0)),
        ("the primary's pod is frozen", freeze, Target::Times(1.0)),
        ("the only replica is killed", kill_replica, Target::AtMost(0.3)),
    ];
    for (work, fault, target) in faults.into_iter().filter(|_| members == 2) {
        rows.push(row(work, measure(&|it| outage(it, fault)), target));
    }
    rows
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
