//! Changes what a Sentinel monitors. Each step is safe to repeat.

use anyhow::Context;

use crate::client::Link;
use crate::conf::credentials::{self, Login};
use crate::model::fault::ignore_reply;
use crate::model::sentinel::{QUORUM_HOLD, tuning, wanted_quorum};
use crate::model::{Capability, Cause, Endpoint, Fault, Problem};
use crate::pod::PodContext;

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
        ignore_reply("Duplicate", result)
            .with_context(|| format!("monitor {group} at {primary}"))?;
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

/// `None` if this pod has neither a password nor `peers`. An operator then manages the login, and
/// the data servers may well have a password.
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
    Ok(ignore_reply("No such", removed)?)
}

/// Makes a Sentinel forget every replica and peer. It cannot fail over until it has found them
/// again, so the caller checks that the primary is up and that the other Sentinels know the group.
pub async fn reset(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    // RESET takes a pattern.
    let escape = |letter| if r"*?[]\".contains(letter) { vec!['\\', letter] } else { vec![letter] };
    let pattern: String = group(pod)?.chars().flat_map(escape).collect();
    Ok(link.run(redis::cmd("SENTINEL").arg("RESET").arg(pattern)).await?)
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
