//! Reaches servers and agents with the credentials and certificates that are in force.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::Method;
use serde::{Deserialize, Serialize};

use super::pool::Pool;
use super::stream::{self, Stream, within};
use super::tls::{self, Tls};
use super::{Link, http, login, raw_command, relay};
use crate::conf::credentials::{self, ADMIN_USER, DEFAULT_USER, GUEST_USER, Login};
use crate::model::secrets::Credentials;
use crate::model::status::Status;
use crate::model::{Endpoint, Fault, FaultKind, Group, Member, Password, Settings, Topology};

/// Covers the lookup, the handshake and the login, on a throttled CPU.
const DIAL_DEADLINE: Duration = Duration::from_secs(4);
/// Longer than the 30 s between the surveys of a settled group, and shorter than the time after
/// which an agent closes an idle TLS connection.
const MAX_IDLE: Duration = Duration::from_secs(40);

/// Clones share one pool of connections.
#[derive(Clone)]
pub struct Dialer(Arc<Inner>);

struct Inner {
    access: Credentials,
    transport: Arc<Transport>,
    pod: Arc<OwnPod>,
    links: Arc<Pool<Target, Link>>,
    agents: Pool<Endpoint, http::Connection>,
}

/// Shared by a dialer and by those that `fresh` and `renewed` derive from it.
struct OwnPod {
    is_sentinel: bool,
    /// The user for logins to data servers, unless a server refuses it.
    data_user: &'static str,
    relay_socket: PathBuf,
    /// Their newest connection to this pod's server, reused when it is at `maxclients`.
    spare: Mutex<Option<Link>>,
}

enum Transport {
    Plaintext,
    Tls(Tls),
    /// TLS is asked for and there is no usable certificate. Nothing falls back to plaintext.
    Unavailable(String),
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Target {
    Socket(PathBuf),
    OwnPort(Endpoint),
    Peer(Endpoint),
    Sentinel(Endpoint),
}

impl Dialer {
    pub fn new(settings: &Settings, access: Credentials) -> Self {
        let pod = OwnPod {
            is_sentinel: settings.topology == Topology::Sentinel,
            data_user: credentials::agent_user(settings),
            relay_socket: settings.run_dir.join(relay::SOCKET),
            spare: Mutex::default(),
        };
        let transport = Transport::new(settings, &access).into();
        Self::of(access, transport, pod.into(), Pool::new(MAX_IDLE).into())
    }

    /// Returns a dialer with new credentials that keeps the open server connections. They stay
    /// logged in, and a server at `maxclients` would refuse new ones.
    pub fn renewed(&self, settings: &Settings, access: Credentials) -> Self {
        let transport = Transport::new(settings, &access).into();
        Self::of(access, transport, self.0.pod.clone(), self.0.links.clone())
    }

    fn of(
        access: Credentials,
        transport: Arc<Transport>,
        pod: Arc<OwnPod>,
        links: Arc<Pool<Target, Link>>,
    ) -> Self {
        Self(Arc::new(Inner { access, transport, pod, links, agents: Pool::new(MAX_IDLE) }))
    }

    pub fn access(&self) -> &Credentials {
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
        if self.0.pod.is_sentinel { &access.sentinel_passwords } else { &access.passwords }
    }

    /// Returns a dialer with the same credentials and an empty pool. Use it to force a new
    /// handshake and login, or for a command that may block its connection.
    pub fn fresh(&self) -> Self {
        let Inner { access, transport, pod, .. } = &*self.0;
        Self::of(access.clone(), transport.clone(), pod.clone(), Pool::new(MAX_IDLE).into())
    }

    /// Closes idle connections.
    pub fn sweep(&self) {
        self.0.links.sweep();
        self.0.agents.sweep();
    }

    /// Returns a pooled connection to a data server.
    pub async fn peer(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        self.pooled(Target::Peer(endpoint.clone())).await
    }

    pub async fn sentinel(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        self.pooled(Target::Sentinel(endpoint.clone())).await
    }

    /// Closes the connections to a member. Otherwise they would still reach the wrong pod after its
    /// DNS name is corrected.
    pub fn hang_up(&self, member: &Member) {
        self.0.links.take(&Target::Peer(member.endpoint.clone()));
        self.0.links.take(&Target::Sentinel(member.endpoint.clone()));
        self.0.agents.take(&member.agent());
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
        let open = async {
            let stream = self.peer_stream(endpoint).await?;
            login::first_of(stream, endpoint.to_string(), &Login::each(user, passwords)).await
        };
        within(DIAL_DEADLINE, open).await.map_err(|kind| Fault::new(endpoint, kind))
    }

    /// Opens a raw stream to a data server, for a command with a nonstandard reply. It logs in as
    /// the same user as `peer`. The caller supplies the deadline.
    pub async fn logged_in_stream(&self, endpoint: &Endpoint) -> Result<Stream, FaultKind> {
        let link = self.peer(endpoint).await.map_err(|fault| fault.kind)?;
        let mut stream = self.peer_stream(endpoint).await?;
        raw_command::log_in(&mut stream, link.user(), self.passwords_for(&link)).await?;
        Ok(stream)
    }

