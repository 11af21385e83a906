//! Admits members without a password as guests, while the password is added or removed pod by pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::observe;
use super::pass::{RotationError, RotationPass, Server};
use crate::conf::credentials;
use crate::model::reload::ReloadKind::Password as KIND;
use crate::model::secrets::{Guest, Passwordless};
use crate::model::{Cause, Endpoint, FaultKind, Info, Member, Problem, Topology};
use crate::pod::PodContext;
use crate::secrets::plan::guests;
use crate::secrets::{self, stage};

const BETWEEN_POLLS: Duration = Duration::from_secs(1);
/// Limits polling, so that repeated failed logins cannot make a large cluster flood itself.
const INTERVAL_PER_MEMBER: Duration = Duration::from_millis(100);
const MOST_ASKED_AT_START: usize = 12;
const WHILE_POLLING: Duration = Duration::from_millis(200);
/// How long a guest keeps its access while its agent does not answer.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The longest that an unresponsive Sentinel can delay a start.
const POLL_AT_START: Duration = Duration::from_secs(1);
/// Long enough for three passes of the data members' agents.
const WAIT_AT_START: Duration = Duration::from_secs(15);

type Answers = Vec<(Member, Option<Passwordless>)>;

#[derive(Default)]
pub struct Guests {
    /// Runs in the background, so that an unresponsive member cannot delay a new certificate.
    polling: Option<JoinHandle<Answers>>,
    polled: Option<Instant>,
    /// The server's count of failed logins when all members were last asked.
    refusals: Option<String>,
    answered_at: BTreeMap<Endpoint, Instant>,
}

impl Guests {
    pub async fn reconcile(&mut self, pass: &mut RotationPass<'_>) {
        if pass.foreign {
            return;
        }
        if let Err(error) = offer_key(pass) {
            pass.record_error(KIND, error);
        }
        if pass.pod.settings.own_password().is_some() && pass.may_change {
            self.follow(pass).await;
        }
        pass.report.troubles.extend(trouble(&pass.staged().guests));
    }

    async fn follow(&mut self, pass: &mut RotationPass<'_>) {
        if let Some(poll) = self.polling.take_if(|poll| poll.is_finished())
            && let Err(error) = self.take(pass, poll.await.unwrap_or_default())
        {
            self.refusals = None;
            pass.record_error(KIND, error);
        }
        self.poll(pass);
    }

    /// Polls all members only at a start and after a failed login, which a member without the
    /// password causes. So a group that has its password everywhere does no extra work.
    fn poll(&mut self, pass: &mut RotationPass<'_>) {
        let refusals = match pass.server {
            Server::Answering(info) => Some(refusals(info)),
            _ => None,
        };
        let ask_all = refusals.is_none() || refusals != self.refusals;
        let known = &pass.staged().guests;
        let is_guest = |member: &Member| known.iter().any(|it| it.member == member.endpoint);
        let mut members = observe::others(&pass.pod.settings);
        // In a large cluster, the other shards are asked only once a login has failed.
        let has_refused =
            matches!(pass.server, Server::Answering(info) if info.errors("WRONGPASS") > 0);
        let own_shard = pass.pod.settings.group.me.as_ref().and_then(|me| me.shard.as_ref());
        let asks_other_shards = has_refused || members.len() <= MOST_ASKED_AT_START;
        let is_near = |member: &Member| asks_other_shards || member.shard.as_ref() == own_shard;
        members.retain(|it| (ask_all && is_near(it)) || is_guest(it));
        let members: Vec<_> = members.into_iter().cloned().collect();
        let has_guests = !known.is_empty();
        let interval = BETWEEN_POLLS.max(INTERVAL_PER_MEMBER * members.len() as u32);
        let is_due = self.polled.is_none_or(|polled| polled.elapsed() >= interval);
        if (has_guests || !members.is_empty()) && is_due && self.polling.is_none() {
            let pod = pass.pod.clone();
            (self.polled, self.refusals) = (Some(Instant::now()), refusals);
            let poll = async move { observe::passwordless(&pod, &members).await };
            self.polling = Some(tokio::task::spawn_local(poll));
        } else if has_guests || (refusals.is_some() && !members.is_empty()) {
            pass.again_within(BETWEEN_POLLS);
        }
        if self.polling.is_some() {
            pass.again_within(WHILE_POLLING);
        }
    }

