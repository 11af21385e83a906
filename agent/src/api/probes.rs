//! The routes for the kubelet and load balancers. A failure's body is `cause: detail; cure`.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::time::Instant;

use crate::health::monitor::Observation;
use crate::health::plan::Health;
use crate::health::plan::lag::MaxLag;
use crate::model::{Cause, Problem, Role};
use crate::sidecar::Sidecar;

const ANSWER_WITHIN: Duration = Duration::from_millis(450);

type Answer = (StatusCode, String);

pub async fn live(State(sidecar): State<Sidecar>) -> Answer {
    answer("live", sidecar.monitor.for_probe().await.health.dead.as_ref())
}

pub async fn started(State(sidecar): State<Sidecar>) -> Answer {
    answer("started", sidecar.monitor.for_probe().await.health.not_started.as_ref())
}

pub async fn ready(State(sidecar): State<Sidecar>) -> Answer {
    answer("ready", sidecar.monitor.for_probe().await.health.not_ready.as_ref())
}

#[derive(Deserialize)]
pub struct RoleQuery {
    epoch: Option<String>,
}

pub async fn role(State(sidecar): State<Sidecar>, Query(query): Query<RoleQuery>) -> Answer {
    let health = &sidecar.monitor.for_probe().await.health;
    match health.role {
        // A replica may learn of its own epoch just before it is promoted, so a primary counts one more.
        Some(role) if query.epoch.is_some() => {
            let version =
                health.epoch.unwrap_or(0).saturating_mul(2) | u64::from(role == Role::Primary);
            (StatusCode::OK, format!("{} {version}", role.as_str()))
        }
        Some(role) => (StatusCode::OK, role.as_str().into()),
        None => answer("", Some(&unknown_role(health))),
    }
}

pub async fn primary(State(sidecar): State<Sidecar>) -> Answer {
    answer(
        "primary",
        not_serving_as(Role::Primary, &sidecar.monitor.for_probe().await.health).as_ref(),
    )
}

#[derive(Deserialize)]
pub struct ReplicaQuery {
    max_lag: Option<String>,
    /// A load balancer may add parameters of its own.
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

pub async fn replica(State(sidecar): State<Sidecar>, Query(query): Query<ReplicaQuery>) -> Answer {
    let deadline = Instant::now() + ANSWER_WITHIN;
    if let Some(name) = query.others.keys().find(|it| it.to_ascii_lowercase().ends_with("lag")) {
        return (StatusCode::BAD_REQUEST, format!("{name:?} is not a parameter; write max_lag\n"));
    }
    let max_lag = match query.max_lag.map(|text| text.parse()).transpose() {
        Ok(max_lag) => max_lag,
        Err(problem) => return (StatusCode::BAD_REQUEST, format!("{problem}\n")),
    };
    let observation = sidecar.monitor.for_probe().await;
    let problem = match (not_serving_as(Role::Replica, &observation.health), max_lag) {
        (None, Some(max_lag)) => lagging(&observation, max_lag, deadline).await,
        (problem, _) => problem,
    };
    answer("replica", problem.as_ref())
}

async fn lagging(observation: &Observation, max_lag: MaxLag, deadline: Instant) -> Option<Problem> {
    let info = observation.snapshot.info()?;
    // A replica cannot know how many bytes it is behind, so its primary is asked. The offset in
    // the snapshot may be 100 ms old, which would count as lag.
    let offsets = async {
        let primary = observation
            .pod
            .dialer
            .peer(&info.primary()?)
            .await
            .ok()?
            .info("replication")
            .await
            .ok()?;
        let own = observation.pod.local().await.ok()?.info("replication").await.ok()?;
        Some(primary.offset().saturating_sub(own.offset()))
    };
    let behind = match max_lag {
        MaxLag::Bytes(_) if info.link_up() => {
            tokio::time::timeout_at(deadline, Box::pin(offsets)).await.ok().flatten()
        }
        _ => None,
    };
    max_lag.exceeded(info, behind)
}

fn not_serving_as(wanted: Role, health: &Health) -> Option<Problem> {
    match health.role {
        Some(role) if role == wanted => health.not_ready.clone(),
        Some(role) => Some(Problem::new(
            Cause::OtherRole,
            format!("this server is a {}", role.as_str()),
            "ask another member",
        )),
        None => Some(unknown_role(health)),
    }
}

fn unknown_role(health: &Health) -> Problem {
    health.not_ready.clone().unwrap_or_else(|| {
        Problem::new(
            Cause::RoleUnconfirmed,
            "the group does not confirm this server as its primary",
            "see `redis-agent status`",
        )
    })
}

fn answer(yes: &str, problem: Option<&Problem>) -> Answer {
    match problem {
        None => (StatusCode::OK, format!("{yes}\n")),
        Some(problem) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("{}: {problem}\n", problem.cause))
        }
    }
}
