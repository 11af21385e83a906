//! Follows the mounted passwords and token, and leads a change of password through its steps.

use std::time::Duration;

use super::round::{Round, Server, Setback};
use super::{act, observe};
use crate::client::{Dialer, Fault, Link};
use crate::model::info::Info;
use crate::model::password::Password;
use crate::model::problem::Problem;
use crate::model::reload::ReloadKind::Password as KIND;
use crate::model::secrets::{Access, Secret, StagedPassword};
use crate::model::snapshot::PortState;
use crate::model::status::secrets::Phase;
use crate::model::version::Capability;
use crate::model::wanted::{SecretSource, Topology};
use crate::pod::pace::Pace;
use crate::secrets::plan::password;
use crate::secrets::sources;
use crate::secrets::stage::Carried;
use crate::store::clock;
use crate::store::run_dir::Mark;

/// A file that is written in place is empty or short for a moment.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Passwords {
    /// Of the data servers, then of the Sentinels.
    follows: [Follow; 2],
    /// What the server had before the change that is being applied. A Sentinel drops its links
    /// when it is given a login, so it is not given one that it has.
    told: Option<Access>,
}

#[derive(Default)]
struct Follow {
    seen: Option<Result<Password, Problem>>,
    look: Pace,
    waiting_for: String,
}

fn name(of_sentinels: bool) -> &'static str {
    if of_sentinels { "the Sentinels' password" } else { "the password" }
}

/// Sentinels that share the data servers' password take the same steps, which are told once.
fn is_echo(round: &Round<'_>, of_sentinels: bool) -> bool {
    let auth = &round.pod.wanted.auth;
    of_sentinels && auth.password == auth.sentinel_password
}

fn announce(round: &mut Round<'_>, of_sentinels: bool, step: &str) {
    if !is_echo(round, of_sentinels) {
        let whose = if of_sentinels { "for the Sentinels, " } else { "" };
        round.applied(KIND, format!("{whose}{step}"));
    }
}

impl Passwords {
    pub fn hurry(&mut self) {
        self.follows.iter_mut().for_each(|follow| follow.look = Pace::default());
    }

    pub async fn pass(&mut self, round: &mut Round<'_>) {
        let auth = &round.pod.wanted.auth;
        if !round.staged().logins_pending {
            self.told = Some(round.staged().access());
        }
        for (of_sentinels, source) in [(false, &auth.password), (true, &auth.sentinel_password)] {
            if let Some(source) = source
                && let Err(setback) = self.take(round, source, of_sentinels).await
                && !(matches!(setback, Setback::Refused(_)) && is_echo(round, of_sentinels))
            {
                round.set_back(KIND, setback);
            }
        }
        if let Some(source) = &auth.token
            && let Err(setback) = take_token(round, source)
        {
            round.set_back(KIND, setback);
        }
        if let Err(setback) = self.advance(round).await {
            round.set_back(KIND, setback);
        }

        let [data, sentinels] = [false, true].map(|of_sentinels| {
            let waiting_for = &self.follows[usize::from(of_sentinels)].waiting_for;
            let staged = round.staged().password(of_sentinels)?;
            let mut rotating =
                password::describe(staged, auth.password_grace, waiting_for.clone())?;
            if round.staged().logins_pending || round.staged().login_needs_restart {
                rotating.phase = Phase::UsingOld;
            }
            Some(rotating)
        });
        (round.report.password_rotation, round.report.sentinel_password_rotation) =
            (data, sentinels);
        round.report.password_arrival = round.staged().password(false).map(|it| it.arrival);
        round.report.sentinel_password_arrival = round.staged().password(true).map(|it| it.arrival);
        round.report.restart_needed |= round.staged().login_needs_restart;
    }

