//! Findings about one server that was visited.

use std::time::Duration;

use super::{Examination, Findings, Level, Place, Reach, Visit};
use crate::model::status::Status;
use crate::model::{Cause, Problem, Settings, Topology};

/// Sentinel looks names up in its event loop, and enters TILT after a stall of 2 s.
const SLOW_LOOKUP: Duration = Duration::from_secs(1);
const SAME_CA: &str = "give every pod a CA file with the CAs of all members' certificates";

pub(super) fn check(settings: &Settings, seen: &Examination, visit: &Visit, found: &mut Findings) {
    let name = visit.name();
    if visit.lookup_time > SLOW_LOOKUP {
        let detail = format!("looking up {name} took {:.1?}", visit.lookup_time);
        found.warning(
            Cause::SlowDns,
            detail,
            "check the cluster's DNS; a slow lookup stalls a server",
        );
    }
    if visit.place == Place::Announced {
        return check_announced(settings, seen, visit, found);
    }
    // A blocked or refused start has its own cause, which says more than a closed port.
    let start_held = seen.status.launch.as_ref().is_some_and(|launch| launch.problem.is_some());
    let is_explained = |problem: &Problem| start_held && problem.cause == Cause::ServerUnreachable;
    if let Some(problem) = obstacle(settings, visit).filter(|problem| !is_explained(problem)) {
        found.add(Level::Error, problem);
    }
    if visit.open_to_anyone {
        let detail = format!("{name} runs commands for a client that gives no password");
        match (password_setting(settings, visit), visit.place) {
            ((true, key), _) => found.error(
                Cause::AnonymousAccess,
                detail,
                format!(
                    "start it by `launch` with `{key}`, and never give `default` the rule nopass"
                ),
            ),
            ((false, key), Place::OwnPort) => {
                found.warning(Cause::NoPassword, detail, format!("set `{key}`"))
            }
            _ => {}
        }
    }
    if let Some(user) = &visit.refused_user {
        found.error(
            Cause::UserRefused,
            format!("{name} refuses the user {user:?}, with which this pod's server logs in"),
            "give both pods the same `group` and password; while a member runs no agent, set \
             `replication_user` and `sentinel_user` to `default`",
        );
    }
    if let Some(fault) = &visit.bus_fault {
        let cure =
            "let the pods reach each other's bus port, by default the client port plus 10000";
        found.error(Cause::BusUnreachable, format!("the cluster bus of {name} {fault}"), cure);
    }
    match &visit.agent {
        Some(Ok(status)) => check_agent(seen, &name, status, found),
        Some(Err(why)) if matches!(visit.reach, Reach::LoggedIn { .. }) => found.warning(
            Cause::AgentUnreachable,
            format!("the agent of {name} {why}"),
            "check its sidecar, and let the pods reach each other's `http_port`",
        ),
        _ => {}
    }
}

fn obstacle(settings: &Settings, visit: &Visit) -> Option<Problem> {
    let name = visit.name();
    let all_or_none =
        "set `tls_dir` on all pods or on none; turning TLS on or off takes a full stop";
    let (cause, what, cure) = match &visit.reach {
        Reach::LoggedIn { .. } => return None,
        Reach::Unreachable(why) if visit.place == Place::OwnPort => {
            (Cause::ServerUnreachable, why.clone(), "see the Redis container's log".to_owned())
        }
        Reach::Unreachable(why) => {
            let cure = "start that pod; if it runs, check its name, its port and any NetworkPolicy";
            (Cause::PeerUnreachable, why.clone(), cure.into())
        }
        Reach::PlaintextNotTls => (
            Cause::WrongProtocol,
            "speaks plaintext, but TLS is configured".into(),
            all_or_none.into(),
        ),
        Reach::TlsNotPlaintext => (
            Cause::WrongProtocol,
            "speaks TLS, but TLS is not configured here".into(),
            all_or_none.into(),
        ),
        Reach::NotTrusted(why) if lacks_its_name(settings, visit) => {
            let cure = "add that name to its certificate, or turn `tls_verify_names` off";
            (Cause::CertificateName, why.clone(), cure.into())
        }
        Reach::NotTrusted(why) => (Cause::PeerUntrusted, why.clone(), SAME_CA.into()),
        Reach::DistrustsUs(why) => (Cause::PeerDistrustsUs, why.clone(), SAME_CA.into()),
        Reach::WrongPassword => {
            let (is_set, key) = password_setting(settings, visit);
            let what = if is_set { "refuses this pod's password" } else { "asks for a password" };
            (Cause::AuthFailed, what.into(), format!("mount the same `{key}` in every pod"))
        }
    };
    Some(Problem::new(cause, format!("{name} {what}"), cure))
}

