//! Backs a group up to an object store, and restores a new group from one.
//!
//! The agent that takes a backup has the servers save, and shows an order in its status. The agents
//! of those servers upload their own files, and it then writes the manifest.

pub mod catalog;
mod diskless;
mod instant;
pub mod meter;
pub mod plan;
mod reshard;
pub mod restore;
pub mod schedule;
pub mod snapshot;
pub mod storage;
mod take;
pub mod uploads;
pub mod users;
pub mod worker;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Mutex, watch};

pub use self::take::take;
use crate::client::agent::Agent;
use crate::model::state::backup::BackupState;
use crate::model::status::Status;
use crate::model::status::backup::BackupReport;
use crate::model::{Cause, Endpoint, Member, Problem};
use crate::pod::PodContext;

const OWN_DEADLINE: Duration = Duration::from_secs(4);

/// What the sidecar's loops and actions share.
#[derive(Default)]
pub struct Backups {
    report: watch::Sender<BackupReport>,
    /// The members that have reported a change in their backup.
    hints: watch::Sender<BTreeSet<Endpoint>>,
    /// One agent takes one backup at a time.
    turn: Mutex<()>,
}

impl Backups {
    /// Adds what only the sidecar knows.
    pub fn complete(&self, status: &mut Status) {
        let Some(stored) = status.backup.take() else { return };
        let mut report = BackupReport {
            last: stored.last,
            free_bytes: stored.free_bytes,
            ..self.report.borrow().clone()
        };
        let taken_at = report.last.as_ref().map(|last| last.taken_at);
        report.failure.take_if(|failure| Some(failure.at) < taken_at);
        report.overdue_since.take_if(|since| Some(*since) <= taken_at);
        status.troubles.extend(report.failure.iter().map(|failure| {
            let Problem { detail, cure, .. } = &failure.problem;
            Problem::new(
                Cause::BackupFailed,
                format!("the backup at {} failed: {detail}", failure.at),
                cure,
            )
        }));
        status.backup = Some(report);
    }

    /// Anyone may send a hint, so only listed members are kept.
    pub fn hint(&self, pod: &PodContext, from: Endpoint) {
        if pod.settings.data_members().iter().any(|member| member.endpoint == from) {
            self.hints.send_modify(|hints| hints.extend([from]));
        }
    }

    /// Has these members look at this agent's status.
    async fn notify(&self, pod: &PodContext, members: impl Iterator<Item = &Member>) {
        let own = pod.settings.own_endpoint();
        join_all(members.map(async |member| match pod.settings.is_own(member) {
            true => self.hint(pod, own.clone()),
            false => pod.dialer.notify_of_backup(member, own).await,
        }))
        .await;
    }
}

/// `None` unless that very member's agent answers. It may be this pod's own.
async fn status_of(pod: &PodContext, member: &Member) -> Option<Status> {
    if pod.settings.is_own(member) {
        let own = Agent::Socket(pod.run_dir.agent_socket());
        return own.get("/v1/status?brief=true", OWN_DEADLINE).await.ok()?.json().ok();
    }
    pod.dialer.status_of(member, &pod.settings.group).await.ok()
}

/// The agents that answer, in the order of `peers`.
async fn survey(pod: &PodContext) -> Vec<(Member, Status)> {
    let ask = async |member: Member| Some((member.clone(), status_of(pod, &member).await?));
    join_all(pod.settings.data_members().into_iter().map(ask)).await.into_iter().flatten().collect()
}

/// Stores the series and the newest backup that any of them knows of.
async fn learn(pod: &PodContext, statuses: impl Iterator<Item = &Status>) -> Result<(), Problem> {
    let mut known = BackupState::default();
    statuses.filter_map(|it| it.state.as_ref()?.backup.as_ref()).for_each(|it| known.merge(it));
    remember(pod, known).await
}

async fn remember(pod: &PodContext, known: BackupState) -> Result<(), Problem> {
    pod.state.change(move |state| state.backup.get_or_insert_default().merge(&known)).await
}
