//! The HTTP routes and who may call them.

mod actions;
mod body;
mod connections;
mod listen;
mod probes;
mod reports;
#[cfg(test)]
mod tests;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};

pub use self::listen::{serve_socket, serve_tcp};
use crate::sidecar::Sidecar;

/// Large enough for a `peers` list of a thousand members.
const MAX_BODY_BYTES: usize = 256 << 10;

/// How a request arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Channel {
    Socket,
    Tls,
    Plaintext,
}

pub fn router(sidecar: Sidecar) -> Router {
    Router::new()
        .route("/livez", get(probes::live))
        .route("/startupz", get(probes::started))
        .route("/readyz", get(probes::ready))
        .route("/role", get(probes::role))
        .route("/primary", get(probes::primary))
        .route("/replica", get(probes::replica))
        .route("/metrics", get(reports::metrics).with_state(reports::Scraper::new(sidecar.clone())))
        .route("/v1/status", get(reports::status))
        .route("/v1/nudge", post(actions::notify))
        .route("/openapi.json", get(reports::openapi))
        .route("/v1/actions/{name}", get(actions::look_up).post(actions::start))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(sidecar)
}
