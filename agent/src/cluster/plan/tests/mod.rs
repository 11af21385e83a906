//! The planners against a model cluster: from any state that faults lead to, they converge and
//! never drop a key.

mod agent;
mod copies;
mod election;
mod node;
mod switchover;
mod world;

use std::time::Duration;

use proptest::prelude::*;

use self::world::{Data, Phase, World};
use super::promote;
use crate::model::cluster::{SlotSet, seeded};
use crate::model::state::cluster::ClusterState;

/// Each names a pod. An agent keeps nothing in memory between passes, so stopping one anywhere is
/// the same as not running it.
#[derive(Clone, Copy, Debug)]
enum Event {
    Agent(usize),
    Ping(usize),
    Replicate(usize),
    TimeOut(usize),
    Write(usize),
    /// Everything that runs gets one turn.
    Round,
    Crash(usize),
    NewAddress(usize),
    SwapAddresses(usize, usize),
    LoseNodesFile(usize),
    LoseData(usize),
    LoseVolume(usize),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let pod = || 0..36usize;
    let event = prop_oneof![
        12 => pod().prop_map(Event::Agent),
        4 => pod().prop_map(Event::Ping),
        4 => pod().prop_map(Event::Replicate),
        2 => pod().prop_map(Event::TimeOut),
        3 => pod().prop_map(Event::Write),
        3 => Just(Event::Round),
        1 => pod().prop_map(Event::Crash),
        1 => pod().prop_map(Event::NewAddress),
        1 => (pod(), pod()).prop_map(|(a, b)| Event::SwapAddresses(a, b)),
        1 => pod().prop_map(Event::LoseNodesFile),
        1 => pod().prop_map(Event::LoseData),
        1 => pod().prop_map(Event::LoseVolume),
    ];
    prop::collection::vec(event, 0..120)
}

fn has_every_write(world: &World, pod: usize) -> bool {
    let (shard, data) = (world.pods[pod].shard, world.pods[pod].data);
    world.acknowledged[shard] == 0 || data == Data { shard, writes: world.acknowledged[shard] }
}

/// Whether another member of its shard has everything that this pod may lose.
fn is_spare(world: &World, pod: usize) -> bool {
    (0..world.pods.len()).any(|other| {
        let mate = &world.pods[other];
        let is_member = mate.table.as_ref().is_some_and(|table| {
            table.me().serves_slots()
                || table.primary().is_some_and(|primary| primary.serves_slots())
        });
        other != pod
            && mate.shard == world.pods[pod].shard
            && is_member
            && has_every_write(world, other)
    })
}

fn apply(world: &mut World, event: Event) {
    let count = world.pods.len();
    match event {
        Event::Agent(pod) => drop(agent::pass(world, pod % count)),
        Event::Ping(pod) => world.ping(pod % count),
        Event::Replicate(pod) => world.replicate(pod % count),
        Event::TimeOut(pod) => world.time_out(pod % count),
        Event::Write(pod) => {
            world.write(world.pods[pod % count].shard);
            (0..count).for_each(|pod| agent::take_note(world, pod));
        }
        Event::Round => {
            world.now = world.now + Duration::from_secs(3);
            for pod in
                (0..count).filter(|pod| world.pods[*pod].phase != Phase::Gone).collect::<Vec<_>>()
            {
                [Event::Agent(pod), Event::Ping(pod), Event::Replicate(pod)]
                    .into_iter()
                    .for_each(|e| apply(world, e));
            }
        }
        Event::Crash(pod) => world.stop(pod % count),
        Event::NewAddress(pod) => {
            world.stop(pod % count);
            world.pods[pod % count].place = world.new_place();
        }
        Event::SwapAddresses(a, b) => {
            let (a, b) = (a % count, b % count);
            world.stop(a);
            world.stop(b);
            (world.pods[a].place, world.pods[b].place) = (world.pods[b].place, world.pods[a].place);
        }
        Event::LoseNodesFile(pod) | Event::LoseData(pod) | Event::LoseVolume(pod) => {
            let pod = pod % count;
            if is_spare(world, pod) {
                world.stop(pod);
                let pod = &mut world.pods[pod];
                match event {
                    Event::LoseNodesFile(_) => pod.table = None,
                    Event::LoseData(_) => pod.data = Data::default(),
                    _ => {
                        (pod.table, pod.data, pod.persisted) =
                            (None, Data::default(), ClusterState::default())
                    }
                }
            }
        }
    }
    for (shard, writes) in world.acknowledged.iter().enumerate() {
        let kept =
            (0..count).any(|pod| world.pods[pod].shard == shard && has_every_write(world, pod));
        assert!(kept, "{event:?} lost the last copy of the {writes} writes to shard {shard}");
    }
}

