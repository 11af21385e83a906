//! Redis Cluster as its nodes describe it.

mod memory;
mod node;
mod nodes;
pub mod nodes_file;
mod report;
mod slot_set;
mod survey;

pub use memory::{Borrowed, ClusterMemory, Departures, Roster, TakingBack, Term};
pub use node::{BadField, Direction, Flags, Node, NodeAddress, NodeId, OpenSlot, Place};
pub use nodes::{BadNodes, Nodes};
pub use report::{ClusterReport, NodeHealth, NodeReport, ShardReport};
pub use slot_set::{BadSlots, SLOT_COUNT, Slot, SlotSet};
pub use survey::{Absence, Peer, Server, Survey};

/// Property tests that try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(16384);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
