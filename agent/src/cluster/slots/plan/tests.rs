//! The planner against a model cluster whose moves are interrupted at every step.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::model::Timestamp;
use crate::model::cluster::{OpenSlot, Slot, seeded};

/// Few enough that every slot can carry keys; the planner never assumes 16384.
const SLOTS: Slot = 60;
const KEYS_PER_SLOT: u8 = 2;

fn node_id(shard: usize, generation: usize) -> NodeId {
    format!("{shard:020x}{generation:020x}").parse().unwrap()
}

fn layout_of(owner_by_slot: &[usize], shards: usize) -> Layout {
    let holder = |shard: usize| Holder {
        id: node_id(shard, 0),
        name: format!("s{shard}"),
        shard: Some(format!("s{shard}")),
        slots: (0..)
            .zip(owner_by_slot)
            .filter(|(_, owner)| **owner % shards == shard)
            .map(|(slot, _)| slot)
            .collect(),
        open: Vec::new(),
        keys: 1,
        used_memory: 0,
        maxmemory: 0,
        hindrance: None,
    };
    let holders: Vec<Holder> = (0..shards).map(holder).collect();
    Layout {
        shards: holders.iter().map(|holder| (holder.id, holder.name.clone())).collect(),
        holders,
    }
}

fn ordered(leaving: &BTreeSet<usize>) -> SlotState {
    let mut persisted = SlotState::default();
    leaving
        .iter()
        .for_each(|shard| persisted.set_leaving(&format!("s{shard}"), true, Timestamp(1)));
    persisted.open_order(BTreeSet::new(), BTreeSet::new(), Timestamp(1));
    persisted
}

struct Model {
    layout: Layout,
    /// The shard that holds each key.
    keys: BTreeMap<(Slot, u8), usize>,
    moved: usize,
    generations: usize,
}

impl Model {
    fn new(layout: Layout) -> Self {
        let slots = layout
            .holders
            .iter()
            .enumerate()
            .flat_map(|(shard, holder)| holder.slots.iter().map(move |slot| (slot, shard)));
        let keys = slots
            .flat_map(|(slot, shard)| (0..KEYS_PER_SLOT).map(move |key| ((slot, key), shard)))
            .collect();
        Self { layout, keys, moved: 0, generations: 0 }
    }

    fn index(&self, id: NodeId) -> usize {
        self.layout.holders.iter().position(|holder| holder.id == id).unwrap()
    }

    /// Carries out the first `budget` commands of the agent's next step.
    fn act(&mut self, shard: usize, persisted: &SlotState, budget: usize) {
        match next(&self.layout, persisted, Some(self.layout.holders[shard].id)) {
            Step::Move { slots, to, .. } => {
                let to = self.index(to);
                let commands = (0..6).flat_map(|phase| slots.iter().map(move |slot| (phase, slot)));
                commands
                    .take(budget)
                    .for_each(|(phase, slot)| self.command(phase, slot, shard, to));
            }
            Step::Close { slots, .. } => {
                self.layout.holders[shard].open.retain(|open| !slots.contains(open.slot))
            }
            Step::Wait(problem) => panic!("nothing hinders the model, yet {problem}"),
            Step::Others(_) | Step::Done => {}
        }
    }

    fn command(&mut self, phase: u8, slot: Slot, from: usize, to: usize) {
        let holders = &mut self.layout.holders;
        let mut mark = |at: usize, marker: Option<(Direction, usize)>| {
            let marker = marker.map(|(direction, other)| OpenSlot {
                slot,
                direction,
                other: holders[other].id,
            });
            holders[at].open.retain(|open| open.slot != slot);
            holders[at].open.extend(marker);
        };
        match phase {
            0 => mark(to, Some((Direction::Importing, from))),
            1 => mark(from, Some((Direction::Migrating, to))),
            2 | 3 => drop(
                self.keys
                    .entry((slot, phase - 2))
                    .and_modify(|at| *at = if *at == from { to } else { *at }),
            ),
            4 => {
                mark(to, None);
                let one = SlotSet::from_iter([slot]);
                holders[from].slots = holders[from].slots.difference(&one);
                holders[to].slots = holders[to].slots.union(&one);
                // As a server does with the keys of a slot that it has lost.
                self.keys.retain(|(of, _), at| *of != slot || *at != from);
                self.moved += 1;
            }
            _ => mark(from, None),
        }
    }

    /// The replica has the keys and none of the markers. One end of each open move survives.
    fn fail_over(&mut self, shard: usize) {
        let others = self.layout.holders.iter().enumerate().filter(|(index, _)| *index != shard);
        let marked_elsewhere: BTreeSet<Slot> =
            others.flat_map(|(_, holder)| &holder.open).map(|open| open.slot).collect();
        let holder = &mut self.layout.holders[shard];
        if holder.open.iter().all(|open| marked_elsewhere.contains(&open.slot)) {
            self.generations += 1;
            (holder.id, holder.open) = (node_id(shard, self.generations), Vec::new());
            self.layout.shards.insert(holder.id, holder.name.clone());
        }
    }

