//! Who is primary, who may start as what, and the next step of a switchover or a repair.

pub mod action;
pub mod assessment;
pub mod copies;
pub mod drain;
pub mod election;
pub mod failover;
pub mod fence;
pub mod gate;
pub mod leader;
pub mod lease;
pub mod operator;
pub mod readonly_clients;
pub mod reconciler;
pub mod rejoin;
pub mod repair;
pub mod requests;
pub mod silent_members;
pub mod switchover;

use super::model::Node;

fn names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    nodes.into_iter().map(|node| node.endpoint.to_string()).collect::<Vec<_>>().join(", ")
}
