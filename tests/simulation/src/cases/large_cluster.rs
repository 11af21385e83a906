//! Clusters that are large enough to be formed by their first member.

use std::time::Duration;

use redis_agent::internals::model::{Settings, Topology};
use tokio::time::sleep;

use super::setup;
use crate::history::{Run, is_settled, simulate};
use crate::number;
use crate::world::{Setup, World};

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
fn forming_and_healing_take_an_agent_few_messages() {
    let nodes = number("SIMULATION_NODES").unwrap_or(40);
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
        assert!(to_form.max(to_heal) < 120, "the number of messages grows with the size");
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

/// The failover puts half of the primaries on node 0, and only the second shard can move one away.
#[test]
fn a_shard_that_saw_no_change_is_asked_to_spread_the_primaries() {
    simulate(of(16), 0, async |run| {
        let start_on = |pod: usize, node: char| {
            run.0.borrow_mut().delete_pod(pod);
            let mut settings = Settings::clone(&run.0.borrow().pods[pod].settings);
            (settings.group.placement.node, settings.group.spread_primaries) =
                (Some(node.into()), true);
            run.0.borrow_mut().pods[pod].settings = settings.into();
            run.agent(pod).start();
        };
        let nodes = ["10", "05", "00", "00", "12", "23", "34", "45"].concat();
        nodes.chars().enumerate().for_each(|(pod, node)| start_on(pod, node));
        settle(run).await;
        sleep(Duration::from_secs(10)).await;
        run.0.borrow_mut().crash(0);
        assert!(run.until(60_000, |world| world.is_primary(1)).await);
        start_on(0, '0');
        let hands_over = |world: &World| {
            world.pods[2].sidecar.as_ref().is_some_and(|it| it.assessment.spread_to.is_some())
        };
        assert!(run.until(60_000, hands_over).await, "{:?}", run.0.borrow().causes());
    });
}
