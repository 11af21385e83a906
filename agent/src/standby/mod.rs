//! A read-only copy of a server outside the group, until `cutover`.
//!
//! Every member is then a replica of its own sidecar's relay, so the group has no primary, and
//! neither Sentinel nor a Lease has anything to watch. After `cutover` they find the new primary.

mod cutover;
mod plan;
mod relay;
mod source;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use redis::cmd;

use self::plan::Sibling;
use self::relay::Relay;
use crate::client::Link;
use crate::data::plan::new_group::{self as group, Group};
use crate::data::{new_group, set_aside};
use crate::model::state::backup::StandbyState;
use crate::model::status::backup::StandbyReport;
use crate::model::{
    Authority, Cause, Directive, Info, Member, Outcome, Problem, ReconcileResult, Request, Role,
    RoleAssessment, Settings, Timestamp, Topology,
};
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::replication::model::nowhere;
use crate::store::clock;

const PERIOD: Duration = Duration::from_secs(1);
/// A silent member or source must not hold up the report, by which the other members go.
const REPLY_DEADLINE: Duration = Duration::from_secs(2);

/// The gate's pass for a new volume. It records whether this member is a standby.
pub async fn enter(pod: &PodContext) -> Result<(), Problem> {
    let ended =
        group::check(&new_group::ask_others(pod).await, "it follows `source`")? == Group::InService;
    pod.state
        .update(|state| state.standby = Some(StandbyState { ended, ..StandbyState::default() }))
}

/// The server starts as a replica of nothing, and the sidecar points it at the relay.
pub fn start_lines(settings: &Settings) -> Vec<Directive> {
    let closed = nowhere(&settings.network.local_endpoint());
    let mut lines =
        vec![Directive::new("replicaof", [closed.host.to_string(), closed.port.to_string()])];
    lines.extend(
        (settings.topology == Topology::Replication).then(|| Directive::set("replica-priority", 0)),
    );
    lines
}

#[derive(Default)]
pub struct Reconciler {
    relay: Option<Relay>,
    source: Option<Link>,
    /// An offset of the source that this server has yet to reach, and when it was read.
    target: Option<(u64, Timestamp)>,
    caught_up_at: Option<Timestamp>,
}

impl Reconciler {
    /// `None` unless this member is a standby.
    pub async fn reconcile(
        &mut self,
        pod: &PodContext,
        info: &Info,
        authority: Authority,
    ) -> Result<Option<ReconcileResult>> {
        // The topology's own reconciler reports a state file that cannot be read.
        if !pod.state.peek().map_or(self.relay.is_some(), |state| state.is_standby()) {
            *self = Self::default();
            return Ok(None);
        }
        let mut report = StandbyReport {
            source: pod.settings.source.as_ref().map(|source| source.endpoint.clone()),
            link_up: info.link_up(),
            ..StandbyReport::default()
        };
        if authority.may_override() {
            let (siblings, source) = tokio::join!(siblings(pod), self.ask_source(pod));
            // A server that someone has promoted by hand may hold writes, so it follows nothing again.
            if info.role() == Some(Role::Primary) || siblings.iter().any(Sibling::has_cut_over) {
                end(pod).await?;
                *self = Self::default();
                return Ok(None);
            }
            self.follow(pod, info, &siblings, &mut report).await?;
            self.measure(&pod.local().await?.info("replication").await?, source, &mut report);
        }
        let unsynced = || {
            let detail = "this standby has not yet copied its source";
            report.problem.clone().unwrap_or(Problem::new(Cause::NotSynced, detail, "wait"))
        };
        let assessment = RoleAssessment {
            confirmed_role: Some(Role::Replica),
            unfit: (!info.holds_whole_copy(false)).then(unsynced),
            troubles: report.problem.iter().cloned().collect(),
            standby: Some(report),
            ..RoleAssessment::default()
        };
        Ok(Some(ReconcileResult { assessment, again_in: PERIOD }))
    }

    async fn follow(
        &mut self,
        pod: &PodContext,
        info: &Info,
        siblings: &[Sibling],
        report: &mut StandbyReport,
    ) -> Result<()> {
        let relay = match &mut self.relay {
            Some(relay) => relay,
            none => none.insert(Relay::start(pod).await?),
        };
        relay.shared.pod.replace(pod.clone());
        // `cutover` may have promoted the server since `info` was read.
        if info.primary().as_ref() != Some(&relay.address) && pod.state.peek()?.is_standby() {
            let (host, port) = (relay.address.host.to_string(), relay.address.port);
            pod.local().await?.run(cmd("REPLICAOF").arg(host).arg(port)).await?;
        }
        if let Some(id) = info.get("master_replid").filter(|_| info.link_up()).map(str::to_owned) {
            pod.state
                .change(move |state| state.standby.iter_mut().for_each(|it| it.extend_history(&id)))
                .await?;
        }
        let link = relay.shared.link.borrow().clone();
        if let Some(through) = &link.through {
            report.follows_source = through.is_none();
            report.upstream =
                through.as_ref().map(|it| it.endpoint.clone()).or(report.source.clone());
            let is_dropped = through.is_none() && report.source.is_none();
            if is_dropped || (info.link_up() && plan::is_outdated(through.as_ref(), siblings)) {
                relay.shared.cut.notify_waiters();
            }
        }
        report.problem = link.problem;
        Ok(())
    }

