//! Sends each question to the topology that is configured.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cluster::{self, slots};
use crate::model::action::{Outcome, Request};
use crate::model::assessment::RoleAssessment;
use crate::model::launch::{LaunchRecord, Verdict};
use crate::model::pass::ReconcileResult;
use crate::model::settings::Topology;
use crate::model::snapshot::Snapshot;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::{replication, sentinel};

#[derive(Default)]
pub struct Gate {
    cluster: cluster::Gate,
    replication: replication::Gate,
    sentinel: sentinel::Gate,
}

impl Gate {
    pub async fn reconcile(&mut self, pod: &PodContext, record: &LaunchRecord) -> Result<Verdict> {
        match pod.settings.topology {
            Topology::Standalone => Ok(Verdict::Start(Vec::new())),
            Topology::Cluster => Box::pin(self.cluster.reconcile(pod, record)).await,
            Topology::Replication => Box::pin(self.replication.reconcile(pod, record)).await,
            Topology::Sentinel => Box::pin(self.sentinel.reconcile(pod, record)).await,
        }
    }
}

#[derive(Default)]
pub struct Reconciler {
    cluster: cluster::Reconciler,
    replication: replication::Reconciler,
    sentinel: sentinel::Reconciler,
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        may_act: bool,
    ) -> Result<ReconcileResult> {
        match pod.settings.topology {
            Topology::Standalone => Ok(ReconcileResult {
                assessment: RoleAssessment::default(),
                again_in: Duration::from_secs(2),
            }),
            Topology::Cluster => Box::pin(self.cluster.reconcile(pod, snapshot, may_act)).await,
            Topology::Replication => {
                Box::pin(self.replication.reconcile(pod, snapshot, may_act)).await
            }
            Topology::Sentinel => Box::pin(self.sentinel.reconcile(pod, snapshot, may_act)).await,
        }
    }
}

/// The caller holds the action lock.
pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    match (pod.settings.topology, request) {
        (Topology::Standalone, Request::Join { .. } | Request::Switchover { to: None, .. }) => {
            Ok(Outcome::Done("nothing to do: a standalone server has no group".into()))
        }
        (
            Topology::Cluster,
            Request::Rebalance { .. }
            | Request::MoveSlots {}
            | Request::Leave { shard: Some(_), .. },
        ) => Box::pin(slots::perform(pod, request, progress)).await,
        (topology @ Topology::Standalone, _)
        | (topology, Request::Rebalance { .. } | Request::Leave { shard: Some(_), .. }) => {
            Ok(Outcome::not_for(request, topology.as_str()))
        }
        (Topology::Cluster, Request::Join { member, .. }) => {
            let outcome = Box::pin(cluster::perform(pod, request, progress)).await?;
            if matches!(outcome, Outcome::Done(_)) {
                Box::pin(slots::welcome_back(pod, member.as_deref())).await?;
            }
            Ok(outcome)
        }
        (Topology::Cluster, _) => Box::pin(cluster::perform(pod, request, progress)).await,
        (Topology::Replication, _) => Box::pin(replication::perform(pod, request, progress)).await,
        (Topology::Sentinel, _) => Box::pin(sentinel::perform(pod, request, progress)).await,
    }
}

/// The caller holds the action lock.
pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    match pod.settings.topology {
        Topology::Standalone => Ok(Outcome::Done("no role to hand over".into())),
        Topology::Cluster => Box::pin(cluster::hand_over(pod, deadline, progress)).await,
        Topology::Replication => Box::pin(replication::hand_over(pod, deadline, progress)).await,
        Topology::Sentinel => Box::pin(sentinel::hand_over(pod, deadline, progress)).await,
    }
}
