//! Which slots move where. Every agent computes the same transfers, and carries out its own.

pub mod batch;
mod fit;
mod layout;
mod shares;
#[cfg(test)]
mod tests;
pub mod view;
pub mod watch;

pub use self::fit::{Libraries, Profile, lacks_room, mismatch, missing_libraries, room};
pub use self::layout::{Holder, Layout};
pub use self::shares::{Transfer, lacks_memory, transfers};

use crate::model::cluster::{Direction, NodeId, SlotSet};
use crate::model::state::slot_moves::SlotState;
use crate::model::{Cause, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Move these slots of this server. `by_key` rules an atomic migration out.
    Move {
        slots: SlotSet,
        to: NodeId,
        by_key: bool,
    },
    /// These slots have reached `owner`, and only this server's markers are left.
    Close {
        slots: SlotSet,
        owner: NodeId,
    },
    Wait(Problem),
    /// The rest is up to the agents of these primaries.
    Others(Vec<NodeId>),
    Done,
}

/// `me` is this pod's server if it is a primary.
pub fn next(layout: &Layout, persisted: &SlotState, me: Option<NodeId>) -> Step {
    let mine = me.and_then(|me| layout.holder(me));
    if let Some(step) = mine.and_then(|mine| finish_open(layout, mine)) {
        return step;
    }
    let transfers = if persisted.order_open() { transfers(layout, persisted) } else { Vec::new() };
    if let Some((mine, transfer)) =
        mine.zip(transfers.iter().find(|transfer| Some(transfer.from) == me))
    {
        return give(layout, mine, transfer);
    }
    let mut others: Vec<NodeId> = transfers.iter().map(|transfer| transfer.from).collect();
    others.extend(
        layout
            .holders
            .iter()
            .filter(|holder| finish_open(layout, holder).is_some())
            .map(|holder| holder.id),
    );
    others.sort();
    others.dedup();
    if others.is_empty() { Step::Done } else { Step::Others(others) }
}

/// An open move goes forward if it can: some keys may be on the other side already.
fn finish_open(layout: &Layout, mine: &Holder) -> Option<Step> {
    for marker in &mine.open {
        let owner = layout.owner_of(marker.slot)?;
        if (owner.id == mine.id) == (marker.direction == Direction::Importing) {
            let alike = mine.open.iter().filter(|open| {
                open.direction == marker.direction && owner.slots.contains(open.slot)
            });
            return Some(Step::Close {
                slots: alike.map(|open| open.slot).collect(),
                owner: owner.id,
            });
        }
    }
    // This server's own marker comes first. After a failover only the other side has one.
    let exported = mine
        .open
        .iter()
        .filter(|open| open.direction == Direction::Migrating)
        .map(|open| (open.slot, open.other));
    let imported = layout.holders.iter().filter(|holder| holder.id != mine.id).flat_map(|holder| {
        let importing = holder.open.iter().filter(|open| open.direction == Direction::Importing);
        importing
            .filter(|open| mine.open.iter().all(|own| own.slot != open.slot))
            .map(|open| (open.slot, holder.id))
    });
    let open: Vec<_> =
        exported.chain(imported).filter(|(slot, _)| mine.slots.contains(*slot)).collect();
    let &(first, named) = open.first()?;
    let Some(to) = layout.successor_of(named).filter(|to| to.id != mine.id) else {
        return Some(Step::Wait(Problem::new(
            Cause::OpenSlot,
            format!(
                "slot {first} is on its way to node {}, whose shard has no primary that answers",
                named.short()
            ),
            "bring that shard back, as it may hold some of the slot's keys. If it is gone for good, \
             remove its nodes with `leave --member`",
        )));
    };
    let slots = open.iter().filter(|(_, other)| *other == named).map(|(slot, _)| *slot).collect();
    Some(Step::Move { slots, to: to.id, by_key: true })
}

fn give(layout: &Layout, mine: &Holder, transfer: &Transfer) -> Step {
    let ends = [Some(mine), layout.holder(transfer.to)];
    if let Some(problem) = ends.into_iter().flatten().find_map(|holder| holder.hindrance.clone()) {
        return Step::Wait(problem);
    }
    // Redis makes a replica of a primary whose last slot leaves atomically, and it would then
    // hold the receiver's keys for good.
    let count = transfer.count.min(mine.slots.len() - 1).max(1);
    let slots = mine.slots.iter().rev().take(count).collect();
    Step::Move { slots, to: transfer.to, by_key: mine.slots.len() == 1 }
}
