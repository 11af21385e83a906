//! Asks the members of a cluster, and their agents, how things stand.

mod server;
mod survey;

use super::model::Peer;
use crate::client::{Fault, Link};
use crate::pod::PodContext;
pub use server::{ClusterView, migration_running, read_view};
pub use survey::{survey, survey_before_start};

/// A connection to a member's server, at the address where it last answered.
pub async fn link(pod: &PodContext, peer: &Peer) -> Result<Link, Fault> {
    match &peer.server {
        _ if peer.is_me => pod.local().await,
        Ok(server) => pod.dialer.peer(&server.via).await,
        Err(_) => pod.dialer.peer(peer.name()).await,
    }
}
