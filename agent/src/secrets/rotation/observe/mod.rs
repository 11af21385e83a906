//! Finds out which CAs the other members trust and which passwords they accept.

pub mod mismatch;

use std::time::Duration;

use futures_util::stream::{self, StreamExt};

use crate::client::stream::{tcp, within};
use crate::client::{Dialer, Link};
use crate::conf::credentials::Login;
use crate::model::info::part;
use crate::model::secrets::{Passwordless, Secret, StagedPassword};
use crate::model::status::Status;
use crate::model::status::secrets::{Phase, SecretsReport};
use crate::model::{Endpoint, Fault, FaultKind, Info, Member, Settings, Topology};
use crate::pod::PodContext;
use crate::secrets::plan::authority::{self, View};
use crate::secrets::plan::password::{self, Others};

const AT_ONCE: usize = 8;
const DEADLINE: Duration = Duration::from_secs(4);

/// The other data members and Sentinels.
pub fn others(settings: &Settings) -> Vec<&Member> {
    let group = &settings.group;
    let all = group.peers.iter().chain(&group.sentinels);
    all.filter(|member| settings.topology != Topology::Standalone && !group.is_me(member)).collect()
}

enum Heard {
    Report(Box<SecretsReport>),
    /// Neither its agent nor its server is there.
    Absent,
    /// It gave no answer, its name could not be polled up, or another pod answered in its place.
    Unknown,
}

async fn ask(pod: &PodContext, member: &Member) -> Heard {
    let is_its_own = |status: &Status| {
        let group = &pod.settings.group;
        let is_member = match &status.member {
            Some(it) => !group.is_another_member(&member.endpoint, &it.endpoint),
            // A Kubernetes operator may give a Sentinel no details of its group.
            None => status.topology == Some(Topology::Sentinel) && group.sentinels.contains(member),
        };
        is_member && status.group.as_ref().zip(group.name.as_ref()).is_none_or(|(a, b)| a == b)
    };
    match pod.dialer.agent_status(member).await {
        Ok(status) if is_its_own(&status) => Heard::Report(status.secrets.into()),
        Ok(_) => {
            pod.dialer.hang_up(member);
            Heard::Unknown
        }
        // The server may still be running while its sidecar is down.
        Err(fault) if fault.proves_absent() => {
            match within(DEADLINE, tcp(&member.endpoint)).await {
                Err(kind) if kind.proves_absent() => Heard::Absent,
                _ => Heard::Unknown,
            }
        }
        Err(_) => Heard::Unknown,
    }
}

pub async fn trust(pod: &PodContext) -> Vec<authority::Peer> {
    let look = async |member: &Member| {
        let view = match ask(pod, member).await {
            Heard::Report(report) => report.trust.map_or(View::Unknown, View::Reports),
            Heard::Absent => View::Absent,
            Heard::Unknown => View::Unknown,
        };
        authority::Peer { name: member.endpoint.to_string(), view }
    };
    stream::iter(others(&pod.settings)).map(look).buffered(AT_ONCE).collect().await
}

/// Which passwords each of `members` lacks. Those that do not say are left out.
pub async fn passwordless(
    pod: &PodContext,
    members: &[Member],
) -> Vec<(Member, Option<Passwordless>)> {
    let look = async |member: &Member| match ask(pod, member).await {
        // A new sidecar's report is empty until it has read its secrets.
        Heard::Report(report) if report.tls.is_some() => {
            Some((member.clone(), report.passwordless))
        }
        _ => None,
    };
    let seen: Vec<_> = stream::iter(members).map(look).buffered(AT_ONCE).collect().await;
    seen.into_iter().flatten().collect()
}

