//! Asks every member's server and agent, and every Sentinel, all at once.

mod discovered;
pub mod lease;
mod own;
mod peer;
mod surveyor;

use std::time::Duration;

use super::model::Step;
use crate::data::backlog;
use crate::model::{Endpoint, Fault, Unreachable};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;
use crate::pod::drive::Apply;
use crate::sentinel::observe::SentinelAccess;

pub use self::surveyor::{Surveyor, still_named, view_within};

/// Well under Sentinel's `down-after`, so that a cut-off primary knows before it is replaced.
const TIMEOUT: Duration = Duration::from_secs(2);

pub trait ReplicationAccess: SentinelAccess + Apply<Step> {
    /// Whether the backlog of `server` proves that no client has written to it since `offset`.
    async fn unwritten_since(&self, server: &Endpoint, offset: u64) -> Result<bool, Fault>;
}

impl ReplicationAccess for PodContext {
    async fn unwritten_since(&self, server: &Endpoint, offset: u64) -> Result<bool, Fault> {
        let info = self.info(Some(server), "default").await?;
        backlog::unwritten_since(self, server, &info, offset).await
    }
}

fn too_slow() -> Unreachable {
    Unreachable::Unknown("does not answer in time".into())
}