fn lacks_its_name(settings: &Settings, visit: &Visit) -> bool {
    settings.tls.as_ref().is_some_and(|tls| tls.verify_names)
        && visit.certificate.as_ref().is_some_and(|served| !served.covers(&visit.endpoint.host))
}

fn check_announced(settings: &Settings, seen: &Examination, visit: &Visit, found: &mut Findings) {
    // A failure of the local port is reported by that port's own check.
    let Some(Reach::LoggedIn { run_id: own }) = seen.own_port().map(|own| &own.reach) else {
        return;
    };
    let (cause, what) = match &visit.reach {
        Reach::LoggedIn { run_id } if run_id == own => return,
        Reach::NotTrusted(_)
            if visit.certificate == seen.own_port().and_then(|own| own.certificate.clone()) =>
        {
            return;
        }
        Reach::Unreachable(why) => (Cause::AnnounceUnreachable, why.as_str()),
        _ => (Cause::AnnounceElsewhere, "leads to another server"),
    };
    // A standalone server never redirects clients to its address, so this is only a warning.
    let level =
        if settings.topology == Topology::Standalone { Level::Warning } else { Level::Error };
    let cure = "set `announce` to an address that leads to this pod alone, from clients and peers";
    found.add(level, Problem::new(cause, format!("{} {what}", visit.name()), cure));
}

fn check_agent(seen: &Examination, name: &str, theirs: &Status, found: &mut Findings) {
    let ours = &seen.status;
    if let Some(Problem { cause, detail, cure }) = &theirs.not_ready {
        let detail = format!("{name} is not ready, with the cause {cause}: {detail}");
        found.warning(Cause::PeerNotReady, detail, format!("for that pod: {cure}"));
    }
    if let Some(stuck) = theirs.state.as_ref().and_then(|state| state.slots.stuck.as_ref()) {
        found.add(Level::Error, stuck.trouble());
    }
    if let Some((our_trust, their_trust)) = seen.trust.as_ref().zip(theirs.secrets.trust.as_ref())
        && !our_trust.rests_on.iter().all(|authority| their_trust.trusts.contains(authority))
    {
        let detail =
            format!("{name} lacks the CA of this pod's certificate, and cannot connect here");
        found.error(Cause::PeerDistrustsUs, detail, SAME_CA);
    }
    if ours.group.is_some() && theirs.group.is_some() && ours.group != theirs.group {
        let detail =
            format!("{name} belongs to the group {:?}", theirs.group.as_deref().unwrap_or(""));
        found.error(Cause::ForeignPeer, detail, "correct `peers` and `sentinels`, or `group`");
    } else if theirs.topology == ours.topology && theirs.peers_digest != ours.peers_digest {
        let cure = "give every pod the same list; a ConfigMap takes a minute or two to arrive";
        found.warning(Cause::PeersDiffer, format!("{name} has another list of `peers`"), cure);
    }
}

/// Whether this pod has a password for that server, and the setting that holds it.
fn password_setting(settings: &Settings, visit: &Visit) -> (bool, &'static str) {
    if visit.place.is_sentinel(settings) {
        (settings.auth.sentinel_password.is_some(), "sentinel_password_file")
    } else {
        (settings.auth.password.is_some(), "password_file")
    }
}