/// Tests the passwords by logging in to the servers. The status cannot carry this, because even a
/// hash of a password would let its readers guess the password.
pub async fn logins(
    pod: &PodContext,
    info: &Info,
    staged: &StagedPassword,
    of_sentinels: bool,
) -> Others {
    let (settings, group) = (&*pod.settings, &pod.settings.group);
    let primary = if of_sentinels { None } else { primary(settings, info) };
    // With a shared password source, a Sentinel's own password shows whether it has the change.
    let shared = settings.auth.password == settings.auth.sentinel_password;
    let mut servers: Vec<(&Endpoint, bool)> = (others(settings).into_iter())
        .map(|member| (&member.endpoint, group.sentinels.contains(member) == of_sentinels))
        .filter(|(_, is_target)| *is_target || shared)
        .collect();
    if let Some(primary) = &primary
        && !servers.iter().any(|(endpoint, _)| *endpoint == primary)
    {
        servers.push((primary, true));
    }

    // The older passwords matter only while someone refuses the newest.
    let all: Vec<_> = staged.newest_first().collect();
    let (mut answering, mut unanswered) = (Vec::new(), None);
    for passwords in [&all[..1], &all[..]] {
        let look = async |&(endpoint, is_target): &(&Endpoint, bool)| {
            let accepts = accepted(pod, endpoint, passwords).await?;
            let is_primary = primary.as_ref() == Some(endpoint);
            Ok(password::Peer { name: endpoint.to_string(), is_target, is_primary, accepts })
        };
        let seen: Vec<Result<_, Fault>> =
            stream::iter(&servers).map(look).buffered(AT_ONCE).collect().await;
        let mut faults = seen.iter().filter_map(|it| it.as_ref().err());
        unanswered = faults.find(|fault| !fault.proves_absent()).map(|fault| fault.target.clone());
        answering = seen.into_iter().flatten().collect();
        if answering.iter().all(|peer| !peer.accepts.is_empty()) {
            break;
        }
    }
    let uses_old = |member: &Member, report: SecretsReport| {
        let (rotation, start) = if of_sentinels {
            (report.sentinel_password_rotation, report.sentinel_password_arrival)
        } else {
            (report.password_rotation, report.password_arrival)
        };
        let was_tried = servers.iter().any(|(endpoint, _)| **endpoint == member.endpoint);
        let lags = !was_tried && start.is_some_and(|it| !password::has_arrived(it, staged.start));
        lags || rotation.is_some_and(|it| it.phase == Phase::UsingOld)
    };
    let is_own_password = of_sentinels == (settings.topology == Topology::Sentinel);
    let dependants = others(settings).into_iter().filter(|_| is_own_password);
    let look = async |member| (member, ask(pod, member).await);
    let seen: Vec<_> = stream::iter(dependants).map(look).buffered(AT_ONCE).collect().await;
    let mut using_old = None;
    for (member, heard) in seen {
        let name = Some(member.endpoint.to_string());
        match heard {
            Heard::Report(report) if report.tls.is_some() => {
                using_old = using_old.or(name.filter(|_| uses_old(member, *report)));
            }
            Heard::Absent => {}
            _ => unanswered = unanswered.or(name.map(|name| format!("the agent of {name}"))),
        }
    }
    Others { answering, using_old, unanswered }
}

/// Tests on the agent's open connection, which still works at `maxclients`. It tests that
/// connection's user, because the default user may have other passwords.
async fn accepted(
    pod: &PodContext,
    endpoint: &Endpoint,
    passwords: &[&Secret],
) -> Result<Vec<Secret>, Fault> {
    let link = match dial(&pod.dialer, &pod.settings, endpoint).await {
        Err(fault) if fault.kind == FaultKind::Auth => return Ok(Vec::new()),
        link => link?,
    };
    let mut accepted = Vec::new();
    for &password in passwords {
        if link.accepts(&Login { user: link.user().into(), password: password.0.clone() }).await? {
            accepted.push(password.clone());
        }
    }
    Ok(accepted)
}

async fn dial(dialer: &Dialer, settings: &Settings, endpoint: &Endpoint) -> Result<Link, Fault> {
    let is_sentinel = settings.group.sentinels.iter().any(|it| it.endpoint == *endpoint);
    if is_sentinel { dialer.sentinel(endpoint).await } else { dialer.peer(endpoint).await }
}

/// The data server that this one replicates from or monitors.
fn primary(settings: &Settings, info: &Info) -> Option<Endpoint> {
    if settings.topology != Topology::Sentinel {
        return info.primary();
    }
    let group = settings.group.name.as_deref()?;
    let (_, monitor) = info.fields().find(|(_, value)| part(value, "name") == Some(group))?;
    part(monitor, "address")?.parse().ok()
}
