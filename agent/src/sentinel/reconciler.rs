//! Looks at this pod's Sentinel, and runs the reconciler's passes.

use std::time::Duration;

use super::model::Monitor;
use super::moved::Moved;
use super::observe::{self, SentinelAccess};
use super::options;
use super::plan::reconciler::{self, Own};
use super::plan::{Local, Step};
use crate::client::Link;
use crate::model::secrets::Certificate;
use crate::model::status::sentinel::SentinelReport;
use crate::model::{Authority, Info, ReconcileResult, Snapshot};
use crate::pod::PodContext;
use crate::pod::drive::{Apply, drive};
use crate::pod::progress::Progress;
use crate::secrets;
use crate::store::run_dir::Mark;

const EXPIRY_MARGIN: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Reconciler {
    state: reconciler::Reconciler,
    moved: Moved,
    options: options::OptionSync,
}

impl Reconciler {
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        authority: Authority,
    ) -> anyhow::Result<ReconcileResult> {
        let pod = &options::tuned(pod);
        // A failed pass publishes no status, so it must also drop its claim to a turn.
        let own = self
            .look(pod, snapshot, authority)
            .await
            .inspect_err(|_| self.state = Default::default())?;
        reconcile(pod, &mut self.state, own, authority).await
    }

    async fn look(
        &mut self,
        pod: &PodContext,
        snapshot: &Snapshot,
        authority: Authority,
    ) -> anyhow::Result<Own> {
        let (settings, link) = (&pod.settings, pod.local().await?);
        let group = observe::group_name(&link, settings.group.name.as_deref()).await?;
        let answer = observe::ask(&link, group.as_deref()).await?;
        let own = answer.monitor();
        if authority.may_act() {
            self.options.reconcile(pod, &link, own).await;
        }
        let report = report(pod, &link, snapshot.info(), group, own).await;
        let lost_track = match snapshot.info().zip(own) {
            Some((info, own)) if authority.auto_join => {
                self.moved.needs_restart(pod, info, own).await
            }
            _ => false,
        };
        let local = Local {
            run_id: snapshot.info().map(Info::run_id).unwrap_or_default().to_owned(),
            quorum_ok: report.quorum_ok,
            restart_needed: lost_track || secrets::restart_needed(settings, &pod.run_dir),
            expiring: is_expiring(snapshot),
            supervised: pod.run_dir.has(Mark::Supervised),
        };
        Ok(Own { monitor: own.cloned(), report, local })
    }
}

pub async fn reconcile(
    pod: &(impl SentinelAccess + Apply<Step>),
    state: &mut reconciler::Reconciler,
    own: Own,
    authority: Authority,
) -> anyhow::Result<ReconcileResult> {
    let is_news = |it: &_| pod.state().is_ok_and(|state| state.sentinel.followers != *it);
    let followers = own.monitor.as_ref().and_then(Monitor::followers).filter(is_news);
    if let Some(followers) = followers.filter(|_| authority.may_override() && authority.auto_join)
        && let Err(error) = pod.apply(&Step::RecordFollowers(followers)).await
    {
        tracing::warn!("cannot record which replicas follow the primary: {error:#}");
    }
    let mut pass = state.begin(own, pod.settings(), authority);
    let lock = if pass.wants_lock() { pod.try_lock_action()? } else { None };
    pass.has_lock = lock.is_some();
    let wants_survey = pass.wants_survey();
    let observe = async |_| Ok(if wants_survey { Some(observe::survey(pod).await?) } else { None });
    drive(pod, &mut pass, &Progress::default(), observe).await
}

fn is_expiring(snapshot: &Snapshot) -> bool {
    let served = snapshot.served_certificate.as_ref().and_then(|der| Certificate::parse(der).ok());
    served.is_some_and(|leaf| leaf.not_after < snapshot.at + EXPIRY_MARGIN)
}

async fn report(
    pod: &PodContext,
    link: &Link,
    info: Option<&Info>,
    group: Option<String>,
    own: Option<&Monitor>,
) -> SentinelReport {
    let idle = SentinelReport {
        tilt: info.is_some_and(|info| info.is("sentinel_tilt", "1")),
        expected_peers: pod.settings.group.sentinels.len(),
        group,
        ..SentinelReport::default()
    };
    let Some(own) = own else { return idle };
    SentinelReport {
        primary: Some(own.primary.clone()),
        primary_down: own.watched.down,
        epoch: own.epoch,
        failover_in_progress: own.failover_in_progress,
        known_replicas: own.replicas.len(),
        quorum: own.quorum,
        quorum_ok: link.run(redis::cmd("SENTINEL").arg("CKQUORUM").arg(&idle.group)).await.is_ok(),
        known_peers: own.voters(),
        ..idle
    }
}