    fn take(&mut self, pass: &mut RotationPass<'_>, answers: Answers) -> Result<(), RotationError> {
        let (before, now) = (pass.staged().guests.clone(), Instant::now());
        self.answered_at.retain(|member, _| before.iter().any(|guest| guest.member == *member));
        self.answered_at.extend(answers.iter().map(|(member, _)| (member.endpoint.clone(), now)));
        for guest in &before {
            self.answered_at.entry(guest.member.clone()).or_insert(now);
        }
        let is_recent =
            |it: &Endpoint| self.answered_at.get(it).is_some_and(|at| now - *at < TIMEOUT);
        let next = guests::next(&pass.pod.settings, &before, &answers, is_recent);
        if next == before {
            return Ok(());
        }
        let step = match names(&next) {
            names if names.is_empty() => "no member is let in without it any more".to_owned(),
            names => format!("letting in the members that have none: {names}"),
        };
        pass.lock_and_commit(|staged| (staged.guests, staged.logins_pending) = (next, true))?;
        pass.applied(KIND, step);
        Ok(())
    }
}

fn offer_key(pass: &mut RotationPass<'_>) -> Result<(), RotationError> {
    let settings = &pass.pod.settings;
    if pass.staged().guest_key.is_none() && guests::needs_key(settings) {
        pass.lock_and_commit(|staged| staged.guest_key = secrets::new_guest_key())?;
    }
    let key = pass.staged().guest_key.as_ref();
    pass.report.passwordless = key.and_then(|key| guests::report(settings, &key.0));
    Ok(())
}

/// Changes with each failed login. A Sentinel has only the count of all its errors.
fn refusals(info: &Info) -> String {
    let counts: &[&str] = match info.mode() {
        Some("sentinel") => &["run_id", "total_error_replies"],
        _ => &["run_id", "errorstat_WRONGPASS", "acl_access_denied_auth"],
    };
    counts.iter().filter_map(|name| info.get(name)).collect::<Vec<_>>().join(" ")
}

fn names(guests: &[Guest]) -> String {
    guests.iter().map(|guest| guest.member.to_string()).collect::<Vec<_>>().join(", ")
}

fn trouble(guests: &[Guest]) -> Option<Problem> {
    (!guests.is_empty()).then(|| {
        Problem::new(
            Cause::PasswordMixed,
            format!("the group is not protected, as it has no password on {}", names(guests)),
            "restart the remaining pods one at a time, until all have the password or none has",
        )
    })
}

/// A Sentinel logs in only when it connects, and after one refusal it keeps the server marked down.
/// So a Sentinel without the password must be admitted before it connects to a server with one.
pub async fn before_start(pod: &PodContext) {
    let settings = &pod.settings;
    match (settings.topology, &settings.auth.password) {
        (Topology::Replication, Some(_)) => {
            if let Err(problem) = admit_sentinels(pod).await {
                tracing::warn!("{problem}");
            }
        }
        (Topology::Sentinel, None) => {
            let _ = tokio::time::timeout(WAIT_AT_START, await_admission(pod)).await;
        }
        _ => {}
    }
}

async fn admit_sentinels(pod: &PodContext) -> Result<(), Problem> {
    let ask = |sentinel| {
        let poll = observe::passwordless(pod, std::slice::from_ref(sentinel));
        tokio::time::timeout(POLL_AT_START, poll)
    };
    let answers = join_all(pod.settings.group.sentinels.iter().map(ask)).await;
    let answers: Answers = answers.into_iter().flatten().flatten().collect();
    let _lock = stage::lock(&pod.run_dir, POLL_AT_START)?;
    let mut staged = stage::read(&pod.settings, &pod.run_dir);
    let next = guests::next(&pod.settings, &staged.guests, &answers, |_| true);
    if next == staged.guests {
        return Ok(());
    }
    staged.guests = next;
    stage::write(&pod.run_dir, &staged)
}

async fn await_admission(pod: &PodContext) {
    let Some(login) = credentials::monitor_login(&pod.settings, pod.dialer.access()) else {
        return;
    };
    let admitted = async |member: &Member| {
        let passwords = std::slice::from_ref(&login.password);
        let attempt = || pod.dialer.log_in(&member.endpoint, &login.user, passwords);
        while attempt().await.is_err_and(|fault| fault.kind == FaultKind::Auth) {
            tokio::time::sleep(BETWEEN_POLLS / 2).await;
        }
    };
    join_all(pod.settings.group.peers.iter().map(admitted)).await;
}