    /// The passwords to try for the user of `link`, which is to a data server.
    pub fn passwords_for(&self, link: &Link) -> &[Password] {
        let access = &self.0.access;
        if link.user() == GUEST_USER { access.guest_key.as_slice() } else { &access.passwords }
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

    /// As `agent_status`, but it fails if a stale name has led to another pod.
    pub async fn status_of(&self, member: &Member, group: &Group) -> Result<Status, Fault> {
        let status = self.agent_status(member).await?;
        let answered = status.member.as_ref().map(|it| &it.endpoint);
        if answered == Some(&member.endpoint) && status.group == group.name {
            return Ok(status);
        }
        self.hang_up(member);
        let why = FaultKind::Malformed("it is another pod's, or has no valid settings".into());
        Err(Fault::new(format_args!("the agent at {}", member.agent()), why))
    }

    /// Tells a peer agent that this agent's status has changed. It is only a hint, and may be lost.
    pub async fn notify_peer(&self, member: &Member) {
        let _ = self.ask_agent(&member.agent(), Method::POST, "/v1/nudge").await;
    }

    /// As `notify_peer`, for a change in the backup that the agent of `own` takes.
    pub async fn notify_of_backup(&self, member: &Member, own: &Endpoint) {
        let own = own.to_string().replace('[', "%5B").replace(']', "%5D");
        let path = format!("/v1/nudge?backup={own}");
        let _ = self.ask_agent(&member.agent(), Method::POST, &path).await;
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

    /// Dials this pod's client port and returns its certificate. The caller supplies the deadline.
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

    /// Returns an already open connection, for use when the server is at `maxclients`.
    pub(super) fn spare(&self, target: &Target) -> Option<Link> {
        let own = || self.0.pod.spare.lock().ok()?.clone().filter(Link::is_open);
        self.kept(target).or_else(|| own().filter(|_| matches!(target, Target::Socket(_))))
    }

    fn kept(&self, target: &Target) -> Option<Link> {
        let link = self.0.links.take(target).filter(Link::is_open)?;
        self.0.links.put(target.clone(), link.clone());
        Some(link)
    }

    async fn pooled(&self, target: Target) -> Result<Link, Fault> {
        if let Some(link) = self.kept(&target) {
            return Ok(link);
        }
        let kind = match within(DIAL_DEADLINE, Box::pin(self.dial(&target))).await {
            Ok(link) => {
                if let (Target::Socket(_), Ok(mut spare)) = (&target, self.0.pod.spare.lock()) {
                    *spare = Some(link.clone());
                }
                self.0.links.put(target, link.clone());
                return Ok(link);
            }
            Err(kind) => kind,
        };
        // A fallback connection is not pooled, so the next call tries to open its own again.
        if kind.may_be_full() {
            if let Some(link) = self.spare(&target) {
                return Ok(link);
            }
            let borrow = Box::pin(relay::borrow(&self.0.pod.relay_socket, &target, target.name()));
            if let Ok(Some(link)) = tokio::time::timeout(DIAL_DEADLINE, borrow).await {
                return Ok(link);
            }
        }
        Err(Fault::new(target.name(), kind))
    }

    async fn dial(&self, target: &Target) -> Result<Link, FaultKind> {
        let Inner { access, pod, .. } = &*self.0;
        let (stream, is_own) = match target {
            Target::Socket(path) => (stream::unix(path).await?, true),
            Target::OwnPort(endpoint) => (self.own_stream(endpoint).await?.0, true),
            Target::Peer(endpoint) | Target::Sentinel(endpoint) => {
                (self.peer_stream(endpoint).await?, false)
            }
        };
        let is_sentinel = matches!(target, Target::Sentinel(_)) || is_own && pod.is_sentinel;
        let passwords = if is_sentinel { &access.sentinel_passwords } else { &access.passwords };
        let users: &[&str] = match pod.data_user {
            _ if is_sentinel => &[DEFAULT_USER],
            ADMIN_USER => &[ADMIN_USER, DEFAULT_USER],
            _ if is_own => &[DEFAULT_USER],
            _ => &[DEFAULT_USER, ADMIN_USER],
        };
        let logins: Vec<_> = users.iter().flat_map(|user| Login::each(user, passwords)).collect();
        let link = login::first_of(stream, target.name(), &logins).await?;
        let others = match passwords.is_empty() {
            _ if is_own => return Ok(link),
            true => Login::each(GUEST_USER, access.guest_key.as_slice()),
            false if is_sentinel => return Ok(link),
            false => Login::each(ADMIN_USER, passwords),
        };
        login::leave_default(link, &others).await
    }
}

impl Transport {
    fn new(settings: &Settings, access: &Credentials) -> Self {
        match (&settings.tls, &access.tls) {
            (None, _) => Self::Plaintext,
            (Some(_), None) => Self::Unavailable("this agent has no usable certificate".into()),
            (Some(tls), Some(material)) => Tls::new(material, tls.verify_names)
                .map_or_else(|problem| Self::Unavailable(problem.to_string()), Self::Tls),
        }
    }
}

impl Target {
    fn name(&self) -> String {
        match self {
            Self::Socket(_) => "the server".into(),
            Self::OwnPort(endpoint) => format!("the server at {endpoint}"),
            Self::Peer(endpoint) | Self::Sentinel(endpoint) => endpoint.to_string(),
        }
    }
}

fn handshake_failed(error: std::io::Error) -> FaultKind {
    FaultKind::Tls(tls::explain(&error))
}
