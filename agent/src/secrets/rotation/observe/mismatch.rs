//! Names the reason why another member and this one cannot talk.

use super::{DEADLINE, dial};
use crate::client::stream::{Stream, tcp, within};
use crate::client::{http, raw_command};
use crate::model::status::Status;
use crate::model::{Cause, FaultKind, Member, Problem};
use crate::pod::PodContext;

/// `thorough` also dials the member's server, which may log the attempt.
pub async fn with(pod: &PodContext, member: &Member, thorough: bool) -> Option<Problem> {
    let (endpoint, we_use_tls) = (&member.endpoint, pod.settings.tls.is_some());
    let uses_tls = match within(DEADLINE, agent_uses_tls(member)).await {
        Ok(Some(uses_tls)) => Some(uses_tls),
        _ if thorough => port_uses_tls(member).await,
        _ => None,
    };
    if uses_tls == Some(!we_use_tls) {
        let (theirs, ours) = if we_use_tls { ("plaintext", "TLS") } else { ("TLS", "plaintext") };
        return Some(Problem::new(
            Cause::TlsMixed,
            format!(
                "{endpoint} speaks {theirs} and this member speaks {ours}, so they cannot connect"
            ),
            "no rolling order is safe: stop every member, then start them all with the same TLS settings",
        ));
    }
    if !thorough {
        return None;
    }
    let dialer = pod.dialer.fresh();
    let fault = dial(&dialer, &pod.settings, endpoint).await.err()?;
    let cure = "give every member the same Secret; after an update, the kubelet can take a minute";
    match &fault.kind {
        FaultKind::Auth => Some(Problem::new(Cause::PeerRefusesPassword, fault.to_string(), cure)),
        // A server that hangs up may just be at `maxclients`, if its agent still answers over TLS.
        kind if kind.may_be_full() && dialer.agent_status(member).await.is_ok() => None,
        FaultKind::Tls(_) => Some(Problem::new(Cause::PeerTlsFailed, fault.to_string(), cure)),
        _ => None,
    }
}

/// Asks in plaintext, which agents answer with TLS on or off. The reply is only used in a message.
async fn agent_uses_tls(member: &Member) -> Result<Option<bool>, FaultKind> {
    let agent = member.agent();
    let mut connection = http::Connection::over(tcp(&agent).await?, agent.to_string()).await?;
    let status: Status = connection.get("/v1/status?brief=true").await?.json()?;
    Ok(status.secrets.tls)
}

/// Whether the member's port uses TLS. A TLS port hangs up on a plaintext command.
async fn port_uses_tls(member: &Member) -> Option<bool> {
    let mut stream: Stream = Box::new(within(DEADLINE, tcp(&member.endpoint)).await.ok()?);
    match within(DEADLINE, raw_command::any_reply(&mut stream)).await {
        Ok(()) => Some(false),
        Err(FaultKind::Dropped(_) | FaultKind::Malformed(_)) => Some(true),
        Err(_) => None,
    }
}