    async fn ask_source(&mut self, pod: &PodContext) -> Option<(Info, Timestamp)> {
        let (settings, at) = (pod.settings.source.as_ref()?, clock::now());
        let ask = async {
            let link = match self.source.take().filter(Link::is_open) {
                Some(link) => link,
                None => source::link(settings, &settings.endpoint).await.ok()?,
            };
            self.source.insert(link).info("replication").await.ok()
        };
        Some((tokio::time::timeout(REPLY_DEADLINE, ask).await.ok()??, at))
    }

    fn measure(
        &mut self,
        own: &Info,
        source: Option<(Info, Timestamp)>,
        report: &mut StandbyReport,
    ) {
        let source = source
            .filter(|(it, _)| own.link_up() && it.get("master_replid") == own.get("master_replid"));
        if let Some((source, at)) = source {
            report.lag_bytes = Some(source.offset().saturating_sub(own.offset()));
            for target in [self.target.take(), Some((source.offset(), at))].into_iter().flatten() {
                match own.offset() >= target.0 {
                    true => self.caught_up_at = Some(target.1),
                    false => drop(self.target.get_or_insert(target)),
                }
            }
        }
        report.caught_up_at = self.caught_up_at;
    }
}

/// The actions of a standby. The caller holds the action lock.
pub async fn perform(pod: &PodContext, request: &Request, progress: &Progress) -> Result<Outcome> {
    let cure = "make it writable with `redis-agent cutover` first";
    Ok(match request {
        Request::Cutover { accept_data_loss } => {
            cutover::run(pod, *accept_data_loss, progress).await?
        }
        Request::Resync { accept_data_loss } => resync(pod, *accept_data_loss).await?,
        Request::Join { .. } | Request::Leave { .. } => {
            Outcome::Done("nothing to do: the members of a standby are those in `peers`".into())
        }
        _ => Outcome::Refused(Problem::new(
            Cause::Standby,
            "this group is a standby, and has no primary",
            cure,
        )),
    })
}

/// For a `cutover` that is repeated. A group elects its primary by itself, but a standalone server
/// whose agent died between the two last steps is still a replica.
pub async fn finish_cutover(pod: &PodContext) -> Result<Outcome> {
    if pod.settings.topology == Topology::Standalone {
        pod.local().await?.run(cmd("REPLICAOF").arg("NO").arg("ONE")).await?;
    }
    Ok(Outcome::Done("nothing to do: this group has been cut over already".into()))
}

/// Takes the source's present data as the continuation of the standby's. The other members follow.
async fn resync(pod: &PodContext, accept_data_loss: bool) -> Result<Outcome> {
    let settings = source::settings(&pod.settings)?;
    let theirs = source::link(settings, &settings.endpoint).await?.info("default").await?;
    let (own, state) =
        (pod.local().await?.info("default").await?, pod.state.read()?.standby.unwrap_or_default());
    match plan::check_source(&own, &state, &siblings(pod).await, &theirs) {
        Ok(()) => {
            return Ok(Outcome::Done("nothing to do: the standby can follow its source".into()));
        }
        Err(why) if why.cause != Cause::SourceChanged || !accept_data_loss => {
            return Ok(Outcome::Refused(why));
        }
        Err(_) => {}
    }
    let why = Problem::new(
        Cause::WritesSetAside,
        "`resync` has replaced this standby's data",
        "delete them if they are not needed",
    );
    set_aside::keep_copy(pod, &why).await?;
    let (id, run_id) =
        (theirs.get("master_replid").unwrap_or_default().to_owned(), theirs.run_id().to_owned());
    pod.state
        .change(move |state| {
            let standby = state.standby.get_or_insert_default();
            standby.extend_history(&id);
            standby.source_run.clone_from(&run_id);
        })
        .await?;
    Ok(Outcome::Done(format!("the standby now copies the source's {} keys", theirs.keys())))
}

async fn end(pod: &PodContext) -> Result<(), Problem> {
    pod.state.change(|state| state.standby.get_or_insert_default().ended = true).await
}

async fn siblings(pod: &PodContext) -> Vec<Sibling> {
    let group = &pod.settings.group;
    let own = group.peers.iter().position(|member| group.is_me(member));
    let ask = async |(at, member): (usize, &Member)| {
        let status = tokio::time::timeout(REPLY_DEADLINE, pod.dialer.status_of(member, group))
            .await
            .ok()?
            .ok()?;
        Some(Sibling { member: member.clone(), is_earlier: Some(at) < own, status })
    };
    let others = group.peers.iter().enumerate().filter(|(at, _)| Some(*at) != own);
    join_all(others.map(ask)).await.into_iter().flatten().collect()
}