    /// Stages a new password before the server hears of it, so that no process is locked out.
    async fn take(
        &mut self,
        round: &mut Round<'_>,
        source: &SecretSource,
        of_sentinels: bool,
    ) -> Result<(), Setback> {
        let follow = &mut self.follows[usize::from(of_sentinels)];
        let before = round.staged().password(of_sentinels).cloned();
        // `launch` may have been restarted with a newer value than this process can see.
        if matches!(source, SecretSource::Variable(_)) && follow.seen.is_some() && before.is_some()
        {
            return Ok(());
        }
        let mut reading = sources::password(name(of_sentinels), source);
        if follow.seen.as_ref().is_some_and(|seen| *seen != reading) {
            tokio::time::sleep(SETTLING).await;
            reading = sources::password(name(of_sentinels), source);
        }
        if reading.is_err() {
            follow.seen = Some(reading.clone());
        }
        let mounted = reading.map_err(Setback::Refused)?;
        if before.as_ref().is_none_or(|before| before.mounted.0 != mounted) {
            let (wanted, now) = (&round.pod.wanted, clock::now());
            let next = match &before {
                Some(before) => {
                    round.unless_paused().map(|()| password::take(before, mounted.clone(), now))?
                }
                None => Carried::read(wanted).resume_password(mounted.clone(), of_sentinels, now),
            };
            stage(round, next, of_sentinels)?;
            *follow = Follow { waiting_for: "this server to take it".into(), ..Follow::default() };
            if before.is_some() {
                announce(round, of_sentinels, "a new one is accepted beside the old");
            }
        }
        follow.seen = Some(Ok(mounted));
        Ok(())
    }

    async fn advance(&mut self, round: &mut Round<'_>) -> Result<(), Setback> {
        let info = match round.server {
            Server::Answering(info) => info,
            Server::Unavailable if round.staged().logins_pending && !round.foreign => {
                return Err(Setback::server_unavailable());
            }
            _ => return Ok(()),
        };
        self.tell_server(round, info).await?;
        drop_stray_passwords(round).await;
        for of_sentinels in [false, true] {
            let rotating =
                round.staged().password(of_sentinels).filter(|it| !it.retiring.is_empty());
            let Some(staged) = rotating.cloned().filter(|_| round.may_change) else { continue };
            let follow = &mut self.follows[usize::from(of_sentinels)];
            let due = follow.look.is_due();
            if due {
                follow.look.looked();
            }
            round.again_within(follow.look.remaining());
            if !due {
                continue;
            }
            if round.foreign && own_server_refuses(round, &staged, of_sentinels).await {
                follow.waiting_for =
                    "whatever manages this server to give it the new password".into();
                continue;
            }
            let others = observe::logins(round.pod, info, &staged, of_sentinels).await;
            let grace = round.pod.wanted.auth.password_grace;
            let (next, rotating) = password::advance(staged.clone(), &others, grace, clock::now());
            follow.waiting_for = rotating.map(|it| it.waiting_for).unwrap_or_default();
            if next == staged {
                continue;
            }
            let step = describe(&staged, &next);
            stage(round, next, of_sentinels)?;
            self.tell_server(round, info).await?;
            if let Some(step) = step {
                announce(round, of_sentinels, step);
            }
        }
        Ok(())
    }

    async fn tell_server(&mut self, round: &mut Round<'_>, info: &Info) -> Result<(), Setback> {
        let (pod, staged) = (round.pod, round.staged());
        let is_sentinel = pod.wanted.topology == Topology::Sentinel;
        let opened = round.snapshot.port == PortState::OpenToAnyone && round.may_change;
        if round.foreign || !staged.logins_pending && !opened {
            return Ok(());
        }
        round.unless_paused()?;
        let access = staged.access();
        let mut needs_restart = false;
        let tell = async {
            let link = pod.local().await?;
            // Without a staged password the users would be written with none.
            if staged.password(is_sentinel).is_some() {
                act::set_managed_users(&link, &pod.wanted, &access).await?;
            }
            if is_sentinel {
                needs_restart = self.tell_sentinel(round, &link, info, &access).await?;
            } else if let Some(login) = new_login(&self.told, &access, |it| &it.passwords) {
                link.config_set("masterauth", login.expose()).await?;
            }
            Ok(())
        };
        tell.await.map_err(|fault| Setback::from_fault("the new password", &fault))?;
        self.told = Some(access);
        round.lock_and_commit(|staged| {
            staged.logins_pending = false;
            staged.login_needs_restart |= needs_restart;
        })
    }

