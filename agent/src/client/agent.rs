//! Talks to a running agent for the command line: by its socket, or at a URL.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hyper::Method;

use super::Dialer;
use super::http::{Connection, Reply};
use super::stream::{self, Stream, within};
use crate::model::{Endpoint, Fault, FaultKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub tls: bool,
    pub endpoint: Endpoint,
}

pub enum Agent {
    Socket(PathBuf),
    Remote(Url, Dialer),
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (tls, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("write it like https://host:9121".into()),
        };
        let endpoint = Endpoint::parse_or_port(rest.trim_end_matches('/'), 9121)
            .map_err(|error| error.to_string())?;
        Ok(Self { tls, endpoint })
    }
}

impl Agent {
    pub async fn get(&self, path: &str, deadline: Duration) -> Result<Reply, Fault> {
        self.exchange(Method::GET, path, None, Vec::new(), deadline).await
    }

    /// Sends a POST if there is a body, and a GET otherwise. Over TCP, both carry the token.
    pub async fn act(
        &self,
        path: &str,
        body: Option<Vec<u8>>,
        deadline: Duration,
    ) -> Result<Reply, Fault> {
        let bearer = match self {
            Self::Remote(_, dialer) => {
                dialer.access().token.as_ref().map(|token| [b"Bearer ", token.expose()].concat())
            }
            Self::Socket(_) => None,
        };
        let method = if body.is_some() { Method::POST } else { Method::GET };
        self.exchange(method, path, bearer, body.unwrap_or_default(), deadline).await
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        bearer: Option<Vec<u8>>,
        body: Vec<u8>,
        deadline: Duration,
    ) -> Result<Reply, Fault> {
        let headers: Vec<_> =
            bearer.iter().map(|value| ("authorization", value.as_slice())).collect();
        let reply = within(deadline, async {
            Connection::over(self.connect().await?, "redis-agent")
                .await?
                .send(method, path, &headers, body)
                .await
        });
        reply.await.map_err(|kind| Fault::new(self, kind))
    }

    async fn connect(&self) -> Result<Stream, FaultKind> {
        match self {
            Self::Socket(path) => stream::unix(path).await,
            Self::Remote(Url { tls: true, endpoint }, dialer) => dialer.peer_stream(endpoint).await,
            Self::Remote(Url { endpoint, .. }, _) => Ok(Box::new(stream::tcp(endpoint).await?)),
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "the agent at {}", path.display()),
            Self::Remote(url, _) => write!(f, "the agent at {}", url.endpoint),
        }
    }
}
