//! Redis Cluster as its nodes describe it.

mod node;
mod nodes;
mod slot_set;

pub use node::{Direction, Flags, Node, NodeAddress, NodeId, OpenSlot, Place};
pub use nodes::Nodes;
pub use slot_set::{SLOT_COUNT, Slot, SlotSet};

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
