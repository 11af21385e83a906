//! What the other members trust and accept.

pub mod mismatch;

use std::time::Duration;

use futures_util::stream::{self, StreamExt};

use crate::client::stream::{tcp, within};
use crate::client::{FaultKind, knock};
use crate::model::address::Endpoint;
use crate::model::info::{Info, part};
use crate::model::secrets::{Phase, Secret, StagedPassword};
use crate::model::wanted::{Member, Topology, Wanted};
use crate::observe::Pod;
use crate::plan::rotation::authority::{self, View};
use crate::plan::rotation::password::{self, Others};

const AT_ONCE: usize = 8;
const DEADLINE: Duration = Duration::from_secs(4);

/// The other data members and Sentinels.
pub fn others(wanted: &Wanted) -> Vec<&Member> {
    let group = &wanted.group;
    let all = group.peers.iter().chain(&group.sentinels);
    all.filter(|member| wanted.topology != Topology::Standalone && !group.is_me(member)).collect()
}

pub async fn trust(pod: &Pod) -> Vec<authority::Peer> {
    let gone = |kind: &FaultKind| matches!(kind, FaultKind::Closed | FaultKind::Unresolved(_));
    let look = async |member: &Member| {
        let view = match pod.dialer.agent_status(member).await {
            Ok(status) => status.secrets.trust.map_or(View::Unknown, View::Reports),
            // A server outlives its sidecar.
            Err(fault) if gone(&fault.kind) => {
                match within(DEADLINE, tcp(&member.endpoint)).await {
                    Err(kind) if gone(&kind) => View::Absent,
                    _ => View::Unknown,
                }
            }
            Err(_) => View::Unknown,
        };
        authority::Peer { name: member.endpoint.to_string(), view }
    };
    stream::iter(others(&pod.wanted)).map(look).buffered(AT_ONCE).collect().await
}

/// Tries the passwords on the servers that have them. Status cannot tell: any digest of a
/// password would let its readers guess.
pub async fn logins(pod: &Pod, info: &Info, staged: &StagedPassword, of_sentinels: bool) -> Others {
    let (wanted, group) = (&*pod.wanted, &pod.wanted.group);
    let primary = if of_sentinels { None } else { primary(wanted, info) };
    // A Sentinel that shares the data servers' source shows by its own password what it has seen.
    let shared = wanted.auth.password == wanted.auth.sentinel_password;
    let mut servers: Vec<(&Endpoint, bool)> = (others(wanted).into_iter())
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
    let mut answering = Vec::new();
    for passwords in [&all[..1], &all[..]] {
        let look = async |&(endpoint, is_target): &(&Endpoint, bool)| {
            let accepts = within(DEADLINE, accepted(pod, endpoint, passwords)).await.ok()?;
            let is_primary = primary.as_ref() == Some(endpoint);
            Some(password::Peer { name: endpoint.to_string(), is_target, is_primary, accepts })
        };
        let seen: Vec<_> = stream::iter(&servers).map(look).buffered(AT_ONCE).collect().await;
        answering = seen.into_iter().flatten().collect();
        if answering.iter().all(|peer| !peer.accepts.is_empty()) {
            break;
        }
    }
    let is_own_password = of_sentinels == (wanted.topology == Topology::Sentinel);
    let look = async |member: &Member| {
        let report = pod.dialer.agent_status(member).await.ok()?.secrets;
        let (rotation, arrival) = if of_sentinels {
            (report.sentinel_password_rotation, report.sentinel_password_arrival)
        } else {
            (report.password_rotation, report.password_arrival)
        };
        let was_tried = servers.iter().any(|(endpoint, _)| **endpoint == member.endpoint);
        let lags = !was_tried && !password::has_arrived(arrival?, staged.arrival);
        let uses_old = lags || rotation.is_some_and(|it| it.phase == Phase::UsingOld);
        uses_old.then(|| member.endpoint.to_string())
    };
    let dependants = others(wanted).into_iter().filter(|_| is_own_password);
    let seen: Vec<_> = stream::iter(dependants).map(look).buffered(AT_ONCE).collect().await;
    Others { answering, using_old: seen.into_iter().flatten().next() }
}

async fn accepted(
    pod: &Pod,
    endpoint: &Endpoint,
    passwords: &[&Secret],
) -> Result<Vec<Secret>, FaultKind> {
    let mut stream = pod.dialer.peer_stream(endpoint).await?;
    let mut accepted = Vec::new();
    for &password in passwords {
        match knock::log_in(&mut stream, "default", std::slice::from_ref(&password.0)).await {
            Ok(()) => accepted.push(password.clone()),
            Err(FaultKind::Auth) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(accepted)
}

/// The data server that this one replicates from or monitors.
fn primary(wanted: &Wanted, info: &Info) -> Option<Endpoint> {
    if wanted.topology != Topology::Sentinel {
        return info.primary();
    }
    let group = wanted.group.name.as_deref()?;
    let (_, monitor) = info.fields().find(|(_, value)| part(value, "name") == Some(group))?;
    // IPv6 comes without brackets.
    let (host, port) = part(monitor, "address")?.rsplit_once(':')?;
    Some(Endpoint::new(host.parse().ok()?, port.parse().ok()?))
}