    /// True if the login to the data servers is left to a restart.
    async fn tell_sentinel(
        &self,
        round: &Round<'_>,
        link: &Link,
        info: &Info,
        access: &Access,
    ) -> Result<bool, Fault> {
        if let Some(login) = new_login(&self.told, access, |it| &it.sentinel_passwords) {
            act::set_sentinel_login(link, login).await?;
        }
        let login = new_login(&self.told, access, |it| &it.passwords);
        let Some((login, group)) = login.zip(round.pod.wanted.group.name.as_ref()) else {
            return Ok(false);
        };
        let would_log_it =
            !info.version().is_some_and(|it| it.has(Capability::SentinelHidesPasswords));
        if would_log_it && round.pod.run_dir.has(Mark::Supervised) {
            return Ok(true);
        }
        act::set_monitor_login(link, group, login).await.map(|()| false)
    }
}

/// In every pass, as a slot migration can bring an old password back after it was retired.
async fn drop_stray_passwords(round: &Round<'_>) {
    let (pod, staged) = (round.pod, round.staged());
    let migrates = pod.wanted.topology == Topology::Cluster && staged.password.is_some();
    if migrates && round.may_change && !round.foreign {
        let access = staged.access();
        // The next pass tries again.
        let _ =
            async { act::drop_stray_passwords(&pod.local().await?, &pod.wanted, &access).await }
                .await;
    }
}

/// The password to log in with, unless the server is known to have it.
fn new_login<'a>(
    told: &Option<Access>,
    access: &'a Access,
    passwords: impl Fn(&Access) -> &Vec<Password>,
) -> Option<&'a Password> {
    let known = told.as_ref().and_then(|told| passwords(told).first());
    passwords(access).first().filter(|login| Some(*login) != known)
}

fn stage(round: &mut Round<'_>, next: StagedPassword, of_sentinels: bool) -> Result<(), Setback> {
    let before = round.staged().password(of_sentinels).map(StagedPassword::login_first);
    let concerns_server = before != Some(next.login_first()) && !round.foreign;
    round.lock_and_commit(|staged| {
        *staged.password_mut(of_sentinels) = Some(next);
        staged.logins_pending |= concerns_server;
    })
}

fn take_token(round: &mut Round<'_>, source: &SecretSource) -> Result<(), Setback> {
    let token = Secret(sources::token(source).map_err(Setback::Refused)?);
    let before = round.staged().token.clone();
    if before.as_ref() != Some(&token) {
        round.lock_and_commit(|staged| staged.token = Some(token))?;
        if before.is_some() {
            round.applied(KIND, "the token has changed".into());
        }
    }
    Ok(())
}

/// The agent does not change a foreign server's password, so it keeps the old one while needed.
async fn own_server_refuses(
    round: &Round<'_>,
    staged: &StagedPassword,
    of_sentinels: bool,
) -> bool {
    let wanted = &round.pod.wanted;
    if of_sentinels != (wanted.topology == Topology::Sentinel) {
        return false;
    }
    let only_new = vec![staged.mounted.0.clone()];
    let access = Access {
        passwords: only_new.clone(),
        sentinel_passwords: only_new,
        ..round.staged().access()
    };
    let dialer = Dialer::new(wanted, access);
    dialer.own_port(&wanted.network.local_endpoint()).await.is_err()
}

fn describe(before: &StagedPassword, after: &StagedPassword) -> Option<&'static str> {
    if after.retiring.len() < before.retiring.len() {
        Some("the old one is retired")
    } else if after.login() == before.login() {
        None
    } else if after.held_back.is_none() {
        Some("logging in with the new one")
    } else {
        Some("logging in with the old one, as a peer refuses the new")
    }
}
