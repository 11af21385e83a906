//! The gate, the reconciler and the actions of a data member in the `replication` topology.
//!
//! `plan` decides, `observe` asks and `act` changes. The functions here connect the three.

mod act;
pub mod fence;
pub mod lease;
pub mod model;
pub mod observe;
pub mod plan;
pub mod sync_bar;

use std::time::Instant;

use anyhow::{Error, Result};

use self::model::{Step, Survey};
use self::observe::{ReplicationAccess, Surveyor, still_named};
use self::plan::action::Action;
use self::plan::drain::Drain;
use self::plan::failover;
use self::plan::gate::{self, Gate};
use self::plan::reconciler::{self, Local};
use crate::conf::credentials::follower_prefix;
use crate::model::{
    Authority, Cause, FaultKind, Haste, Info, LaunchRecord, Machine, Outcome, Problem,
    ReconcileResult, Request, Verdict,
};
use crate::pod::PodContext;
use crate::pod::drive::{attempt, drive};
use crate::pod::progress::Progress;
use crate::store::clock;

/// One pass of the start gate.
pub async fn gate(
    pod: &impl ReplicationAccess,
    gate: &mut Gate,
    record: &LaunchRecord,
) -> Result<Verdict> {
    gate.follower_prefix = follower_prefix(pod.settings());
    let observe = async |_| Ok((Surveyor::at_gate(pod, record).await?, pod.permit()));
    drive(pod, gate, &Progress::default(), observe).await
}

/// The start gate where an operator owns the topology and the pods cannot find each other. It never
/// waits.
pub async fn unmanaged_gate(pod: &PodContext, record: &LaunchRecord) -> Verdict {
    // Clear the gate's old records. They would make this unchecked start look like a checked one.
    if let Err(problem) = pod.state.change(|state| state.replication = Default::default()).await {
        tracing::warn!("{problem}");
    }
    let survey = match pod.settings.group.sentinels.is_empty() {
        true => None,
        false => Surveyor::at_gate(pod, record).await.ok(),
    };
    survey.as_ref().and_then(gate::decide_unmanaged).unwrap_or(Verdict::Start(Vec::new()))
}

#[derive(Default)]
pub struct Reconciler {
    state: reconciler::Reconciler,
    surveyor: Surveyor,
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &impl ReplicationAccess,
        info: &Info,
        authority: Authority,
    ) -> Result<ReconcileResult> {
        let lease = pod.state().ok().and_then(|state| state.replication.lease.clone());
        let local =
            Local { info, settings: pod.settings(), authority, draining: pod.is_draining(), lease };
        let (mut pass, steps) = self.state.begin(local, clock::instant());
        attempt(pod, steps).await.iter().for_each(warn);
        let is_named = match pass.witnesses() {
            Some((name, sentinels)) => still_named(pod, name, sentinels).await,
            None => true,
        };
        if let Some(result) = is_named.then(|| pass.rest()).flatten() {
            return Ok(result);
        }
        let lock = if pass.wants_lock() { pod.try_lock_action()? } else { None };
        pass.has_lock = lock.is_some();
        drive(pod, &mut pass, &Progress::default(), async |haste| {
            tokio::select! {
                biased;
                survey = self.surveyor.survey(pod, haste) => survey,
                () = promoted(pod), if info.primary().is_some() => {
                    Box::pin(self.surveyor.survey(pod, Haste::Immediate)).await
                }
            }
        })
        .await
    }
}

/// Ends if this replica becomes the primary while a survey waits for silent members.
async fn promoted(pod: &impl ReplicationAccess) {
    loop {
        tokio::time::sleep(sync_bar::PERIOD_UNLINKED).await;
        if pod.info(None, "replication").await.is_ok_and(|info| info.primary().is_none()) {
            return;
        }
    }
}

/// The caller holds the action lock.
pub async fn perform(
    pod: &impl ReplicationAccess,
    request: &Request,
    progress: &Progress,
) -> Result<Outcome> {
    let action = Action::new(request, clock::instant());
    match pod.info(None, "server").await {
        Err(fault) if !matches!(fault.kind, FaultKind::Reply { .. }) || fault.is_full() => {
            let cure = "`status` shows what its start waits for";
            Ok(Outcome::Refused(Problem::new(Cause::ServerDown, fault.to_string(), cure)))
        }
        _ => run(pod, action, progress).await,
    }
}

/// The caller holds the action lock.
pub async fn hand_over(
    pod: &impl ReplicationAccess,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    run(pod, Drain::until(deadline), progress).await
}

/// Stops Sentinel from electing a lagging replica while this primary is away. It is for a primary
/// that is about to stop without a switchover.
pub async fn hold_failover(pod: &impl ReplicationAccess, authority: Authority) -> Result<()> {
    // Without persistence no write survives the restart, so any replica is the better copy.
    let protects = authority.keeps_records() && !pod.keeps_nothing();
    if !protects || !pod.info(None, "replication").await.is_ok_and(|it| it.primary().is_none()) {
        return Ok(());
    }
    let survey = Surveyor::default().survey(pod, Haste::None).await?;
    // It may have got the role only a moment ago, or have no sidecar to record that.
    attempt(pod, Vec::from_iter(plan::repair::record_term(&survey))).await.iter().for_each(warn);
    let steps = failover::before_stop(&survey);
    if steps.is_empty() {
        return Ok(());
    }
    attempt(pod, steps).await.iter().for_each(warn);
    let behind: Vec<_> = failover::behind(&survey).map(|node| node.endpoint.to_string()).collect();
    tracing::warn!(
        "{} may lack writes, so nothing is elected until this member is back; if it is gone for \
         good, run `promote --accept-data-loss` on a replica",
        behind.join(", ")
    );
    for (_, why) in survey.sentinels.silent() {
        tracing::warn!("one Sentinel could not be told so: {why}");
    }
    Ok(())
}

async fn run(
    pod: &impl ReplicationAccess,
    mut machine: impl Machine<Seen = Survey, Step = Step, Verdict = Outcome>,
    progress: &Progress,
) -> Result<Outcome> {
    let mut surveyor = Surveyor::default();
    drive(pod, &mut machine, progress, async |haste| surveyor.survey(pod, haste).await).await
}

fn warn(error: &Error) {
    tracing::warn!("{error:#}");
}