/// Runs every pod until no agent has anything to do. Where one says that the majority is gone, a
/// person follows its advice.
fn converge(world: &mut World) {
    let mut waits = Vec::new();
    for round in 0..60 {
        apply(world, Event::Round);
        waits =
            (0..world.pods.len()).filter_map(|pod| Some((pod, agent::pass(world, pod)?))).collect();
        if waits.is_empty() {
            return;
        }
        (0..world.pods.len()).for_each(|pod| apply(world, Event::TimeOut(pod)));
        if round > 20 && waits.iter().any(|(_, problem)| problem.cause.to_string() == "no_majority")
        {
            for pod in 0..world.pods.len() {
                let survey = agent::survey(world, pod);
                let Some((peer, server)) = survey.answering().find(|(peer, _)| peer.is_me) else {
                    continue;
                };
                if let Ok(Some(step)) = promote::step(&survey, peer, server, true) {
                    world.obey(pod, &step);
                }
            }
        }
    }
    panic!(
        "no convergence: {waits:#?}\n{:#?}",
        world.pods.iter().map(|p| (p.data, &p.phase, &p.table)).collect::<Vec<_>>()
    );
}

fn assert_one_whole_cluster(world: &mut World) {
    apply(world, Event::Round);
    let servers: Vec<_> = world.pods.iter().map(|pod| pod.server().unwrap()).collect();
    for (index, (pod, server)) in world.pods.iter().zip(&servers).enumerate() {
        assert!(has_every_write(world, index), "pod {index} has {:?}", pod.data);
        assert_eq!(server.nodes.iter().count(), servers.len(), "pod {index} knows a ghost");
        assert!(servers.iter().all(|other| server.nodes.knows(other.id())));
        let head = server.primary().unwrap_or(server.me());
        assert_eq!(head.slots, SlotSet::even_share(pod.shard, world.acknowledged.len()));
        assert!(!pod.persisted.borrowed.syncs_held && !pod.persisted.borrowed.election_barred);
    }
}

fn formed(shards: usize, pods_per_shard: usize) -> World {
    let mut world = World::new(shards, pods_per_shard);
    converge(&mut world);
    (0..world.pods.len()).for_each(|pod| apply(&mut world, Event::Write(pod)));
    world
}

#[test]
fn more_nodes_than_one_step_meets_form_one_cluster() {
    assert_one_whole_cluster(&mut formed(10, 2));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_start_forms_one_cluster(shards in 1..5usize, size in 1..4usize, events in events()) {
        let mut world = World::new(shards, size);
        events.into_iter().for_each(|event| apply(&mut world, event));
        converge(&mut world);
        assert_one_whole_cluster(&mut world);
    }

    #[test]
    fn any_faults_heal_with_every_key(shards in 1..5usize, size in 1..4usize, events in events()) {
        let mut world = formed(shards, size);
        prop_assert!(world.acknowledged.iter().all(|writes| *writes > 0));
        events.into_iter().for_each(|event| apply(&mut world, event));
        converge(&mut world);
        assert_one_whole_cluster(&mut world);
    }
}
