//! Changes what a Sentinel monitors. Each step is safe to repeat.

use anyhow::Context;

use super::model::{Fields, Hello};
use super::observe;
use crate::client::Link;
use crate::conf::credentials::{self, Login};
use crate::model::fault::ignore_reply;
use crate::model::sentinel::{QUORUM_HOLD, tuning, wanted_quorum};
use crate::model::{Capability, Cause, Endpoint, Fault, FaultKind, Problem};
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
    let (group, mut commands) = (group(pod, link).await?, redis::pipe());
    commands.cmd("SENTINEL").arg("MONITOR").arg(&group).arg(primary.host.to_string());
    commands.arg(primary.port).arg(wanted_quorum(&pod.settings));
    commands.add_command(tune_command(pod, &group));
    send_with_login(pod, link, commands)
        .await
        .with_context(|| format!("monitor {group} at {primary}"))
}

/// Moves a monitor that an operator made to `primary`, with its name, quorum and timings.
pub async fn repoint(pod: &PodContext, link: &Link, primary: &Endpoint) -> anyhow::Result<()> {
    let (group, old) = describe(pod, link).await?;
    let field = |name| old.get(name).with_context(|| format!("{group} has no {name}"));
    let quorum = field("quorum")?.parse::<u16>()? % QUORUM_HOLD;
    let replace = async |host: &str, port: &str| {
        let mut commands = redis::pipe();
        commands.cmd("SENTINEL").arg("REMOVE").arg(&group);
        commands.cmd("SENTINEL").arg("MONITOR").arg(&group).arg(host).arg(port).arg(quorum);
        commands.cmd("SENTINEL").arg("SET").arg(&group);
        for name in ["down-after-milliseconds", "failover-timeout", "parallel-syncs"] {
            commands.arg(old.get_key_value(name));
        }
        send_with_login(pod, link, commands).await
    };
    let moved = replace(&primary.host.to_string(), &primary.port.to_string()).await;
    // Only the operator knows the name and the timings, so a refused address must not lose them.
    // After a timeout the move may have worked, and must not be undone.
    let is_refusal = |fault: &Fault| matches!(fault.kind, FaultKind::Reply { .. });
    if moved.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(is_refusal)) {
        let _reported_below = replace(field("ip")?, field("port")?).await;
    }
    moved.with_context(|| format!("monitor {group} at {primary}"))
}

/// Does nothing once the Sentinel has moved past `epoch`.
pub async fn fail_over(pod: &PodContext, link: &Link, epoch: u64) -> anyhow::Result<()> {
    let (group, now) = describe(pod, link).await?;
    if is_idle_at(&now, epoch) {
        ignore_reply("INPROG", link.run(redis::cmd("SENTINEL").arg("FAILOVER").arg(group)).await)?;
    }
    Ok(())
}

pub async fn announce(pod: &PodContext, link: &Link, hello: &Hello) -> anyhow::Result<()> {
    let (group, now) = describe(pod, link).await?;
    if is_idle_at(&now, hello.replaces_epoch) {
        link.run(redis::cmd("PUBLISH").arg(Hello::CHANNEL).arg(hello.payload(&group))).await?;
    }
    Ok(())
}

async fn describe(pod: &PodContext, link: &Link) -> anyhow::Result<(String, Fields)> {
    let group = group(pod, link).await?;
    let fields = link.call(redis::cmd("SENTINEL").arg("MASTER").arg(&group)).await?;
    Ok((group, fields))
}

fn is_idle_at(monitor: &Fields, epoch: u64) -> bool {
    monitor.get("config-epoch") == Some(&epoch.to_string())
        && monitor.get("flags").is_some_and(|it| !it.contains("failover_in_progress"))
}

/// `commands` end with a `SENTINEL SET`. Sent together, the login is set before Sentinel connects.
async fn send_with_login(
    pod: &PodContext,
    link: &Link,
    mut commands: redis::Pipeline,
) -> anyhow::Result<()> {
    if let Some(login) = login(pod) {
        if would_log_password(pod, link).await? {
            tracing::warn!(
                "this Sentinel writes the data password to its log; use Redis 6.2.8 or later for it"
            );
        }
        commands.arg("auth-user").arg(&login.user).arg("auth-pass").arg(login.password.expose());
    }
    for result in link.pipeline::<()>(&commands).await? {
        ignore_reply("Duplicate", result)?;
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
    Ok(link.run(&tune_command(pod, &group(pod, link).await?)).await?)
}

pub async fn set_hold(
    pod: &PodContext,
    link: &Link,
    quorum: u16,
    held: bool,
) -> anyhow::Result<()> {
    let quorum = if held { quorum + QUORUM_HOLD } else { quorum };
    let mut command = redis::cmd("SENTINEL");
    Ok(link.run(command.arg("SET").arg(group(pod, link).await?).arg("quorum").arg(quorum)).await?)
}

pub async fn remove(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    let group = group(pod, link).await?;
    let removed = link.run(redis::cmd("SENTINEL").arg("REMOVE").arg(group)).await;
    Ok(ignore_reply("No such", removed)?)
}

/// Makes a Sentinel forget every replica and peer. It cannot fail over until it has found them
/// again, so the caller checks that the primary is up and that the other Sentinels know the group.
pub async fn reset(pod: &PodContext, link: &Link) -> anyhow::Result<()> {
    // RESET takes a pattern.
    let escape = |letter| if r"*?[]\".contains(letter) { vec!['\\', letter] } else { vec![letter] };
    let pattern: String = group(pod, link).await?.chars().flat_map(escape).collect();
    Ok(link.run(redis::cmd("SENTINEL").arg("RESET").arg(pattern)).await?)
}

fn tune_command(pod: &PodContext, group: &str) -> redis::Cmd {
    let mut command = redis::cmd("SENTINEL");
    command.arg("SET").arg(group);
    for (name, value) in tuning(&pod.settings) {
        command.arg(name).arg(value.to_string());
    }
    command
}

/// The setting. Where the Sentinels were discovered, it is the name that they monitor by.
pub async fn group(pod: &PodContext, link: &Link) -> anyhow::Result<String> {
    let group = &pod.settings.group;
    let name = match group.discovery {
        Some(_) => observe::group_name(link, group.name.as_deref()).await?,
        None => group.name.clone(),
    };
    let unnamed =
        || Problem::new(Cause::NoGroup, "this pod does not know the group's name", "set `group`");
    Ok(name.ok_or_else(unnamed)?)
}
