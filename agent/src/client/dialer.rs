//! Reaches servers and agents with the credentials and certificates that are in force.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;

use super::pool::Pool;
use super::stream::{self, Stream, within};
use super::tls::{self, Tls};
use super::{Fault, FaultKind, Link, http, knock};
use crate::model::address::Endpoint;
use crate::model::password::Password;
use crate::model::status::Status;
use crate::model::wanted::{Member, Topology, Wanted};
use crate::secrets::Access;

/// Covers the lookup, the handshake and the login, on a throttled CPU.
const DIAL_DEADLINE: Duration = Duration::from_secs(4);
/// Longer than the 30 s between the surveys of a settled group, and shorter than the time after
/// which an agent closes an idle TLS connection.
const MAX_IDLE: Duration = Duration::from_secs(40);

/// Clones share one pool of connections.
#[derive(Clone)]
pub struct Dialer(Arc<Inner>);

struct Inner {
    access: Access,
    transport: Arc<Transport>,
    own_server_is_sentinel: bool,
    links: Pool<Target, Link>,
    agents: Pool<Endpoint, http::Connection>,
}

enum Transport {
    Plaintext,
    Tls(Tls),
    /// TLS is asked for and there is no usable certificate. Nothing falls back to plaintext.
    Unavailable(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Socket(PathBuf),
    OwnPort(Endpoint),
    Peer(Endpoint),
    Sentinel(Endpoint),
}

impl Dialer {
    pub fn new(wanted: &Wanted, access: Access) -> Self {
        let transport = match (&wanted.tls, &access.tls) {
            (None, _) => Transport::Plaintext,
            (Some(_), None) => {
                Transport::Unavailable("this agent has no usable certificate".into())
            }
            (Some(settings), Some(material)) => Tls::new(material, settings.verify_names)
                .map_or_else(|problem| Transport::Unavailable(problem.to_string()), Transport::Tls),
        };
        Self::unconnected(access, Arc::new(transport), wanted.topology == Topology::Sentinel)
    }

    fn unconnected(
        access: Access,
        transport: Arc<Transport>,
        own_server_is_sentinel: bool,
    ) -> Self {
        Self(Arc::new(Inner {
            access,
            transport,
            own_server_is_sentinel,
            links: Pool::new(MAX_IDLE),
            agents: Pool::new(MAX_IDLE),
        }))
    }

    pub fn access(&self) -> &Access {
        &self.0.access
    }

    pub fn tls(&self) -> Option<&Tls> {
        match &*self.0.transport {
            Transport::Tls(tls) => Some(tls),
            _ => None,
        }
    }

    /// The passwords of this pod's own server.
    pub fn own_passwords(&self) -> &[Password] {
        let access = &self.0.access;
        if self.0.own_server_is_sentinel { &access.sentinel_passwords } else { &access.passwords }
    }

    /// The same credentials with an empty pool: for a new handshake and login, or a connection
    /// that a slow or unanswered command may block.
    pub fn fresh(&self) -> Self {
        let Inner { access, transport, own_server_is_sentinel, .. } = &*self.0;
        Self::unconnected(access.clone(), transport.clone(), *own_server_is_sentinel)
    }

    /// Closes idle connections.
    pub fn sweep(&self) {
        self.0.links.sweep();
        self.0.agents.sweep();
    }

    /// A data server, as the default user.
    pub async fn peer(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        self.pooled(Target::Peer(endpoint.clone())).await
    }

    pub async fn sentinel(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        self.pooled(Target::Sentinel(endpoint.clone())).await
    }

    pub async fn own_socket(&self, path: &Path) -> Result<Link, Fault> {
        self.pooled(Target::Socket(path.to_owned())).await
    }

    pub async fn own_port(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        self.pooled(Target::OwnPort(endpoint.clone())).await
    }

    /// A new connection to any server as `user`. With no password it stays anonymous.
    pub async fn log_in(
        &self,
        endpoint: &Endpoint,
        user: &str,
        passwords: &[Password],
    ) -> Result<Link, Fault> {
        open(endpoint.to_string(), self.peer_stream(endpoint), user, passwords).await
    }

