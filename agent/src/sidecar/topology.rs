//! Dispatches the start gate, the reconciler and actions to the configured topology.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::cluster::{self, slots};
use crate::model::{
    Authority, Cause, LaunchRecord, Outcome, Problem, ReconcileResult, Request, RoleAssessment,
    Snapshot, Topology, Verdict,
};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::{replication, sentinel, standby};

pub enum Gate {
    /// Standalone servers and Sentinels start at once. A Sentinel starts from its saved state.
    Open,
    Cluster(cluster::plan::gate::machine::Gate),
    Replication(replication::plan::gate::Gate),
}

impl Gate {
    pub fn new(topology: Topology) -> Self {
        match topology {
            Topology::Standalone | Topology::Sentinel => Self::Open,
            Topology::Cluster => Self::Cluster(Default::default()),
            Topology::Replication => Self::Replication(Default::default()),
        }
    }

    pub async fn reconcile(&mut self, pod: &PodContext, record: &LaunchRecord) -> Result<Verdict> {
        let group = &pod.settings.group;
        match self {
            _ if is_standby(pod) => Ok(Verdict::Start(standby::start_lines(&pod.settings))),
            Self::Open => Ok(Verdict::Start(Vec::new())),
            Self::Cluster(gate) => {
                Box::pin(cluster::gate::run(pod, gate, cluster::gate::starting(pod, record)?)).await
            }
            Self::Replication(gate) if group.auto_join || group.discovery.is_some() => {
                Box::pin(replication::gate(pod, gate, record)).await
            }
            Self::Replication(_) => Ok(Box::pin(replication::unmanaged_gate(pod, record)).await),
        }
    }
}

pub fn is_standby(pod: &PodContext) -> bool {
    pod.state.peek().is_ok_and(|state| state.is_standby())
}

pub struct Reconciler {
    standby: standby::Reconciler,
    group: GroupReconciler,
}

enum GroupReconciler {
    Standalone,
    Cluster(Box<cluster::Reconciler>),
    Replication(Box<replication::Reconciler>),
    Sentinel(Box<sentinel::Reconciler>),
}

impl Reconciler {
    pub fn new(topology: Topology) -> Self {
        let group = match topology {
            Topology::Standalone => GroupReconciler::Standalone,
            Topology::Cluster => GroupReconciler::Cluster(Box::default()),
            Topology::Replication => GroupReconciler::Replication(Box::default()),
            Topology::Sentinel => GroupReconciler::Sentinel(Box::default()),
        };
        Self { standby: standby::Reconciler::default(), group }
    }

    pub fn nudge(&mut self, pod: &PodContext) {
        if let GroupReconciler::Cluster(it) = &mut self.group {
            it.nudge(pod);
        }
    }

    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        authority: Authority,
    ) -> Result<ReconcileResult> {
        let info = snapshot.info().context("the server does not answer")?;
        if let Some(result) = Box::pin(self.standby.reconcile(pod, info, authority)).await? {
            return Ok(result);
        }
        match &mut self.group {
            GroupReconciler::Standalone => Ok(ReconcileResult {
                assessment: RoleAssessment::default(),
                again_in: Duration::from_secs(2),
            }),
            GroupReconciler::Cluster(it) => Box::pin(it.reconcile(pod, info, authority)).await,
            GroupReconciler::Replication(it) => Box::pin(it.reconcile(pod, info, authority)).await,
            GroupReconciler::Sentinel(it) => Box::pin(it.reconcile(pod, snapshot, authority)).await,
        }
    }
}

/// The caller holds the action lock.
pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    match (pod.settings.topology, request) {
        _ if is_standby(pod) => Box::pin(standby::perform(pod, request, progress)).await,
        (_, Request::Cutover { .. }) if pod.state.peek()?.standby.is_some() => {
            Box::pin(standby::finish_cutover(pod)).await
        }
        (_, Request::Cutover { .. } | Request::Resync { .. }) => {
            let cure = "only a group that is installed with `source`, and has no data, becomes one";
            Ok(Outcome::Refused(Problem::new(Cause::Standby, "this group is not a standby", cure)))
        }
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
        (Topology::Sentinel, _) => {
            Box::pin(sentinel::perform(&sentinel::tuned(pod), request, progress)).await
        }
    }
}

/// The caller holds the action lock.
pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    match pod.settings.topology {
        _ if is_standby(pod) => Ok(Outcome::Done("a standby has no role to hand over".into())),
        Topology::Standalone => Ok(Outcome::Done("no role to hand over".into())),
        Topology::Cluster => {
            Box::pin(cluster::hand_over(pod, pod.authority(), deadline, progress)).await
        }
        Topology::Replication => Box::pin(replication::hand_over(pod, deadline, progress)).await,
        Topology::Sentinel => Ok(Box::pin(sentinel::hand_over(pod, deadline, progress)).await),
    }
}
