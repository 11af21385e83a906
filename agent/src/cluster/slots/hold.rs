//! Keeps the slots where they are for a moment, so that a backup can save every shard at once.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::act::End;
use super::act::notice::{Given, Notice};
use super::plan::Layout;
use crate::client::Link;
use crate::cluster::observe::{self, migration_running, read_view};
use crate::model::cluster::SlotSet;
use crate::model::{Member, ServerVersion};
use crate::pod::PodContext;

/// Moves that have begun end within this time, or the hold is given up and tried again later.
const MOVES_END: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

/// A primary at which no agent opens a slot until this is dropped.
pub struct Held {
    pub member: Member,
    pub slots: SlotSet,
    pub version: Option<ServerVersion>,
    pub link: Link,
    _notice: Given,
}

/// Every primary that has slots, in the order of their first slots, once no slot is on its way.
pub async fn hold(pod: &PodContext) -> Result<Vec<Held>> {
    let survey = observe::survey(pod).await;
    Layout::of(&survey)?;
    let owners = survey.answering().filter(|(_, server)| server.me().serves_slots());
    let held = try_join_all(owners.map(async |(peer, server)| {
        let end = End::connect(pod, peer, server).await?;
        let _notice = Notice::Handover.give(&end).await?;
        let (member, slots) = (peer.member.clone(), SlotSet::default());
        anyhow::Ok(Held { member, slots, version: server.version, link: end.link, _notice })
    }));
    let (mut held, began) = (held.await?, Instant::now());
    let slots = loop {
        match slots_at_rest(&held).await {
            Err(_) if began.elapsed() < MOVES_END => tokio::time::sleep(POLL).await,
            slots => break slots?,
        }
    };
    held.iter_mut().zip(slots).for_each(|(primary, slots)| primary.slots = slots);
    held.retain(|primary| !primary.slots.is_empty());
    held.sort_by_key(|primary| primary.slots.iter().next());
    Ok(held)
}

/// The slots of each primary. It fails unless every slot has one owner and all its keys are there.
pub async fn slots_at_rest(held: &[Held]) -> Result<Vec<SlotSet>> {
    let slots = try_join_all(held.iter().map(async |Held { member, link, version, .. }| {
        let view = read_view(link).await?;
        let is_moving = !view.nodes.me().open_slots.is_empty()
            || view.is_trimming()
            || migration_running(link, *version).await?;
        ensure!(!is_moving, "slots are moving at {}", member.endpoint);
        Ok(view.nodes.me().slots.clone())
    }));
    let slots = slots.await?;
    let all = SlotSet::from_ranges(slots.iter().flat_map(SlotSet::ranges));
    let is_exact =
        all == SlotSet::all() && slots.iter().map(SlotSet::len).sum::<usize>() == all.len();
    ensure!(is_exact, "the primaries do not agree on the owner of every slot");
    Ok(slots)
}