    /// A peer agent's status without its `cluster`, over TLS when TLS is on.
    pub async fn agent_status(&self, member: &Member) -> Result<Status, Fault> {
        let agent = member.agent();
        let status = self
            .ask_agent(&agent, Method::GET, "/v1/status?brief=true")
            .await
            .and_then(|reply| reply.json());
        status.map_err(|kind| Fault::new(format_args!("the agent at {agent}"), kind))
    }

    /// Tells a peer agent that this one's status holds news. It is only a hint, and may be lost.
    pub async fn nudge(&self, member: &Member) {
        let _ = self.ask_agent(&member.agent(), Method::POST, "/v1/nudge").await;
    }

    async fn ask_agent(
        &self,
        agent: &Endpoint,
        method: Method,
        path: &str,
    ) -> Result<http::Reply, FaultKind> {
        let ask = async |mut connection: http::Connection| {
            let reply = connection.send(method.clone(), path, &[], Vec::new()).await?;
            self.0.agents.put(agent.clone(), connection);
            Ok(reply)
        };
        let kept_or_new = async {
            if let Some(kept) = self.0.agents.take(agent)
                && let Ok(reply) = ask(kept).await
            {
                return Ok(reply);
            }
            ask(http::Connection::over(self.peer_stream(agent).await?, agent.to_string()).await?)
                .await
        };
        within(DIAL_DEADLINE, Box::pin(kept_or_new)).await
    }

    /// Verified against the CA when TLS is on. The caller supplies the deadline.
    pub async fn peer_stream(&self, endpoint: &Endpoint) -> Result<Stream, FaultKind> {
        let tcp = stream::tcp(endpoint).await?;
        match self.tls_if_on()? {
            None => Ok(Box::new(tcp)),
            Some(tls) => {
                Ok(Box::new(tls.connect_peer(&endpoint.host, tcp).await.map_err(handshake_failed)?))
            }
        }
    }

    /// This pod's own client port, and the leaf that it presents. The caller supplies the deadline.
    pub async fn own_stream(
        &self,
        endpoint: &Endpoint,
    ) -> Result<(Stream, Option<Vec<u8>>), FaultKind> {
        let tcp = stream::tcp(endpoint).await?;
        let Some(tls) = self.tls_if_on()? else { return Ok((Box::new(tcp), None)) };
        let stream = tls.connect_own(tcp).await.map_err(handshake_failed)?;
        let leaf =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|leaf| leaf.to_vec());
        Ok((Box::new(stream), leaf))
    }

    fn tls_if_on(&self) -> Result<Option<&Tls>, FaultKind> {
        match &*self.0.transport {
            Transport::Unavailable(why) => Err(FaultKind::Tls(why.clone())),
            _ => Ok(self.tls()),
        }
    }

    async fn pooled(&self, target: Target) -> Result<Link, Fault> {
        let link = match self.0.links.take(&target).filter(Link::is_open) {
            Some(link) => link,
            None => Box::pin(self.dial(&target)).await?,
        };
        self.0.links.put(target, link.clone());
        Ok(link)
    }

    async fn dial(&self, target: &Target) -> Result<Link, Fault> {
        let (access, own) = (&self.0.access, self.own_passwords());
        match target {
            Target::Socket(path) => {
                open("the server".into(), stream::unix(path), "default", own).await
            }
            Target::OwnPort(endpoint) => {
                let stream = async { Ok(self.own_stream(endpoint).await?.0) };
                open(format!("the server at {endpoint}"), stream, "default", own).await
            }
            Target::Peer(endpoint) => self.log_in(endpoint, "default", &access.passwords).await,
            Target::Sentinel(endpoint) => {
                self.log_in(endpoint, "default", &access.sentinel_passwords).await
            }
        }
    }
}

async fn open(
    name: String,
    stream: impl Future<Output = Result<Stream, FaultKind>>,
    user: &str,
    passwords: &[Password],
) -> Result<Link, Fault> {
    let link = within(DIAL_DEADLINE, async {
        let mut stream = stream.await?;
        knock::log_in(&mut stream, user, passwords).await?;
        Link::over(stream, name.clone()).await
    });
    link.await.map_err(|kind| Fault::new(&name, kind))
}

fn handshake_failed(error: std::io::Error) -> FaultKind {
    FaultKind::Tls(tls::explain(&error))
}
