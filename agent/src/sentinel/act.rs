//! Changes what a Sentinel monitors. Each step is safe to repeat.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::model::{Answer, Monitor};
use super::observe;
use crate::client::{Fault, Link};
use crate::conf::credentials::{self, Login};
use crate::model::address::Endpoint;
use crate::model::cause::Cause;
use crate::model::problem::Problem;
use crate::model::sentinel::{QUORUM_HOLD, tuning, wanted_quorum};
use crate::model::version::Capability;
use crate::pod::PodContext;

/// Sentinel learns of replicas from an INFO every 10 s, and of its peers from a hello every 2 s.
const REDISCOVERY: Duration = Duration::from_secs(30);

/// Makes `sentinel` monitor the group. An existing monitor keeps its address.
pub async fn register(
    pod: &PodContext,
    sentinel: &Endpoint,
    primary: &Endpoint,
) -> anyhow::Result<()> {
    monitor(pod, &pod.dialer.sentinel(sentinel).await?, primary).await
}

pub async fn monitor(pod: &PodContext, link: &Link, primary: &Endpoint) -> anyhow::Result<()> {
    let group = group(pod)?;
    // Sent together, the login is set before Sentinel first connects.
    let mut commands = redis::pipe();
    commands.cmd("SENTINEL").arg("MONITOR").arg(group).arg(primary.host.to_string());
    commands.arg(primary.port).arg(wanted_quorum(&pod.settings)).add_command(tune_command(pod)?);
    if let Some(login) = login(pod) {
        if would_log_password(pod, link).await? {
            tracing::warn!(
                "this Sentinel writes the data password to its log; use Redis 6.2.8 or later for it"
            );
        }
        commands.arg("auth-user").arg(&login.user).arg("auth-pass").arg(login.password.expose());
    }
    for result in link.pipeline::<()>(&commands).await? {
        unless(result, "Duplicate").with_context(|| format!("monitor {group} at {primary}"))?;
    }
    Ok(())
}

/// Whether `monitor` would put the password in the Sentinel's log. It does so at the highest log
/// level, and has no command that changes how it logs.
pub async fn would_log_password(pod: &PodContext, link: &Link) -> Result<bool, Fault> {
    let version = link.info("server").await?.version();
    Ok(!pod.dialer.access().passwords.is_empty()
        && version.is_some_and(|version| !version.has(Capability::SentinelHidesPasswords)))
}

/// `None` for a Sentinel that an operator told nothing about the data servers: there, no password
/// does not mean that they have none.
pub fn login(pod: &PodContext) -> Option<Login> {
    let (settings, access) = (&pod.settings, pod.dialer.access());
    let uninformed = access.passwords.is_empty() && settings.group.peers.is_empty();
    credentials::monitor_login(settings, access).filter(|_| !uninformed)
}

pub async fn tune(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    Ok(link.run(&tune_command(pod)?).await?)
}

pub async fn set_hold(
    pod: &PodContext,
    link: &Link,
    quorum: u16,
    held: bool,
) -> anyhow::Result<()> {
    let quorum = if held { quorum + QUORUM_HOLD } else { quorum };
    let mut command = redis::cmd("SENTINEL");
    Ok(link.run(command.arg("SET").arg(group(pod)?).arg("quorum").arg(quorum)).await?)
}

pub async fn remove(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    let removed = link.run(redis::cmd("SENTINEL").arg("REMOVE").arg(group(pod)?)).await;
    Ok(unless(removed, "No such")?)
}

/// Makes a Sentinel forget every replica and peer. It cannot fail over until it has found them
/// again, so the caller checks that the primary is up and that the other Sentinels are whole.
pub async fn reset(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    // RESET takes a pattern.
    let escape = |letter| if r"*?[]\".contains(letter) { vec!['\\', letter] } else { vec![letter] };
    let pattern: String = group(pod)?.chars().flat_map(escape).collect();
    Ok(link.run(redis::cmd("SENTINEL").arg("RESET").arg(pattern)).await?)
}

/// As `reset`, and waits until the Sentinel has found again what `is_whole` asks for.
pub async fn reset_and_wait(
    pod: &PodContext,
    link: &Link,
    is_whole: impl Fn(&Monitor) -> bool,
) -> anyhow::Result<()> {
    reset(pod, link).await?;
    let deadline = Instant::now() + REDISCOVERY;
    while Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if let Answer::Monitoring(found) = observe::ask(link, Some(group(pod)?)).await?
            && is_whole(&found)
        {
            return Ok(());
        }
    }
    Err(Problem::new(
        Cause::SentinelRediscovery,
        format!("a Sentinel that was reset has not found its group again in {REDISCOVERY:?}"),
        "check that it reaches the primary, then repeat the action",
    )
    .into())
}

fn tune_command(pod: &PodContext) -> Result<redis::Cmd, Problem> {
    let mut command = redis::cmd("SENTINEL");
    command.arg("SET").arg(group(pod)?);
    for (name, value) in tuning(&pod.settings) {
        command.arg(name).arg(value.to_string());
    }
    Ok(command)
}

fn group(pod: &PodContext) -> Result<&str, Problem> {
    let unnamed =
        || Problem::new(Cause::NoGroup, "this pod does not know the group's name", "set `group`");
    pod.settings.group.name.as_deref().ok_or_else(unnamed)
}

/// Takes the error that says "already done" for success.
fn unless(result: Result<(), Fault>, done: &str) -> Result<(), Fault> {
    result.or_else(|fault| if fault.says(done) { Ok(()) } else { Err(fault) })
}
