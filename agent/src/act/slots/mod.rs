//! Moves slots from this pod's server to another primary.

pub mod atomic;
pub mod by_key;

use anyhow::Result;

use crate::client::Link;
use crate::model::cluster::{Nodes, Peer, Server};

/// One end of a move. The link is its own and never reconnects, so a restart of either server
/// ends the move instead of going unnoticed.
pub struct End<'a> {
    pub peer: &'a Peer,
    pub server: &'a Server,
    pub link: Link,
}

impl End<'_> {
    async fn nodes(&self) -> Result<Nodes> {
        Ok(self.link.text(redis::cmd("CLUSTER").arg("NODES")).await?.parse()?)
    }
}
