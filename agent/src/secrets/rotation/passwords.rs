//! Watches the mounted passwords and token, and carries out the steps of a password rotation.

use std::time::Duration;

use super::pass::{RotationError, RotationPass, Server};
use super::{BETWEEN_POLLS, act, observe};
use crate::client::{Dialer, Link};
use crate::model::reload::ReloadKind::Password as KIND;
use crate::model::secrets::{Credentials, Secret, StagedPassword};
use crate::model::status::secrets::Phase;
use crate::model::{
    Backoff, Capability, Fault, Info, Password, PortState, Problem, SecretSource, Topology,
};
use crate::secrets::plan::password;
use crate::secrets::sources;
use crate::secrets::stage::PersistedRotation;
use crate::store::clock;
use crate::store::run_dir::Mark;

/// The delay before a second read, as a file written in place is briefly empty or truncated.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Passwords {
    /// The state for the data servers' password, then for the Sentinels'.
    progress: [Progress; 2],
    /// The credentials that the server had before the current change. A Sentinel drops its
    /// connections whenever a password is set, so an unchanged one is not sent again.
    applied: Option<Credentials>,
}

#[derive(Default)]
struct Progress {
    seen: Option<Result<Password, Problem>>,
    poll: Backoff,
    waiting_for: String,
}

/// Whether the Sentinels share the data servers' password. Each step is then reported only once.
fn is_shared(pass: &RotationPass<'_>, of_sentinels: bool) -> bool {
    let auth = &pass.pod.settings.auth;
    of_sentinels && auth.password == auth.sentinel_password
}

fn announce(pass: &mut RotationPass<'_>, of_sentinels: bool, step: &str) {
    if !is_shared(pass, of_sentinels) {
        let whose = if of_sentinels { "for the Sentinels, " } else { "" };
        pass.applied(KIND, format!("{whose}{step}"));
    }
}

impl Passwords {
    pub fn hurry(&mut self) {
        self.progress.iter_mut().for_each(|progress| progress.poll = Backoff::default());
    }

    pub async fn reconcile(&mut self, pass: &mut RotationPass<'_>) {
        let auth = &pass.pod.settings.auth;
        if !pass.staged().logins_pending {
            self.applied = Some(pass.staged().access());
        }
        for (of_sentinels, source) in [(false, &auth.password), (true, &auth.sentinel_password)] {
            if let Some(source) = source
                && let Err(error) = self.take(pass, source, of_sentinels).await
                && !(matches!(error, RotationError::Refused(_)) && is_shared(pass, of_sentinels))
            {
                pass.record_error(KIND, error);
            }
        }
        if let Some(source) = &auth.token
            && let Err(error) = take_token(pass, source)
        {
            pass.record_error(KIND, error);
        }
        if let Err(error) = self.advance(pass).await {
            pass.record_error(KIND, error);
        }

        let [data, sentinels] = [false, true].map(|of_sentinels| {
            let waiting_for = &self.progress[usize::from(of_sentinels)].waiting_for;
            let staged = pass.staged().password(of_sentinels)?;
            let mut rotating =
                password::describe(staged, auth.password_grace, waiting_for.clone())?;
            if pass.staged().logins_pending || pass.staged().login_needs_restart {
                rotating.phase = Phase::UsingOld;
            }
            Some(rotating)
        });
        (pass.report.password_rotation, pass.report.sentinel_password_rotation) = (data, sentinels);
        pass.report.password_arrival = pass.staged().password(false).map(|it| it.start);
        pass.report.sentinel_password_arrival = pass.staged().password(true).map(|it| it.start);
        pass.report.restart_needed |= pass.staged().login_needs_restart;
    }

