//! How many slots each shard gives to which.

use super::fit::too_full;
use super::{Holder, Layout};
use crate::model::Problem;
use crate::model::cluster::NodeId;
use crate::model::state::slot_moves::SlotState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: NodeId,
    pub to: NodeId,
    pub count: usize,
}

/// The fewest moves that empty the leaving shards and even out the rest.
///
/// Sources and destinations are paired in the order of their names. Carrying out any part of the
/// result leaves exactly the rest, so agents that plan at different moments do not conflict.
pub fn transfers(layout: &Layout, persisted: &SlotState) -> Vec<Transfer> {
    let leaving =
        |holder: &Holder| holder.shard.as_deref().is_some_and(|shard| persisted.is_leaving(shard));
    let stands_by = |holder: &Holder| {
        holder.shard.as_ref().is_none_or(|shard| persisted.order.bystanders.contains(shard))
    };
    let mut involved: Vec<&Holder> =
        layout.holders.iter().filter(|holder| leaving(holder) || !stands_by(holder)).collect();
    involved.sort_by_key(|holder| (&holder.shard, holder.id));
    let mut staying: Vec<&Holder> =
        involved.iter().copied().filter(|holder| !leaving(holder)).collect();
    let total: usize = involved.iter().map(|holder| holder.slots.len()).sum();
    let Some(share) = total.checked_div(staying.len()) else { return Vec::new() };
    // When the slots do not divide evenly, the remainder stays with shards that already have it.
    staying.sort_by_key(|holder| holder.slots.len() <= share);
    let target = |holder: &Holder| {
        let rank = staying.iter().position(|stays| stays.id == holder.id);
        rank.map_or(0, |rank| share + usize::from(rank < total % staying.len()))
    };
    let mut takers = involved
        .iter()
        .map(|holder| (holder.id, target(holder).saturating_sub(holder.slots.len())));
    let mut taker = None;
    let mut transfers = Vec::new();
    for giver in &involved {
        let mut surplus = giver.slots.len().saturating_sub(target(giver));
        while surplus > 0 {
            let Some((to, lack)) = taker
                .take()
                .filter(|(_, lack)| *lack > 0)
                .or_else(|| takers.find(|(_, lack)| *lack > 0))
            else {
                break;
            };
            let count = surplus.min(lack);
            transfers.push(Transfer { from: giver.id, to, count });
            (surplus, taker) = (surplus - count, Some((to, lack - count)));
        }
    }
    transfers
}

/// A receiver over its `maxmemory` would evict keys or refuse writes. Sizes are estimates: they
/// take a shard's data to be spread evenly over its slots.
pub fn lacks_memory(layout: &Layout, transfers: &[Transfer]) -> Option<Problem> {
    layout.holders.iter().filter(|taker| taker.maxmemory > 0).find_map(|taker| {
        let to_taker = transfers.iter().filter(|transfer| transfer.to == taker.id);
        let incoming: u64 = to_taker
            .filter_map(|transfer| Some(layout.holder(transfer.from)?.bytes_in(transfer.count)))
            .sum();
        let free = taker.maxmemory.saturating_sub(taker.used_memory);
        (incoming > free).then(|| too_full(&taker.name, incoming, free))
    })
}
