//! Connects to one server step by step, so that the first step to fail identifies the fault.
//!
//! A password goes only over a connection that has passed the steps before it.

use std::time::{Duration, Instant};

use futures_util::future::join;

use super::plan::{Place, Reach, Visit};
use crate::client::Link;
use crate::client::raw_command::{any_reply, raw_command};
use crate::client::stream::{self, Stream, within};
use crate::cluster;
use crate::conf::credentials;
use crate::model::secrets::Certificate;
use crate::model::{Endpoint, Fault, FaultKind, Member, Topology};
use crate::pod::PodContext;

const STEP_DEADLINE: Duration = Duration::from_secs(4);

pub async fn visit(
    pod: &PodContext,
    place: Place,
    endpoint: Endpoint,
    member: Option<&Member>,
) -> Visit {
    let started = Instant::now();
    let resolved = stream::resolve(&endpoint.host).await;
    let mut visit = Visit {
        place,
        endpoint,
        lookup_time: started.elapsed(),
        reach: Reach::WrongPassword,
        certificate: None,
        open_to_anyone: false,
        refused_user: None,
        bus_fault: None,
        agent: None,
    };
    if let Err(fault) = resolved {
        return Visit { reach: unreachable(fault), ..visit };
    }
    let ask_agent = async {
        let status = pod.dialer.agent_status(member?).await;
        Some(status.map_err(|fault| fault.kind.to_string()))
    };
    let (reach, agent) = join(connect_in_steps(pod, &mut visit, member), ask_agent).await;
    Visit { reach: reach.unwrap_or_else(|reach| reach), agent, ..visit }
}

async fn connect_in_steps(
    pod: &PodContext,
    visit: &mut Visit,
    member: Option<&Member>,
) -> Result<Reach, Reach> {
    let endpoint = &visit.endpoint.clone();
    let mut plain: Stream =
        Box::new(within(STEP_DEADLINE, stream::tcp(endpoint)).await.map_err(unreachable)?);
    match (within(STEP_DEADLINE, any_reply(&mut plain)).await, pod.settings.tls.is_some()) {
        (Err(silent @ FaultKind::Silent(_)), _) => return Err(unreachable(silent)),
        (Ok(()), true) => return Err(Reach::PlaintextNotTls),
        (Err(_), false) => return Err(Reach::TlsNotPlaintext),
        _ => {}
    }

    let not_trusted = |fault: FaultKind| Reach::NotTrusted(fault.to_string());
    let unverified = within(STEP_DEADLINE, pod.dialer.own_stream(endpoint)).await;
    let (mut stream, leaf) = unverified.map_err(|fault| match visit.place {
        Place::OwnPort => unreachable(fault),
        _ => not_trusted(fault),
    })?;
    visit.certificate = leaf.and_then(|der| Certificate::parse(&der).ok());
    if visit.place != Place::OwnPort {
        stream =
            within(STEP_DEADLINE, pod.dialer.peer_stream(endpoint)).await.map_err(not_trusted)?;
    }
    match within(STEP_DEADLINE, raw_command(&mut stream, &[&redis::cmd("PING")])).await {
        Ok(()) => visit.open_to_anyone = true,
        Err(FaultKind::Reply { .. }) => {}
        // Under TLS 1.3 a server refuses a client's certificate only after the handshake.
        Err(fault @ (FaultKind::Tls(_) | FaultKind::Dropped(_))) if pod.settings.tls.is_some() => {
            return Err(Reach::DistrustsUs(fault.to_string()));
        }
        Err(fault) => return Err(unreachable(fault)),
    }

    let info = async { log_in(pod, visit).await?.info("server").await };
    let run_id = match info.await {
        Ok(info) => info.run_id().to_owned(),
        Err(fault) if fault.kind == FaultKind::Auth || fault.says("NOAUTH") => {
            return Err(Reach::WrongPassword);
        }
        Err(fault) => return Err(unreachable(fault.kind)),
    };
    if let Some(member) = member.filter(|_| visit.place == Place::Member) {
        visit.refused_user = refused_user(pod, member).await;
        visit.bus_fault = bus_fault(pod, endpoint).await;
    }
    Ok(Reach::LoggedIn { run_id })
}

async fn log_in(pod: &PodContext, visit: &Visit) -> Result<Link, Fault> {
    match visit.place {
        Place::OwnPort => pod.dialer.own_port(&visit.endpoint).await,
        place if place.is_sentinel(&pod.settings) => pod.dialer.sentinel(&visit.endpoint).await,
        _ => pod.dialer.peer(&visit.endpoint).await,
    }
}

/// Tries the login that this pod's server uses at that member. Each shard has a user of its own.
async fn refused_user(pod: &PodContext, member: &Member) -> Option<String> {
    let (settings, access) = (&pod.settings, pod.dialer.access());
    let login = match settings.topology {
        Topology::Sentinel => credentials::monitor_login(settings, access)?,
        _ if settings.group.me.as_ref()?.shard != member.shard => return None,
        _ => credentials::replication_login(settings, access)?,
    };
    let fault = pod.dialer.log_in(&member.endpoint, &login.user, &[login.password]).await.err()?;
    (fault.kind == FaultKind::Auth).then_some(login.user)
}

/// Tries the address that the member announces for its bus, as the other servers do.
async fn bus_fault(pod: &PodContext, member: &Endpoint) -> Option<String> {
    if pod.settings.topology != Topology::Cluster {
        return None;
    }
    let link = pod.dialer.peer(member).await.ok()?;
    let port = cluster::observe::read_view(&link).await.ok()?.nodes.me().address.bus_port;
    let announced = link.config_get("cluster-announce-ip").await.ok().flatten();
    let host = announced.and_then(|host| host.parse().ok()).unwrap_or_else(|| member.host.clone());
    let bus = Endpoint::new(host, port);
    let fault = within(STEP_DEADLINE, stream::tcp(&bus)).await.err()?;
    Some(format!("at {bus} {fault}"))
}

fn unreachable(fault: FaultKind) -> Reach {
    Reach::Unreachable(fault.to_string())
}