    fn converge(&mut self, persisted: &SlotState) {
        let shards = self.layout.holders.len();
        (0..shards * 20).for_each(|turn| self.act(turn % shards, persisted, usize::MAX));
        assert_eq!(next(&self.layout, persisted, None), Step::Done);
        assert_eq!(
            self.keys.len(),
            usize::from(SLOTS) * usize::from(KEYS_PER_SLOT),
            "a key was dropped"
        );
        for (&(slot, _), &shard) in &self.keys {
            assert!(
                self.layout.holders[shard].slots.contains(slot),
                "a key of slot {slot} is stranded"
            );
        }
        let (gone, staying): (Vec<_>, Vec<_>) =
            self.layout.holders.iter().partition(|holder| persisted.is_leaving(&holder.name));
        assert!(gone.iter().all(|holder| holder.slots.is_empty()));
        let sizes: BTreeSet<usize> = staying.iter().map(|holder| holder.slots.len()).collect();
        assert!(sizes.last().unwrap() - sizes.first().unwrap() <= 1, "{sizes:?}");
    }
}

fn clusters() -> impl Strategy<Value = (Layout, SlotState)> {
    (2..8usize, 1..8usize).prop_flat_map(|(shards, owning)| {
        let owners = prop::collection::vec(0..owning, usize::from(SLOTS));
        (owners, prop::collection::btree_set(1..shards, 0..shards))
            .prop_map(move |(owners, leaving)| (layout_of(&owners, shards), ordered(&leaving)))
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn interrupted_moves_and_failovers_converge_and_keep_every_key(
        (layout, persisted) in clusters(),
        events in prop::collection::vec((0..8usize, 0..40usize, prop::bool::weighted(0.2)), 0..60),
    ) {
        let mut model = Model::new(layout);
        for (shard, budget, fails) in events {
            let shard = shard % model.layout.holders.len();
            if fails { model.fail_over(shard) } else { model.act(shard, &persisted, budget) }
        }
        model.converge(&persisted);
    }

    #[test]
    fn agents_in_any_order_move_the_fewest_slots(
        (layout, persisted) in clusters(),
        turns in prop::collection::vec((0..8usize, 0..200usize), 0..30),
    ) {
        let (gone, staying): (Vec<_>, Vec<_>) = layout.holders.iter().partition(|holder| persisted.is_leaving(&holder.name));
        let (share, odd) = (usize::from(SLOTS) / staying.len(), usize::from(SLOTS) % staying.len());
        let excess = staying.iter().map(|holder| holder.slots.len().saturating_sub(share)).filter(|&excess| excess > 0);
        let fewest = gone.iter().map(|holder| holder.slots.len()).sum::<usize>() + excess.clone().sum::<usize>() - excess.count().min(odd);
        let mut model = Model::new(layout.clone());
        turns.into_iter().for_each(|(shard, budget)| model.act(shard % layout.holders.len(), &persisted, budget));
        model.converge(&persisted);
        prop_assert_eq!(model.moved, fewest);
    }

    #[test]
    fn memories_merge_to_the_same_in_any_order(words in prop::collection::vec((0..3usize, any::<bool>(), 0..4u64), 1..8)) {
        let persisted_states: Vec<SlotState> = words.iter().map(|&(shard, leaving, at)| {
            let mut persisted = ordered(&BTreeSet::from([shard]));
            persisted.set_leaving(&format!("s{shard}"), leaving, Timestamp(at));
            persisted.open_order(BTreeSet::new(), BTreeSet::from([format!("s{shard}")]), Timestamp(at));
            persisted
        }).collect();
        let merged = |mut all: SlotState, one: &SlotState| { all.merge(one); all };
        prop_assert_eq!(persisted_states.iter().fold(SlotState::default(), merged), persisted_states.iter().rev().fold(SlotState::default(), merged));
    }
}

#[test]
fn nothing_moves_without_an_open_order() {
    let layout = layout_of(&[0; 10], 2);
    let mut persisted = ordered(&BTreeSet::new());
    assert!(
        matches!(next(&layout, &persisted, Some(node_id(0, 0))), Step::Move { slots, .. } if slots.len() == 5)
    );
    persisted.close_order();
    assert_eq!(next(&layout, &persisted, Some(node_id(0, 0))), Step::Done);
}

#[test]
fn a_bystander_neither_gives_nor_receives() {
    let layout = layout_of(&[0, 0, 1, 1, 1, 1, 2, 2], 3);
    let mut persisted = ordered(&BTreeSet::from([2]));
    persisted.order.bystanders.insert("s1".into());
    assert_eq!(
        transfers(&layout, &persisted),
        [Transfer { from: node_id(2, 0), to: node_id(0, 0), count: 2 }]
    );
}

#[test]
fn a_receiver_needs_room_for_its_share() {
    let mut layout = layout_of(&[0, 0, 1, 1], 2);
    let moves = transfers(&layout, &ordered(&BTreeSet::from([1])));
    (layout.holders[0].used_memory, layout.holders[1].used_memory) = (60, 50);
    for (maxmemory, lacks) in [(0, false), (110, false), (109, true)] {
        layout.holders[0].maxmemory = maxmemory;
        assert_eq!(lacks_memory(&layout, &moves).is_some(), lacks, "{maxmemory}");
    }
}
