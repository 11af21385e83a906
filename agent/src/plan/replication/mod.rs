//! Who is primary, who may start as what, and the next step of a switchover or a repair.

pub mod candidate;
pub mod copies;
pub mod drain;
pub mod election;
pub mod failover;
pub mod gate;
pub mod handover;
pub mod leader;
pub mod rejoin;
pub mod repair;
pub mod requests;
pub mod standing;

pub mod abort;
mod adoption;
mod steering;

use crate::model::replication::Node;

fn names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    nodes.into_iter().map(|node| node.endpoint.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests;
