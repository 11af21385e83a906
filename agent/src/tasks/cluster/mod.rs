//! Keeps this node in its place in a Redis Cluster.

use std::time::{Duration, Instant};

use super::Pass;
use crate::act::Progress;
use crate::model::action::{Outcome, Request};
use crate::model::launch::{LaunchRecord, Verdict};
use crate::model::snapshot::Snapshot;
use crate::model::standing::Standing;
use crate::observe::Pod;

#[derive(Default)]
pub struct Gate {}

impl Gate {
    pub async fn pass(&mut self, _: &Pod, _: &LaunchRecord) -> anyhow::Result<Verdict> {
        Ok(Verdict::Start(Vec::new()))
    }
}

#[derive(Default)]
pub struct Reconciler {}

impl Reconciler {
    pub async fn pass(&mut self, _: &Pod, _: &Snapshot, _: bool) -> anyhow::Result<Pass> {
        Ok(Pass { standing: Standing::default(), again_in: Duration::from_secs(2) })
    }
}

pub async fn perform(_: &Pod, request: &Request, _: &Progress) -> anyhow::Result<Outcome> {
    Ok(Outcome::not_for(request, "cluster"))
}

pub async fn hand_over(_: &Pod, _: Instant, _: &Progress) -> anyhow::Result<Outcome> {
    anyhow::bail!("a cluster node cannot hand over")
}
