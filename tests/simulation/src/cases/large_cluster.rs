//! Clusters that are large enough to be formed by their first member.

use std::time::Duration;

use redis_agent::internals::model::Topology;
use tokio::time::sleep;

use super::setup;
use crate::history::{Run, is_settled, simulate};
use crate::number;
use crate::world::Setup;

fn of(nodes: usize) -> Setup {
    Setup { shards: nodes / 2, ..setup(Topology::Cluster, 2, 0) }
}

async fn settle(run: &Run) {
    assert!(run.until(300_000, is_settled).await, "{:?}", run.0.borrow().causes());
    assert_eq!(run.0.borrow().ledger.violation, None);
}

/// The mean for an agent since the last call.
fn take_messages(run: &Run) -> u64 {
    let pods = &mut run.0.borrow_mut().pods;
    pods.iter_mut().map(|pod| std::mem::take(&mut pod.messages)).sum::<u64>() / pods.len() as u64
}

/// `scripts/bench` sets the size, and reads the line that this prints.
#[test]
fn forming_and_healing_take_each_agent_a_few_surveys() {
    let nodes = number("SIMULATION_NODES").unwrap_or(14);
    simulate(of(nodes as usize), 0, async |run| {
        settle(run).await;
        sleep(Duration::from_secs(10)).await;
        let to_form = take_messages(run);

        run.0.borrow_mut().crash(2);
        assert!(run.until(300_000, |world| world.is_primary(3)).await);
        run.agent(2).start();
        settle(run).await;
        sleep(Duration::from_secs(10)).await;
        let to_heal = take_messages(run);
        println!("messages: form={to_form} heal={to_heal}");
        let survey = 2 * (nodes - 1);
        assert!(nodes < 14 || to_form < 6 * survey, "{to_form} messages, at {survey} a survey");
    });
}

#[test]
fn it_forms_whenever_the_founder_or_another_member_crashes() {
    for (pod, millis) in [0, 1, 4].into_iter().flat_map(|pod| [100, 500, 1500].map(|at| (pod, at)))
    {
        simulate(of(14), millis, async |run| {
            sleep(Duration::from_millis(millis)).await;
            run.0.borrow_mut().crash(pod);
            sleep(Duration::from_secs(3)).await;
            run.agent(pod).start();
            settle(run).await;
        });
    }
}
