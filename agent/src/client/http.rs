//! A small HTTP/1 client over any stream. The caller supplies the deadline.

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HOST;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use super::stream::Duplex;
use crate::model::FaultKind;

const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: AbortHandle,
    host: String,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Connection {
    /// `host` is the value of the Host header.
    pub async fn over(
        stream: impl Duplex + 'static,
        host: impl Into<String>,
    ) -> Result<Self, FaultKind> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(dropped)?;
        Ok(Self { sender, driver: tokio::spawn(driver).abort_handle(), host: host.into() })
    }

    pub async fn get(&mut self, path: &str) -> Result<Reply, FaultKind> {
        self.send(Method::GET, path, &[], Vec::new()).await
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        headers: &[(&str, &[u8])],
        body: Vec<u8>,
    ) -> Result<Reply, FaultKind> {
        let mut request = Request::builder().method(method).uri(path).header(HOST, &self.host);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request
            .body(Full::from(body))
            .map_err(|error| FaultKind::Malformed(error.to_string()))?;
        self.sender.ready().await.map_err(dropped)?;
        let (head, body) = self.sender.send_request(request).await.map_err(dropped)?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| FaultKind::Dropped(error.to_string()))?.to_bytes();
        Ok(Reply { status: head.status, body })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, FaultKind> {
        serde_json::from_slice(&self.body).map_err(|error| {
            FaultKind::Malformed(format!("HTTP {}: {error}", self.status.as_u16()))
        })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim_end().to_owned()
    }
}

fn dropped(error: hyper::Error) -> FaultKind {
    let cause = std::error::Error::source(&error).map(ToString::to_string);
    FaultKind::Dropped(cause.unwrap_or_else(|| error.to_string()))
}
