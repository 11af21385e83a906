//! Sends an action to the agent, shows its progress, and exits by its outcome.

mod arguments;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

pub use self::arguments::Action;
use self::arguments::Call;
use super::progress::Display;
use super::{exit, print, target, wording};
use crate::client::agent::{Agent, Url};
use crate::client::http::Reply;
use crate::model::{ActionRecord, ActionState, Outcome, Request};
use crate::pod::progress::Progress;
use crate::settings::{self, Flags};
use crate::sidecar::drain::{self, Stop};
use crate::store::clock;

const POLL: Duration = Duration::from_millis(250);
const REPLY_DEADLINE: Duration = Duration::from_secs(15);

pub async fn run(flags: &Flags, action: Action) -> ExitCode {
    let (request, call) = action.into_request(flags.get("peers").map(str::to_owned));
    let request = match settings::complete(flags, request) {
        Ok(request) => request,
        Err(nothing_to_do) => {
            print::out(nothing_to_do);
            return ExitCode::SUCCESS;
        }
    };
    if let Err(why) = request.check() {
        return exit::bad_usage(why);
    }
    let record = match (&request, &call.target.url) {
        (Request::Drain { stop }, None) => drain_here(flags, &request, *stop).await,
        _ => send(flags, &request, &call).await,
    };
    record.map_or_else(|code| code, |record| conclude(&record, call.json))
}

/// Drains in this process, because a preStop hook cannot count on the sidecar.
async fn drain_here(
    flags: &Flags,
    request: &Request,
    stop: bool,
) -> Result<ActionRecord, ExitCode> {
    let pod = target::pod(flags)?;
    let started = ActionRecord::started("drain", request, clock::now());
    let stop = match stop {
        false => Stop::No,
        true if drain::runs_in_server_container(&pod) => Stop::Later,
        true => Stop::Now,
    };
    let result = drain::drain(&pod, stop, &Progress::default()).await;
    if stop == Stop::Later {
        spawn_stop_later(flags)
            .map_err(|error| exit::failed(format_args!("cannot stop the server: {error}")))?;
    }
    Ok(started.finished(Outcome::of(result), clock::now()))
}

/// A hook that dies with its container fails, and the kubelet may then wait out the grace period.
/// So the hook returns, and a detached process stops the server if it refuses SIGTERM.
fn spawn_stop_later(flags: &Flags) -> std::io::Result<()> {
    let mut copy = Command::new("/proc/self/exe");
    copy.arg0("redis-agent").arg("stop-later").args(flags.to_args()).process_group(0);
    copy.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

pub async fn stop_later(flags: &Flags) -> ExitCode {
    match target::pod(flags) {
        Ok(pod) => drain::stop_later(&pod).await.map_or_else(exit::failed, |()| ExitCode::SUCCESS),
        Err(code) => code,
    }
}

async fn send(flags: &Flags, request: &Request, call: &Call) -> Result<ActionRecord, ExitCode> {
    let agent = call.target.agent(flags)?;
    if matches!(agent, Agent::Remote(Url { tls: false, .. }, _))
        && settings::best_effort(flags).tls.is_some()
    {
        return Err(exit::bad_usage(
            "TLS is on, so the token is not sent in plaintext; use an https URL",
        ));
    }
    let began = Instant::now();
    let wait = format!("wait={}", POLL.as_secs_f64());
    let mut path = format!("/v1/actions/{}?{wait}", request.name());
    let mut body = Some(serde_json::to_vec(request).map_err(exit::failed)?);
    let mut display = Display::default();
    loop {
        let reply = agent
            .act(&path, body.take(), REPLY_DEADLINE)
            .await
            .map_err(|fault| target::unreachable(&fault))?;
        let record: ActionRecord = reply.json().map_err(|_| rejected(&reply))?;
        if record.state != ActionState::Running || began.elapsed() >= call.wait {
            return Ok(record);
        }
        display.show(&record.message, record.progress);
        path = format!("/v1/actions/{}?{wait}", record.id);
    }
}

fn rejected(reply: &Reply) -> ExitCode {
    let body = reply.json::<serde_json::Value>().unwrap_or_default();
    let message = body["message"]
        .as_str()
        .map_or_else(|| format!("HTTP {}: {}", reply.status, reply.text()), str::to_owned);
    match reply.status.as_u16() {
        400 => exit::bad_usage(message),
        401 | 403 => exit::with(exit::REFUSED, message),
        _ => exit::failed(message),
    }
}

fn conclude(record: &ActionRecord, json: bool) -> ExitCode {
    let ActionRecord { action, message, id, .. } = record;
    match record.state {
        _ if json => print::json(record),
        ActionState::Done => print::out(wording::adapted(message.clone())),
        _ => {}
    }
    match record.state {
        ActionState::Done => ExitCode::SUCCESS,
        ActionState::Refused | ActionState::Busy => {
            exit::with(exit::REFUSED, format_args!("{action} refused: {message}"))
        }
        ActionState::Failed => exit::failed(format_args!("{action} failed: {message}")),
        ActionState::Running => exit::with(
            exit::STILL_RUNNING,
            format_args!(
                "{action} is still running as action {id} ({message}); run the same command to wait for it"
            ),
        ),
    }
}