    /// Stages a new password before the server gets it, so that no process is locked out.
    async fn take(
        &mut self,
        pass: &mut RotationPass<'_>,
        source: &SecretSource,
        of_sentinels: bool,
    ) -> Result<(), RotationError> {
        let progress = &mut self.progress[usize::from(of_sentinels)];
        let before = pass.staged().password(of_sentinels).cloned();
        // `launch` may have been restarted with a newer value than this process can see.
        if matches!(source, SecretSource::Variable(_))
            && progress.seen.is_some()
            && before.is_some()
        {
            return Ok(());
        }
        let mut reading = sources::server_password(of_sentinels, source);
        if progress.seen.as_ref().is_some_and(|seen| *seen != reading) {
            tokio::time::sleep(SETTLING).await;
            reading = sources::server_password(of_sentinels, source);
        }
        if reading.is_err() {
            progress.seen = Some(reading.clone());
        }
        let mounted = reading.map_err(RotationError::Refused)?;
        if before.as_ref().is_none_or(|before| before.mounted.0 != mounted) {
            let (settings, now) = (&pass.pod.settings, clock::now());
            let next = match &before {
                Some(before) => {
                    pass.unless_paused().map(|()| password::take(before, mounted.clone(), now))?
                }
                None => PersistedRotation::read(settings).resume_password(
                    mounted.clone(),
                    of_sentinels,
                    now,
                ),
            };
            stage(pass, next, of_sentinels)?;
            *progress =
                Progress { waiting_for: "this server to take it".into(), ..Progress::default() };
            if before.is_some() {
                announce(pass, of_sentinels, "both the new one and the old one are accepted");
            }
        }
        progress.seen = Some(Ok(mounted));
        Ok(())
    }

    async fn advance(&mut self, pass: &mut RotationPass<'_>) -> Result<(), RotationError> {
        let info = match pass.server {
            Server::Answering(info) => info,
            Server::Unavailable if pass.staged().logins_pending && !pass.foreign => {
                return Err(RotationError::server_unavailable());
            }
            _ => return Ok(()),
        };
        self.tell_server(pass, info).await?;
        drop_stray_passwords(pass).await;
        for of_sentinels in [false, true] {
            let rotating =
                pass.staged().password(of_sentinels).filter(|it| !it.retiring.is_empty());
            let Some(staged) = rotating.cloned().filter(|_| pass.may_change) else { continue };
            let progress = &mut self.progress[usize::from(of_sentinels)];
            let due = progress.poll.is_due(clock::instant());
            if due {
                progress.poll.delay(BETWEEN_POLLS, clock::instant());
            }
            pass.again_within(progress.poll.remaining(clock::instant()));
            if !due {
                continue;
            }
            if pass.foreign && own_server_refuses(pass, &staged, of_sentinels).await {
                progress.waiting_for =
                    "whatever manages this server to give it the new password".into();
                continue;
            }
            let others = observe::logins(pass.pod, info, &staged, of_sentinels).await;
            let grace = pass.pod.settings.auth.password_grace;
            let (next, rotating) = password::advance(staged.clone(), &others, grace, clock::now());
            progress.waiting_for = rotating.map(|it| it.waiting_for).unwrap_or_default();
            if next == staged {
                continue;
            }
            let step = describe(&staged, &next);
            stage(pass, next, of_sentinels)?;
            self.tell_server(pass, info).await?;
            if let Some(step) = step {
                announce(pass, of_sentinels, step);
            }
        }
        Ok(())
    }

    async fn tell_server(
        &mut self,
        pass: &mut RotationPass<'_>,
        info: &Info,
    ) -> Result<(), RotationError> {
        let (pod, staged) = (pass.pod, pass.staged());
        let is_sentinel = pod.settings.topology == Topology::Sentinel;
        let opened = pass.snapshot.port == PortState::OpenToAnyone && pass.may_change;
        if pass.foreign || !staged.logins_pending && !opened {
            return Ok(());
        }
        pass.unless_paused()?;
        let access = staged.access();
        let mut needs_restart = false;
        let tell = async {
            let link = pod.local().await?;
            // Without a staged password the users would be written with none.
            if staged.password(is_sentinel).is_some() {
                act::set_managed_users(&link, &pod.settings, &access).await?;
            }
            if is_sentinel {
                needs_restart = self.tell_sentinel(pass, &link, info, &access).await?;
            } else if let Some(login) = new_login(&self.applied, &access, |it| &it.passwords) {
                link.config_set("masterauth", login.expose()).await?;
            }
            Ok(())
        };
        tell.await.map_err(|fault| RotationError::from_fault("the new password", &fault))?;
        self.applied = Some(access);
        pass.lock_and_commit(|staged| {
            staged.logins_pending = false;
            staged.login_needs_restart |= needs_restart;
        })
    }

