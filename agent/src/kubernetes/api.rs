//! One request to the API server, as the pod's service account.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::{Method, StatusCode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::client::{http, stream};
use crate::model::secrets::without_bom;
use crate::model::{Endpoint, Settings};
use crate::store::files;

const ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_ACCOUNT_FILE_BYTES: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("the API server answered {status} ({message})")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// The status with which the API server refused, if it did.
pub fn refused_with(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref().map(|refusal: &Refusal| refusal.status)
}

/// The directory with a service account's token, CA and namespace.
#[derive(Clone)]
pub struct Account(PathBuf);

impl Account {
    pub fn of(settings: &Settings) -> Self {
        Self(settings.agent.kube_account_dir.clone().unwrap_or_else(|| ACCOUNT_DIR.into()))
    }

    /// `object` is a path in this pod's namespace, such as `pods/a`. `Null` sends no body.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        object: &str,
        body: Value,
    ) -> Result<T> {
        let exchange = timeout(DEADLINE, self.exchange(method, object, body)).await;
        let reply = exchange.map_err(|_| anyhow!("no answer within {DEADLINE:?}"))??;
        if reply.status.is_success() {
            return Ok(reply.json()?);
        }
        let refusal = reply.json::<Value>().unwrap_or_default();
        let message = refusal["message"].as_str().unwrap_or("no reason given").into();
        Err(Refusal { status: reply.status, message }.into())
    }

    pub fn namespace(&self) -> Result<String> {
        self.text("namespace")
    }

    /// Reads the account's files on every call, because the kubelet rotates them.
    async fn exchange(&self, method: Method, object: &str, body: Value) -> Result<http::Reply> {
        let group = match object.split('/').next() {
            Some("statefulsets") => "apis/apps/v1",
            Some("leases") => "apis/coordination.k8s.io/v1",
            _ => "api/v1",
        };
        let path = format!("/{group}/namespaces/{}/{object}", self.namespace()?);
        let bearer = zeroize::Zeroizing::new(format!("Bearer {}", self.text("token")?));
        let content_type = match (&method, &body) {
            (&Method::PATCH, Value::Array(_)) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let headers =
            [("authorization", bearer.as_bytes()), ("content-type", content_type.as_bytes())];
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };

        let server = address()?;
        let unreachable = || format!("reach the API server at {server}");
        let mut connection = self.connect(&server).await.with_context(unreachable)?;
        connection.send(method, &path, &headers, body).await.with_context(unreachable)
    }

    async fn connect(&self, server: &Endpoint) -> Result<http::Connection> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.text("ca.crt")?.as_bytes()).flatten(),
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

    fn text(&self, name: &str) -> Result<String> {
        let cure = "mount the service account's token in this container";
        let bytes = files::read(&self.0.join(name), MAX_ACCOUNT_FILE_BYTES)
            .map_err(|error| anyhow!("{error}; {cure}"))?;
        Ok(String::from_utf8_lossy(without_bom(&bytes)).trim().to_owned())
    }
}

fn address() -> Result<Endpoint> {
    let variable = |name| {
        std::env::var(name).map_err(|_| {
            anyhow!("{name} is not set; `lease` and `role_label` work only in a Kubernetes pod")
        })
    };
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let host = host.parse().with_context(|| format!("read the API server's address {host:?}"))?;
    Ok(Endpoint::new(host, variable("KUBERNETES_SERVICE_PORT")?.parse()?))
}
