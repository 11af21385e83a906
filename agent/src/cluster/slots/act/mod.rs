//! Moves slots from this pod's server to another primary.

pub mod atomic;
pub mod by_key;
pub mod functions;
pub mod keys;
pub mod migration_user;
pub mod notice;
pub mod roll_back;
mod wire;

use std::time::Duration;

use anyhow::{Context, Result};
use redis::Value;

use self::wire::Wire;
use super::plan::lacks_room;
use crate::client::stream::{self, within};
use crate::client::{Link, raw_command};
use crate::cluster::model::{Peer, Server};
use crate::cluster::observe;
use crate::model::cluster::{NodeId, Nodes, SlotSet};
use crate::model::{Capability, Fault};
use crate::pod::PodContext;

const DIAL_DEADLINE: Duration = Duration::from_secs(4);
/// Valkey replicates each SETSLOT, and waits for its replicas.
const SETSLOT_DEADLINE: Duration = Duration::from_secs(60);

/// One end of a move. The link is its own and never reconnects, so a restart of either server
/// ends the move instead of going unnoticed.
pub struct End<'a> {
    pub peer: &'a Peer,
    pub server: &'a Server,
    pub link: Link,
    pod: PodContext,
}

impl<'a> End<'a> {
    pub async fn connect(
        pod: &PodContext,
        peer: &'a Peer,
        server: &'a Server,
    ) -> Result<Self, Fault> {
        // MIGRATE blocks a connection and SELECT changes it, so it comes from no shared pool.
        let pod = PodContext { dialer: pod.dialer.fresh(), ..pod.clone() };
        Ok(Self { peer, server, link: observe::link(&pod, peer).await?, pod })
    }

    /// Fails unless the server can take in `bytes` more, as things stand now.
    pub async fn check_room(&self, bytes: u64) -> Result<()> {
        let memory = self.link.info("memory").await?;
        lacks_room(&self.peer.name().to_string(), &memory, bytes)
            .map_or(Ok(()), |it| Err(it.into()))
    }

    async fn nodes(&self) -> Result<Nodes> {
        Ok(self.link.text(redis::cmd("CLUSTER").arg("NODES")).await?.parse()?)
    }

    async fn wire(&self) -> Result<Wire, Fault> {
        let PodContext { dialer, run_dir, settings, .. } = &self.pod;
        let dial = async {
            let mut stream = match self.peer.is_me {
                true if run_dir.managed() => stream::unix(&run_dir.server_socket()).await?,
                true => dialer.own_stream(&settings.network.local_endpoint()).await?.0,
                false => dialer.peer_stream(&self.server.via).await?,
            };
            raw_command::log_in(&mut stream, self.link.user(), dialer.passwords_for(&self.link))
                .await?;
            Ok(Wire::new(stream, self.peer.name().to_string()))
        };
        let wire = within(DIAL_DEADLINE, Box::pin(dial)).await;
        wire.map_err(|kind| Fault::new(self.peer.name(), kind))
    }

    async fn set_slots(&self, slots: &SlotSet, state: &str, node: Option<NodeId>) -> Result<()> {
        let stalls = self.server.version.is_some_and(|it| it.has(Capability::StallsPipelines));
        let link = self.link.with_deadline(SETSLOT_DEADLINE);
        let node = node.as_ref().map(NodeId::as_str);
        for some in Vec::from_iter(slots.iter()).chunks(if stalls { 1 } else { usize::MAX }) {
            let mut commands = redis::pipe();
            for slot in some {
                commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg(state).arg(node);
            }
            let mut replies = link.pipeline::<Value>(&commands).await?.into_iter();
            let result = replies.try_for_each(|reply| reply.map(drop));
            result.with_context(|| format!("set slots {slots} to {state}"))?;
        }
        Ok(())
    }
}
