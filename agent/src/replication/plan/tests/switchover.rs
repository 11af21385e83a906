//! Switchovers whose agent may die between any two commands.

use std::time::Duration;

use proptest::prelude::*;

use super::seeded;
use super::world::{World, endpoint};
use crate::replication::model::Step;
use crate::replication::plan::requests::{self, Switchover};
use crate::replication::plan::switchover::{self, Next};

#[derive(Clone, Copy, Debug)]
enum Event {
    /// To every server that would take it, whatever its agent says.
    Write,
    Replicate(usize),
    Begin {
        by: usize,
        to: usize,
    },
    Advance(usize),
    /// The agent dies after this many commands of its next step.
    Kill {
        by: usize,
        after: usize,
    },
    Revive(usize),
    /// `overdue`: its priority has been zero for longer than any switchover takes.
    Reconcile {
        by: usize,
        overdue: bool,
    },
    TargetsLag(bool),
    SentinelLooks,
    /// Sentinel has found its primary to be a replica for long enough.
    SentinelLosesPatience,
}

fn events(members: usize) -> impl Strategy<Value = Vec<Event>> {
    let member = || 0..members;
    let event = prop_oneof![
        6 => Just(Event::Write),
        4 => member().prop_map(Event::Replicate),
        4 => (member(), member()).prop_map(|(by, to)| Event::Begin { by, to }),
        24 => member().prop_map(Event::Advance),
        2 => (member(), 0..3_usize).prop_map(|(by, after)| Event::Kill { by, after }),
        2 => member().prop_map(Event::Revive),
        6 => (member(), any::<bool>()).prop_map(|(by, overdue)| Event::Reconcile { by, overdue }),
        1 => any::<bool>().prop_map(Event::TargetsLag),
        5 => Just(Event::SentinelLooks),
        2 => Just(Event::SentinelLosesPatience),
    ];
    prop::collection::vec(event, 0..120)
}

fn next_steps(world: &World, by: usize) -> Vec<Step> {
    let survey = world.survey(by);
    match survey.my_switchover().map(|record| switchover::next(&survey, record, None)) {
        Some(Next::Do(steps) | Next::Finish(steps) | Next::Unwind(steps, _)) => steps,
        Some(Next::Wait(_)) | None => Vec::new(),
    }
}

/// `acting` marks the agents whose action still runs, which keeps their reconcilers out.
fn play(world: &mut World, acting: &mut [bool], event: Event) {
    world.clock += 100;
    match event {
        Event::Write => {
            let primaries: Vec<_> = (0..acting.len()).filter(|&it| world.is_primary(it)).collect();
            primaries.into_iter().for_each(|primary| world.write(primary));
        }
        Event::Replicate(index) => world.replicate(index),
        Event::Begin { by, to } => {
            let member = &world.members[by];
            let free = !member.sidecar_dead && member.persisted.handover.is_none();
            let planned =
                requests::switchover(&world.survey(by), Some(&endpoint(to).to_string()), None);
            if let (true, Ok(Switchover::Begin(record))) = (free, planned) {
                world.apply(by, &[Step::RecordSwitchover(Some(record))]);
                acting[by] = true;
            }
        }
        Event::Advance(by) if acting[by] => {
            world.apply(by, &next_steps(world, by));
            acting[by] = world.members[by].persisted.handover.is_some();
        }
        Event::Kill { by, after } if acting[by] => {
            let steps = next_steps(world, by);
            world.apply(by, &steps[..after.min(steps.len())]);
            (acting[by], world.members[by].sidecar_dead) = (false, true);
        }
        Event::Revive(by) => world.members[by].sidecar_dead = false,
        Event::Reconcile { by, overdue } if !acting[by] => {
            world.reconcile(by, Duration::from_secs(if overdue { 3600 } else { 0 }));
        }
        Event::TargetsLag(lag) => world.targets_lag = lag,
        Event::SentinelLooks => world.sentinel_looks(),
        Event::SentinelLosesPatience => {
            let named = world.sentinel.as_ref().and_then(|sentinel| sentinel.named);
            if named.is_some_and(|named| !world.is_primary(named)) {
                world.sentinel_looks();
                world.sentinel_fails_over();
            }
        }
        Event::Advance(_) | Event::Kill { .. } | Event::Reconcile { .. } => {}
    }
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn no_write_is_lost_and_nothing_is_left_behind(
        (members, events) in (2..=4_usize).prop_flat_map(|members| (Just(members), events(members))),
        sentinel: bool,
    ) {
        let (mut world, mut acting) = (World::new(members, sentinel, true), vec![false; members]);
        for event in events {
            play(&mut world, &mut acting, event);
            let primaries = (0..members).filter(|&index| world.is_primary(index)).count();
            prop_assert_eq!(primaries, 1, "after {:?}: {:#?}", event, world);
        }
        world.members.iter_mut().for_each(|member| member.sidecar_dead = false);
        let primary = world.settle();
        prop_assert!(primary.is_ok(), "it never settled: {world:#?}");
        prop_assert_eq!(world.writes(primary.unwrap()), &world.acknowledged[..]);
    }
}

#[test]
fn an_undisturbed_switchover_reaches_its_target() {
    for sentinel in [false, true] {
        let (mut world, mut acting) = (World::new(3, sentinel, true), [false; 3]);
        play(&mut world, &mut acting, Event::Begin { by: 0, to: 2 });
        for event in [Event::Write, Event::Advance(0), Event::SentinelLooks].repeat(8) {
            play(&mut world, &mut acting, event);
        }
        assert_eq!((world.confirmed(), acting[0]), (vec![2], false), "{world:#?}");
        assert_eq!(world.sentinel.map(|it| it.epoch), sentinel.then_some(1));
    }
}
