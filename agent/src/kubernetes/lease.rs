//! Reads the record in a Lease, and replaces it by compare-and-swap.

use anyhow::{Context, Error, Result, anyhow, ensure};
use hyper::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Account, refused_with};
use crate::model::state::lease::LeaseRecord;
use crate::model::{Host, Settings};

const RECORD: &str = "redis-agent/record";
const GROUP: &str = "redis-agent/group";

/// Another member has changed the Lease since it was read.
#[derive(Debug, thiserror::Error)]
#[error("another member has changed the Lease")]
pub struct Conflict;

/// The `resourceVersion`, if the Lease exists, and its record, if it has one.
pub async fn read(settings: &Settings) -> Result<(Option<String>, Option<LeaseRecord>)> {
    let (account, path) = (Account::of(settings), format!("leases/{}", name(settings)?));
    let lease: Value = match account.call(Method::GET, &path, Value::Null).await {
        Err(error) if refused_with(&error) == Some(StatusCode::NOT_FOUND) => {
            return Ok((None, None));
        }
        answer => answer.map_err(explain)?,
    };
    let annotation = |key: &str| lease["metadata"]["annotations"][key].as_str();
    let group = annotation(GROUP).unwrap_or(group_of(settings));
    ensure!(
        group == group_of(settings),
        "it belongs to the group {group:?}; name another in `lease`"
    );
    let record = annotation(RECORD).map(serde_json::from_str).transpose();
    let record = record
        .context("its record is damaged; delete the Lease, and the primary writes it anew")?;
    Ok((lease["metadata"]["resourceVersion"].as_str().map(str::to_owned), record))
}

/// Without a `version`, it succeeds only if the Lease does not exist.
pub async fn write(settings: &Settings, version: Option<&str>, record: &LeaseRecord) -> Result<()> {
    let holder = match &record.primary.host {
        Host::Name(name) => name.split('.').next().unwrap_or(name).to_owned(),
        Host::Ip(_) => record.primary.to_string(),
    };
    let name = name(settings)?;
    let annotations = json!({RECORD: serde_json::to_string(record)?, GROUP: group_of(settings)});
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "resourceVersion": version, "annotations": annotations},
        "spec": {"holderIdentity": holder},
    });
    // A patch keeps Helm's labels. PUT creates, because RBAC cannot limit a POST to one name.
    let method = if version.is_some() { Method::PATCH } else { Method::PUT };
    let (account, path) = (Account::of(settings), format!("leases/{name}"));
    account.call::<IgnoredAny>(method, &path, lease).await.map(drop).map_err(|error| {
        match refused_with(&error) {
            Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND) if version.is_some() => {
                Conflict.into()
            }
            Some(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY) if version.is_none() => {
                error.context(Conflict)
            }
            _ => explain(error),
        }
    })
}

fn name(settings: &Settings) -> Result<&str> {
    Ok(&settings.group.lease.as_ref().context("`lease` is not set")?.name)
}

fn group_of(settings: &Settings) -> &str {
    settings.group.name.as_deref().unwrap_or_default()
}

fn explain(error: Error) -> Error {
    match refused_with(&error) {
        Some(StatusCode::FORBIDDEN) => anyhow!(
            "{error}; give the service account the RBAC permissions `get`, `patch`, `update` and `create` on this Lease"
        ),
        Some(StatusCode::UNAUTHORIZED) => anyhow!("{error}; the token has expired or was revoked"),
        _ => error,
    }
}
