//! Status, metrics and the description of the API.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::metrics::{self, Scrape};
use crate::model::Info;
use crate::model::status::Status;
use crate::pod::PodContext;
use crate::sidecar::Sidecar;

/// Scrapes share a result for this long, so the server is queried at most ten times a second.
const SHARED_FOR: Duration = Duration::from_millis(100);
/// The metrics may reuse the readiness that the monitor observes about once a second.
const HEALTH_MAX_AGE: Duration = Duration::from_millis(1200);

#[derive(Deserialize)]
pub struct StatusQuery {
    /// Leaves out `cluster`, which grows with the cluster and which no peer reads.
    #[serde(default)]
    brief: bool,
}

pub async fn status(
    State(sidecar): State<Sidecar>,
    Query(query): Query<StatusQuery>,
) -> Json<Status> {
    let status = sidecar.status(&*sidecar.monitor.for_probe().await).await;
    Json(Status { cluster: status.cluster.filter(|_| !query.brief), ..status })
}

pub async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}

#[derive(Clone)]
pub struct Scraper {
    sidecar: Sidecar,
    latest: Arc<Mutex<Option<(Instant, Bytes)>>>,
}

impl Scraper {
    pub fn new(sidecar: Sidecar) -> Self {
        Self { sidecar, latest: Arc::default() }
    }

    async fn scrape(&self) -> String {
        let sidecar = &self.sidecar;
        let observation = sidecar.monitor.glance_within(HEALTH_MAX_AGE).await;
        let (info, cluster_info) = match observation.snapshot.info() {
            Some(_) => server_figures(&observation.pod).await.unzip(),
            None => (None, None),
        };
        let status = sidecar.status(&observation).await;
        metrics::render(&Scrape {
            info: info.as_ref(),
            cluster_info: cluster_info.flatten().as_ref(),
            status: &status,
            reloads: &sidecar.reloads.inputs().counts,
            actions: &sidecar.actions.counts(),
        })
    }
}

async fn server_figures(pod: &PodContext) -> Option<(Info, Option<Info>)> {
    let server = pod.local().await.ok()?;
    let info = server.info("all").await.ok()?;
    if info.mode() != Some("cluster") {
        return Some((info, None));
    }
    Some((info, server.text(redis::cmd("CLUSTER").arg("INFO")).await.ok().map(Info::parse)))
}

pub async fn metrics(State(scraper): State<Scraper>) -> impl IntoResponse {
    let asked = Instant::now();
    let mut latest = scraper.latest.lock().await;
    let shared =
        latest.as_ref().filter(|(at, _)| asked.saturating_duration_since(*at) < SHARED_FOR);
    let text = match shared {
        Some((_, text)) => text.clone(),
        None => {
            let text = Bytes::from(Box::pin(scraper.scrape()).await);
            latest.insert((Instant::now(), text)).1.clone()
        }
    };
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}
