//! Opens the byte streams that everything else runs over.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::FaultKind;
use crate::model::address::{Endpoint, Host};

const RESOLVE_DEADLINE: Duration = Duration::from_secs(3);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// Never empty, and never cached: a pod's address changes with each restart.
pub async fn resolve(host: &Host) -> Result<Vec<IpAddr>, FaultKind> {
    let name = match host {
        Host::Ip(ip) => return Ok(vec![*ip]),
        Host::Name(name) => name,
    };
    let found = tokio::time::timeout(RESOLVE_DEADLINE, tokio::net::lookup_host((name.as_str(), 0)))
        .await
        .map_err(|_| FaultKind::Unresolved(format!("no DNS answer within {RESOLVE_DEADLINE:?}")))?
        .map_err(|error| FaultKind::Unresolved(error.to_string()))?;
    let ips: Vec<IpAddr> = found.map(|address| address.ip()).collect();
    if ips.is_empty() { Err(FaultKind::Unresolved("no record".into())) } else { Ok(ips) }
}

pub async fn tcp(endpoint: &Endpoint) -> Result<TcpStream, FaultKind> {
    let ips = resolve(&endpoint.host).await?;
    let addresses: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip, endpoint.port)).collect();
    let stream = TcpStream::connect(addresses.as_slice()).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub async fn unix(path: &Path) -> Result<Stream, FaultKind> {
    match UnixStream::connect(path).await {
        Ok(stream) => Ok(Box::new(stream)),
        // The backlog is full: the listener exists and accepts nothing. The deadline ends this.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::future::pending().await,
        Err(error) => Err(error.into()),
    }
}

pub async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T, FaultKind>>,
) -> Result<T, FaultKind> {
    tokio::time::timeout(deadline, work).await.unwrap_or(Err(FaultKind::Silent(deadline)))
}
