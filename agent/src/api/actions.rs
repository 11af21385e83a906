//! Starts actions and reports on them, for callers that are allowed to.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::{Channel, body};
use crate::model::{ActionRecord, ActionState, Cause, Endpoint, Password, Problem, Request};
use crate::sidecar::Sidecar;

const DEFAULT_START_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(300);

/// Unknown query parameters are refused, so that a misplaced action option is not ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patience {
    /// Seconds to wait for the end of the action.
    wait: Option<f64>,
}

#[derive(Deserialize)]
pub struct Hint {
    /// The member whose backup has changed.
    backup: Option<Endpoint>,
}

pub struct Rejection(StatusCode, Problem);

/// Proof that the caller may act. It is checked before the body is read.
pub struct Authorized;

pub async fn start(
    _: Authorized,
    State(sidecar): State<Sidecar>,
    Path(name): Path<String>,
    query: Result<Query<Patience>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Rejection> {
    let max_wait = max_wait(query, DEFAULT_START_WAIT)?;
    let body = body.map_err(|bad| unreadable(bad.status(), bad.body_text()))?;
    let record = sidecar.actions.submit(parse(&name, &body)?).ok_or_else(|| {
        Rejection(
            StatusCode::SERVICE_UNAVAILABLE,
            Problem::new(Cause::Restarting, "the agent is restarting", "try again"),
        )
    })?;
    let ended = sidecar.actions.await_end(&record.id, max_wait).await;
    Ok(respond(ended.unwrap_or(record)))
}

pub async fn look_up(
    _: Authorized,
    State(sidecar): State<Sidecar>,
    Path(id): Path<String>,
    query: Result<Query<Patience>, QueryRejection>,
) -> Result<Response, Rejection> {
    let max_wait = max_wait(query, Duration::ZERO)?;
    sidecar.actions.await_end(&id, max_wait).await.map(respond).ok_or_else(|| {
        let detail =
            format!("no action has the ID {id:?}: it is old, or the agent has restarted since");
        Rejection(
            StatusCode::NOT_FOUND,
            Problem::new(Cause::UnknownAction, detail, "start it again, which is safe"),
        )
    })
}

/// Needs no token, because it carries no data and only makes the agent poll its peers sooner.
pub async fn notify(State(sidecar): State<Sidecar>, Query(hint): Query<Hint>) -> StatusCode {
    match hint.backup {
        Some(member) => sidecar.backups.hint(&sidecar.pod.borrow(), member),
        None => sidecar.nudge().await,
    }
    StatusCode::NO_CONTENT
}

fn parse(name: &str, body: &[u8]) -> Result<Request, Rejection> {
    if !Request::NAMES.contains(&name) {
        let cure = format!("use one of {}", Request::NAMES.join(", "));
        return Err(Rejection(
            StatusCode::NOT_FOUND,
            Problem::new(Cause::UnknownAction, format!("{name:?} is not an action"), cure),
        ));
    }
    body::parse(name, body)
        .map_err(|why| unreadable(StatusCode::BAD_REQUEST, format!("bad body for `{name}`: {why}")))
}

fn unreadable(status: StatusCode, detail: String) -> Rejection {
    Rejection(status, Problem::new(Cause::BadRequest, detail, "see /openapi.json"))
}

fn respond(record: ActionRecord) -> Response {
    let status = match record.state {
        ActionState::Done => StatusCode::OK,
        ActionState::Running => StatusCode::ACCEPTED,
        ActionState::Busy => StatusCode::CONFLICT,
        ActionState::Refused => StatusCode::PRECONDITION_FAILED,
        ActionState::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(record)).into_response()
}

fn max_wait(
    query: Result<Query<Patience>, QueryRejection>,
    default: Duration,
) -> Result<Duration, Rejection> {
    match query.map_err(|bad| unreadable(bad.status(), bad.body_text()))?.wait {
        None => Ok(default),
        Some(seconds) if seconds >= 0.0 => {
            Ok(Duration::from_secs_f64(seconds.min(MAX_WAIT.as_secs_f64())))
        }
        Some(other) => Err(unreadable(
            StatusCode::BAD_REQUEST,
            format!("`wait` is {other}, not a length of time"),
        )),
    }
}

impl FromRequestParts<Sidecar> for Authorized {
    type Rejection = Rejection;

    async fn from_request_parts(request: &mut Parts, sidecar: &Sidecar) -> Result<Self, Rejection> {
        let channel = request.extensions.get().copied().unwrap_or(Channel::Plaintext);
        let pod = sidecar.pod.borrow();
        let offered = request.headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.as_bytes().split_at_checked("Bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"Bearer ").then(|| Password::new(token.trim_ascii()))
        });
        let forbid = |cause, detail, cure| {
            Err(Rejection(StatusCode::FORBIDDEN, Problem::new(cause, detail, cure)))
        };
        match &pod.dialer.access().token {
            _ if channel == Channel::Socket => Ok(Self),
            None => forbid(
                Cause::NoToken,
                "this agent has no token, so it takes no action over TCP",
                "set `token_file`, or run the command in the pod",
            ),
            Some(_) if channel == Channel::Plaintext && pod.settings.tls.is_some() => forbid(
                Cause::Plaintext,
                "TLS is on, and this request came in plaintext",
                "use https, and replace the token if it was sent",
            ),
            Some(token) if offered.as_ref() == Some(token) => Ok(Self),
            Some(_) => Err(Rejection(
                StatusCode::UNAUTHORIZED,
                Problem::new(
                    Cause::WrongToken,
                    "the token is missing or wrong",
                    "send `Authorization: Bearer` with the content of `token_file`",
                ),
            )),
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Self(status, problem) = self;
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(json!({ "message": problem.to_string(), "problem": problem })))
            .into_response()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::sidecar::actions::Actions;
    use crate::store::run_dir::RunDir;

    #[tokio::test(start_paused = true)]
    async fn a_caller_waits_five_minutes_at_most_and_the_action_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        let (actions, _never_run) = Actions::new(RunDir::new(dir.path()));
        let id = actions.submit(Request::Reload {}).unwrap().id;
        for (wait, seconds) in [("299", 299), ("300", 300), ("301", 300), ("1e30", 300)] {
            let uri = format!("/?wait={wait}").parse().unwrap();
            let max_wait = max_wait(Query::try_from_uri(&uri), DEFAULT_START_WAIT).ok().unwrap();
            let began = Instant::now();
            let status = respond(actions.await_end(&id, max_wait).await.unwrap()).status();
            assert_eq!((status.as_u16(), began.elapsed().as_secs()), (202, seconds), "{wait}");
            assert_eq!(actions.submit(Request::Reload {}).unwrap().id, id);
        }
    }
}
