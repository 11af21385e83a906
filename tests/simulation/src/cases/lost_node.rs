//! Whole nodes go. In replication, node N holds member N and Sentinel N.

use std::time::Duration;

use redis_agent::internals::model::{Role, Topology};
use tokio::time::sleep;

use super::formed;
use crate::history::Run;
use crate::world::World;

fn pods_of(run: &Run, node: usize) -> Vec<usize> {
    let members = run.0.borrow().setup.members;
    (node < members).then_some(node).into_iter().chain([members + node]).collect()
}

fn power_off(run: &Run, node: usize) {
    for pod in pods_of(run, node) {
        run.0.borrow_mut().crash(pod);
        run.0.borrow_mut().delete_pod(pod);
    }
}

fn power_on(run: &Run, node: usize) {
    pods_of(run, node).into_iter().for_each(|pod| run.agent(pod).start());
}

fn writable(world: &World) -> Vec<usize> {
    let takes_writes = |pod: &usize| {
        world.health(*pod).is_some_and(|it| it.role == Some(Role::Primary))
            && world.server(*pod).is_some_and(|it| it.paused_until <= world.now())
    };
    world.data_pods().filter(takes_writes).collect()
}

async fn primary_within_two_minutes(run: &Run) -> Option<usize> {
    run.until(120_000, |world| !writable(world).is_empty()).await;
    assert_eq!(run.0.borrow().ledger.violation, None);
    writable(&run.0.borrow()).pop()
}

#[test]
fn any_two_nodes_serve_after_a_power_loss_and_the_third_follows() {
    for (members, absent) in [(2, 0), (2, 1), (2, 2), (3, 0), (3, 1), (3, 2)] {
        formed(Topology::Replication, members, 3, async |run| {
            (0..3).for_each(|node| power_off(run, node));
            (0..3).filter(|node| *node != absent).for_each(|node| power_on(run, node));
            let primary = primary_within_two_minutes(run).await;
            assert_eq!(primary, Some(usize::from(absent == 0)), "{members} without {absent}");
            power_on(run, absent);
            assert!(run.until(120_000, |world| world.unsettled(0).is_none()).await);
            let has_set_aside = !run.0.borrow().pods[0].volume.set_aside.is_empty();
            assert_eq!(has_set_aside, absent == 0, "{members} without {absent}");
        });
    }
}

#[test]
fn a_replica_that_stopped_earlier_never_replaces_a_silent_primary() {
    for is_drained in [true, false] {
        formed(Topology::Replication, 2, 3, async |run| {
            if is_drained {
                run.agent(1).drain_and_delete().await;
            } else {
                power_off(run, 1);
                sleep(Duration::from_secs(10)).await;
            }
            (0..3).for_each(|node| power_off(run, node));
            (1..3).for_each(|node| power_on(run, node));
            assert_eq!(primary_within_two_minutes(run).await, None, "drained: {is_drained}");
        });
    }
}

#[test]
fn a_primary_is_fenced_only_without_both_the_sentinels_and_a_replica() {
    for (down, serves) in
        [(&[3, 4, 5][..], true), (&[1, 2], true), (&[1, 3], true), (&[1, 3, 4], false)]
    {
        formed(Topology::Replication, 3, 3, async |run| {
            down.iter().for_each(|pod| run.0.borrow_mut().delete_pod(*pod));
            let stops = run.until(20_000, |world| world.server(0).unwrap().paused_until > 0).await;
            assert_eq!(stops, !serves, "{down:?}");
            sleep(Duration::from_secs(10)).await;
            assert_eq!(writable(&run.0.borrow()) == [0], serves, "{down:?}");
            down.iter().for_each(|pod| run.agent(*pod).start());
            assert!(primary_within_two_minutes(run).await.is_some(), "{down:?}");
        });
    }
}

#[test]
fn a_cluster_elects_a_restarted_replica_only_if_it_stopped_with_its_primary() {
    for replica_stops in ["together", "earlier", "drained"] {
        formed(Topology::Cluster, 2, 0, async |run| {
            match replica_stops {
                "drained" => run.agent(1).drain_and_delete().await,
                "earlier" => {
                    run.0.borrow_mut().delete_pod(1);
                    sleep(Duration::from_secs(30)).await;
                }
                _ => {}
            }
            for pod in 0..6 {
                run.0.borrow_mut().crash(pod);
                run.0.borrow_mut().delete_pod(pod);
            }
            (1..6).for_each(|pod| run.agent(pod).start());
            let is_elected = run.until(120_000, |world| world.is_primary(1)).await;
            assert_eq!(is_elected, replica_stops == "together", "{replica_stops}");
            run.agent(0).start();
            assert!(run.until(120_000, |world| world.unsettled(0).is_none()).await);
            assert_eq!(run.0.borrow().ledger.violation, None);
        });
    }
}