    /// True if the login to the data servers is left to a restart.
    async fn tell_sentinel(
        &self,
        pass: &RotationPass<'_>,
        link: &Link,
        info: &Info,
        access: &Credentials,
    ) -> Result<bool, Fault> {
        if let Some(login) = new_login(&self.applied, access, |it| &it.sentinel_passwords) {
            act::set_sentinel_login(link, login).await?;
        }
        let login = new_login(&self.applied, access, |it| &it.passwords);
        let Some((login, group)) = login.zip(pass.pod.settings.group.name.as_ref()) else {
            return Ok(false);
        };
        let would_log_it = !info.has(Capability::SentinelHidesPasswords);
        if would_log_it && pass.pod.run_dir.has(Mark::Supervised) {
            return Ok(true);
        }
        act::set_monitor_login(link, group, login).await.map(|()| false)
    }
}

/// Runs in every pass, because a slot migration can bring back a retired password.
async fn drop_stray_passwords(pass: &RotationPass<'_>) {
    let (pod, staged) = (pass.pod, pass.staged());
    let migrates = pod.settings.topology == Topology::Cluster && staged.password.is_some();
    if migrates && pass.may_change && !pass.foreign {
        let access = staged.access();
        // The next pass tries again.
        let _ =
            async { act::drop_stray_passwords(&pod.local().await?, &pod.settings, &access).await }
                .await;
    }
}

/// The password to log in with, unless the server is known to have it.
fn new_login<'a>(
    applied: &Option<Credentials>,
    access: &'a Credentials,
    passwords: impl Fn(&Credentials) -> &Vec<Password>,
) -> Option<&'a Password> {
    let known = applied.as_ref().and_then(|it| passwords(it).first());
    passwords(access).first().filter(|login| Some(*login) != known)
}

fn stage(
    pass: &mut RotationPass<'_>,
    next: StagedPassword,
    of_sentinels: bool,
) -> Result<(), RotationError> {
    let before = pass.staged().password(of_sentinels).map(StagedPassword::login_first);
    let concerns_server = before != Some(next.login_first()) && !pass.foreign;
    pass.lock_and_commit(|staged| {
        *staged.password_mut(of_sentinels) = Some(next);
        staged.logins_pending |= concerns_server;
    })
}

fn take_token(pass: &mut RotationPass<'_>, source: &SecretSource) -> Result<(), RotationError> {
    let token = Secret(sources::token(source).map_err(RotationError::Refused)?);
    let before = pass.staged().token.clone();
    if before.as_ref() != Some(&token) {
        pass.lock_and_commit(|staged| staged.token = Some(token))?;
        if before.is_some() {
            pass.applied(KIND, "the token has changed".into());
        }
    }
    Ok(())
}

/// Whether an externally started server still refuses the new password, which the agent never sets.
async fn own_server_refuses(
    pass: &RotationPass<'_>,
    staged: &StagedPassword,
    of_sentinels: bool,
) -> bool {
    let settings = &pass.pod.settings;
    if of_sentinels != (settings.topology == Topology::Sentinel) {
        return false;
    }
    let only_new = vec![staged.mounted.0.clone()];
    let access = Credentials {
        passwords: only_new.clone(),
        sentinel_passwords: only_new,
        ..pass.staged().access()
    };
    let dialer = Dialer::new(settings, access);
    dialer.own_port(&settings.network.local_endpoint()).await.is_err()
}

fn describe(before: &StagedPassword, after: &StagedPassword) -> Option<&'static str> {
    if after.retiring.len() < before.retiring.len() {
        Some("the old one is no longer accepted")
    } else if after.login() == before.login() {
        None
    } else if after.held_back.is_none() {
        Some("logging in with the new one")
    } else {
        Some("logging in with the old one, as a peer refuses the new")
    }
}
