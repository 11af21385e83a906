//! Keeps a label on this pod equal to its role, so that a Service can select by it.
//!
//! The task shares only the channel, so an API server outage affects nothing else.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use hyper::{Method, StatusCode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::client::{http, stream};
use crate::model::{Backoff, Endpoint, Role, Schedule};
use crate::store::files;

const ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_ACCOUNT_FILE_BYTES: u64 = 1 << 20;
const PATCH_DEADLINE: Duration = Duration::from_secs(5);
/// A restarted sidecar gets this long to learn the role, so that it does not take a healthy
/// primary out of its Service.
const FIRST_ROLE_WAIT: Duration = Duration::from_secs(5);
/// The label is set again this often, in case someone else has changed it.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
const RETRIES: Schedule = Schedule::millis(250, 2.0, 10_000);

/// While the role is unknown the pod has no such label. Ends when the sender is dropped.
pub async fn run(key: String, mut roles: watch::Receiver<Option<Role>>) {
    let _ = timeout(FIRST_ROLE_WAIT, roles.wait_for(Option::is_some)).await;
    let mut retry = Backoff::default();
    let mut last_report = None;
    loop {
        let role = *roles.borrow_and_update();
        let outcome = timeout(PATCH_DEADLINE, set_label(&key, role))
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer within {PATCH_DEADLINE:?}")));
        let mut pause = retry.next(RETRIES);
        if outcome.is_ok() {
            (pause, retry) = (REPEAT_AFTER, Backoff::default());
        }

        let report = outcome.map(|()| role).map_err(|error| format!("{error:#}"));
        if last_report.as_ref() != Some(&report) {
            match &report {
                Ok(Some(role)) => tracing::info!("labelled this pod {key}={}", role.as_str()),
                Ok(None) => tracing::info!("this pod has no label {key} while its role is unknown"),
                Err(error) => tracing::warn!("cannot set this pod's label {key}: {error}"),
            }
        }
        last_report = Some(report);

        if let Ok(Err(_closed)) = timeout(pause, roles.wait_for(|now| *now != role)).await {
            return;
        }
    }
}

/// Reads the account's files on every call, because the kubelet rotates them.
async fn set_label(key: &str, role: Option<Role>) -> anyhow::Result<()> {
    let namespace = account_text("namespace")?;
    let bearer = zeroize::Zeroizing::new(format!("Bearer {}", account_text("token")?));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{}", pod_name());
    let headers = [
        ("authorization", bearer.as_bytes()),
        ("content-type", b"application/merge-patch+json"),
        // Ask for the metadata only, so that the reply does not carry the whole pod.
        ("accept", b"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"),
    ];
    // In a merge patch, null removes the key.
    let patch = json!({"metadata": {"labels": {key: role.map(Role::as_str)}}}).to_string();

    let server = api_server()?;
    let unreachable = || format!("reach the API server at {server}");
    let mut connection = connect(&server).await.with_context(unreachable)?;
    let reply = connection.send(Method::PATCH, &path, &headers, patch.into_bytes()).await;
    let reply = reply.with_context(unreachable)?;
    if reply.status.is_success() {
        return Ok(());
    }
    let refusal = reply.json::<Value>().unwrap_or_default();
    let cure = match reply.status {
        StatusCode::FORBIDDEN => "; give the pod's service account `patch` on this pod",
        StatusCode::NOT_FOUND => "; set POD_NAME from metadata.name",
        _ => "",
    };
    let message = refusal["message"].as_str().unwrap_or("no reason given");
    bail!("the API server answered {} ({message}){cure}", reply.status)
}

async fn connect(server: &Endpoint) -> anyhow::Result<http::Connection> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(account_text("ca.crt")?.as_bytes()).flatten(),
    );
    let config = ClientConfig::builder_with_provider(crate::client::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(server.host.to_string())?;
    let tcp = stream::tcp(server).await?;
    let tls = TlsConnector::from(Arc::new(config)).connect(name, tcp).await?;
    Ok(http::Connection::over(tls, server.to_string()).await?)
}

fn api_server() -> anyhow::Result<Endpoint> {
    let variable = |name| {
        std::env::var(name)
            .map_err(|_| anyhow!("{name} is not set; `role_label` works only in a Kubernetes pod"))
    };
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    Ok(format!("{host}:{}", variable("KUBERNETES_SERVICE_PORT")?).parse()?)
}

/// On the host's network the hostname is the node's, so the variables come first.
fn pod_name() -> String {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("REDIS_AGENT_POD_NAME").or_else(|| variable("POD_NAME")).unwrap_or_else(|| {
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        hostname.split('.').next().unwrap_or_default().to_owned()
    })
}

fn account_text(name: &str) -> anyhow::Result<String> {
    let bytes = files::read(&Path::new(ACCOUNT_DIR).join(name), MAX_ACCOUNT_FILE_BYTES)
        .map_err(|error| anyhow!("{error}; mount the service account's token in this container"))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
