//! Asks the members of a cluster, and their agents, for their state.

mod server;
mod survey;

pub use self::server::{migration_running, read_view};
pub use self::survey::{bars_election, survey, survey_before_start, survey_of};

use std::time::Duration;

use super::act::cluster;
use super::model::{ClusterView, Peer, Replies, Server};
use super::plan::effect::Effect;
use super::slots::act::End;
use super::slots::act::notice::Notice;
use crate::client::{Link, stream};
use crate::model::cluster::NodeId;
use crate::model::overrides::ELECTION_BAR;
use crate::model::{Endpoint, Fault, FaultKind};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;
use crate::pod::drive::Apply;

pub const DIAL_PERIOD: Duration = Duration::from_millis(200);

pub trait ClusterAccess: PodAccess + Apply<Effect> + Clone + 'static {
    async fn own_view(&self) -> Result<ClusterView, Fault>;
    /// Without an address, it asks this pod's own server.
    async fn ask_node(&self, server: Option<&Endpoint>) -> Result<Replies, Fault>;
    /// Tries once, on a new connection, to bar the node from elections. False if nothing answered.
    async fn bar_if_it_answers(&self, id: NodeId, at: &Endpoint) -> bool;
    /// Keeps other agents from opening slots on this primary, until the result is dropped.
    async fn announce_switchover(&self, peer: &Peer, server: &Server) -> impl Sized;
}

impl ClusterAccess for PodContext {
    async fn own_view(&self) -> Result<ClusterView, Fault> {
        read_view(&self.local().await?).await
    }

    async fn ask_node(&self, server: Option<&Endpoint>) -> Result<Replies, Fault> {
        let network = &self.settings.network;
        // On its unix socket, a TLS cluster shows every client port as 0.
        let by_port = match (server, &self.settings.tls) {
            (None, Some(_)) => self.dialer.own_port(&network.local_endpoint()).await.ok(),
            _ => None,
        };
        let link = match by_port {
            Some(link) => link,
            None => self.link(server).await?,
        };
        server::read(&link, server.unwrap_or(&network.announce)).await
    }

    async fn bar_if_it_answers(&self, id: NodeId, at: &Endpoint) -> bool {
        let bar = async {
            // A lost SYN is resent only after a second or more, so use a short timeout first. A
            // frozen server's kernel accepts the connection, and the login waits for it to wake.
            stream::within(DIAL_PERIOD, stream::tcp(at)).await.ok()?;
            let link = match self.dialer.fresh().peer(at).await {
                Ok(link) => link,
                Err(fault) => return (fault.kind == FaultKind::Auth).then_some(()),
            };
            if link.text(&cluster("MYID")).await.ok()? == id.as_str() {
                link.config_set(ELECTION_BAR, "yes").await.ok()?;
                tracing::info!("barred {at} from elections: its primary stopped ahead of it");
            }
            Some(())
        };
        bar.await.is_some()
    }

    /// Failure is ignored: a server with no connection to spare has none for a slot move either.
    async fn announce_switchover(&self, peer: &Peer, server: &Server) -> impl Sized {
        Box::pin(async { Notice::Handover.give(&End::connect(self, peer, server).await?).await })
            .await
    }
}

/// A connection to a member's server, at the address where it last answered.
pub async fn link(pod: &PodContext, peer: &Peer) -> Result<Link, Fault> {
    pod.link(peer.at().as_ref()).await
}
