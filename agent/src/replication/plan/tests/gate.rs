//! Crashes, lost volumes and starts in any order.

use std::time::Duration;

use proptest::prelude::*;

use super::seeded;
use super::world::{Member, World};
use crate::model::action::Permit;
use crate::replication::plan::gate::GateInputs;

#[derive(Clone, Copy, Debug)]
enum Event {
    Write,
    Save(usize),
    Crash(usize),
    CrashAll,
    StopPrimary,
    Unlink(usize),
    BeginFullSync(usize),
    LoseVolume(usize),
    Gate(usize),
    Sync(usize),
    Reconcile(usize),
    SentinelLooks,
    SentinelFailsOver,
}

fn events(members: usize) -> impl Strategy<Value = Vec<Event>> {
    let member = 0..members;
    let event = prop_oneof![
        6 => Just(Event::Write),
        3 => member.clone().prop_map(Event::Save),
        3 => member.clone().prop_map(Event::Crash),
        1 => Just(Event::CrashAll),
        2 => Just(Event::StopPrimary),
        2 => member.clone().prop_map(Event::Unlink),
        2 => member.clone().prop_map(Event::BeginFullSync),
        1 => member.clone().prop_map(Event::LoseVolume),
        12 => member.clone().prop_map(Event::Gate),
        6 => member.clone().prop_map(Event::Sync),
        6 => member.prop_map(Event::Reconcile),
        2 => Just(Event::SentinelLooks),
        1 => Just(Event::SentinelFailsOver),
    ];
    prop::collection::vec(event, 0..60)
}

/// A world, and the writes of its latest primary.
struct Story {
    world: World,
    canon: Vec<u32>,
}

impl Story {
    fn share(&self, index: usize) -> usize {
        self.canon.iter().zip(self.world.writes(index)).take_while(|(a, b)| a == b).count()
    }

    /// Whoever becomes a primary by an agent's doing holds as much of the canon as any member.
    fn checking_promotions<T>(&mut self, change: impl FnOnce(&mut World) -> T) -> T {
        let all = 0..self.world.members.len();
        let before: Vec<_> =
            all.clone().map(|index| (self.world.is_primary(index), self.share(index))).collect();
        let result = change(&mut self.world);
        let best = before.iter().map(|(_, share)| *share).max().unwrap();
        for index in all.filter(|&index| self.world.is_primary(index) && !before[index].0) {
            assert_eq!(
                before[index].1, best,
                "m{index} lacks writes that survive: {:#?}",
                self.world
            );
            self.canon = self.world.writes(index).to_vec();
        }
        result
    }

    /// A replica that lags may be elected, but never one that a full sync has emptied.
    fn losing_what_a_crash_may(&mut self, change: impl FnOnce(&mut World)) {
        let before = self.world.clone();
        change(&mut self.world);
        if let Some(primary) = self.world.confirmed().pop() {
            assert!(!before.run(primary).is_some_and(|run| run.emptied), "{before:#?}");
            self.canon = self.world.writes(primary).to_vec();
        }
    }

    fn play(&mut self, event: Event) {
        let world = &mut self.world;
        world.clock += 500;
        match event {
            Event::Write => {
                let Some(primary) = world.confirmed().pop() else { return };
                world.reconcile(primary, Duration::ZERO);
                world.write(primary);
                self.canon = world.writes(primary).to_vec();
                for index in 0..world.members.len() {
                    if world.run(index).is_some_and(|run| run.link_up) {
                        world.replicate(index);
                    }
                }
            }
            Event::Save(index) if world.run(index).is_some_and(|run| run.synced) => {
                world.save(index)
            }
            Event::Save(_) => {}
            Event::Crash(index) => world.crash(index),
            Event::CrashAll => (0..world.members.len()).for_each(|index| world.crash(index)),
            Event::StopPrimary => {
                let Some(primary) = world.confirmed().pop() else { return };
                world.stop_without_handover(primary);
                let written = world.writes(primary).to_vec();
                self.play(Event::SentinelFailsOver);
                for elected in self.world.confirmed() {
                    assert_eq!(self.world.writes(elected), written, "{:#?}", self.world);
                }
            }
            Event::Unlink(index) => {
                world.members[index].run.iter_mut().for_each(|run| run.link_up = false)
            }
            Event::BeginFullSync(index) => world.begin_full_sync(index),
            Event::LoseVolume(index) => {
                world.crash(index);
                world.members[index] = Member::default();
            }
            Event::Gate(index) => {
                drop(self.checking_promotions(|it| it.gate_pass(index, GateInputs::default())))
            }
            Event::Sync(index) => {
                world.replicate(index);
                self.play(Event::Reconcile(index));
            }
            Event::Reconcile(index) => {
                // Asking for the failover of a dead primary is still Sentinel's own choice.
                let named = world.sentinel.as_ref().filter(|it| !it.held).and_then(|it| it.named);
                if named.is_some_and(|it| world.run(it).is_none() && !world.members[it].at_gate) {
                    self.losing_what_a_crash_may(|it| drop(it.reconcile(index, Duration::ZERO)));
                } else {
                    self.checking_promotions(|it| it.reconcile(index, Duration::ZERO));
                }
            }
            Event::SentinelLooks => world.sentinel_looks(),
            // Sentinel's own choice may lose writes. That is the crash that the promises leave out.
            Event::SentinelFailsOver => {
                let named = world.sentinel.as_ref().filter(|it| !it.held).and_then(|it| it.named);
                if named.is_some_and(|named| world.run(named).is_none()) {
                    world.sentinel_looks();
                    self.losing_what_a_crash_may(World::sentinel_fails_over);
                }
            }
        }
        assert!(self.world.confirmed().len() <= 1, "two primaries: {:#?}", self.world);
    }
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn the_best_copy_wins_and_the_group_comes_back(
        (members, events) in (2..=4_usize).prop_flat_map(|members| (Just(members), events(members))),
        sentinel: bool,
        append_only: bool,
    ) {
        let mut story = Story { world: World::new(members, sentinel, append_only), canon: Vec::new() };
        events.into_iter().for_each(|event| story.play(event));
        for index in (0..members).chain(0..members) {
            story.play(Event::Gate(index));
        }
        let mut world = story.world;
        let settled = world.settle();
        prop_assert!(settled.is_ok(), "stuck on {settled:?}: {world:#?}");
    }
}

#[test]
fn a_permit_without_the_flag_opens_only_a_first_install() {
    let permit = GateInputs { permit: Some(Permit::default()), sentinel_overdue: false };
    let mut world = World::new(3, false, true);
    world.write(0);
    (0..3).for_each(|index| world.crash(index));
    assert_eq!(world.gate_pass(0, permit).unwrap().cause.to_string(), "promotion_may_lose_data");
    world.members.fill(Member::default());
    assert_eq!(
        world.gate_pass(1, GateInputs::default()).unwrap().cause.to_string(),
        "member_silent"
    );
    assert_eq!(world.gate_pass(1, permit), None);
    assert_eq!(world.settle(), Ok(1));
}
