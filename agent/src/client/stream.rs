//! Opens the byte streams that everything else runs over.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::tls;
use crate::model::secrets::Certificate;
use crate::model::{Endpoint, FaultKind, Host};

const RESOLVE_DEADLINE: Duration = Duration::from_secs(3);
const EARLIER_ADDRESS_TIMEOUT: Duration = Duration::from_millis(500);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// A static glibc would load the modules that the image's nsswitch.conf names, and crash in those
/// of another glibc. `files` and `dns` are built in.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code, reason = "no crate wraps this call")]
pub fn use_only_built_in_resolvers() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    let config = std::fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let hosts = config.lines().filter_map(|line| line.trim().strip_prefix("hosts:"));
    if hosts.flat_map(str::split_whitespace).any(|service| !["files", "dns"].contains(&service)) {
        // SAFETY: both are C strings that live for ever. If it fails, nsswitch.conf stays in force.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}

/// A source of addresses that is more current than DNS.
#[async_trait]
pub trait Resolver: Send + Sync {
    /// `None` leaves the name to DNS.
    async fn resolve(&self, name: &str) -> Option<IpAddr>;
}

static FIRST_RESOLVER: OnceLock<Box<dyn Resolver>> = OnceLock::new();

/// It applies to the whole process, like DNS itself. Only the first call counts.
pub fn resolve_first_with(resolver: impl Resolver + 'static) {
    FIRST_RESOLVER.get_or_init(|| Box::new(resolver));
}

/// Never empty, and never cached: a pod's address changes with each restart.
pub async fn resolve(host: &Host) -> Result<Vec<IpAddr>, FaultKind> {
    let name = match host {
        Host::Ip(ip) => return Ok(vec![*ip]),
        Host::Name(name) => name,
    };
    if let Some(resolver) = FIRST_RESOLVER.get()
        && let Some(ip) = resolver.resolve(name).await
    {
        return Ok(vec![ip]);
    }
    let found = tokio::time::timeout(RESOLVE_DEADLINE, tokio::net::lookup_host((name.as_str(), 0)))
        .await
        .map_err(|_| FaultKind::Unresolved(format!("no DNS answer within {RESOLVE_DEADLINE:?}")))?
        .map_err(|error| lookup_failure(error.to_string()))?;
    let ips: Vec<IpAddr> = found.map(|address| address.ip()).collect();
    if ips.is_empty() { Err(FaultKind::NoSuchName) } else { Ok(ips) }
}

/// The standard library passes on only the text of a `getaddrinfo` error. These are the texts of
/// `EAI_NONAME` and `EAI_NODATA` in glibc and in musl.
fn lookup_failure(text: String) -> FaultKind {
    const DEFINITE: [&str; 4] = [
        "Name or service not known",
        "No address associated with hostname",
        "Name does not resolve",
        "Name has no usable address",
    ];
    if DEFINITE.iter().any(|ending| text.ends_with(ending)) {
        FaultKind::NoSuchName
    } else {
        FaultKind::Unresolved(text)
    }
}

pub async fn tcp(endpoint: &Endpoint) -> Result<TcpStream, FaultKind> {
    let ips = resolve(&endpoint.host).await?;
    let addresses: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip, endpoint.port)).collect();
    let stream = connect_to_any(&addresses).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// A stream to a server outside the group. With `authorities`, even none, it is over TLS.
pub async fn outside(
    endpoint: &Endpoint,
    authorities: Option<&[Certificate]>,
) -> Result<Stream, FaultKind> {
    let tcp = tcp(endpoint).await?;
    let Some(authorities) = authorities else { return Ok(Box::new(tcp)) };
    let secured = tls::connect_outside(&endpoint.host, authorities, tcp).await;
    Ok(Box::new(secured.map_err(|error| FaultKind::Tls(tls::explain(&error)))?))
}

/// Tries the addresses in order. All but the last get a short timeout, so that an unreachable one,
/// such as an IPv6 record on an IPv4-only network, does not use up the caller's deadline.
async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, earlier) = addresses.split_last().ok_or(io::ErrorKind::AddrNotAvailable)?;
    for address in earlier {
        let attempt = tokio::time::timeout(EARLIER_ADDRESS_TIMEOUT, TcpStream::connect(address));
        if let Ok(Ok(stream)) = attempt.await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

pub async fn unix(path: &Path) -> Result<Stream, FaultKind> {
    match UnixStream::connect(path).await {
        Ok(stream) => Ok(Box::new(stream)),
        // The listen backlog is full: the listener accepts nothing. Wait for the caller's timeout.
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

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_silent_address_does_not_hide_the_next() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        // With its queue of one taken, a listener lets further requests go unanswered.
        let full = socket.listen(0).unwrap();
        let _queued = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();
        let open = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [full.local_addr().unwrap(), open.local_addr().unwrap()];
        let dial = async { Ok(connect_to_any(&addresses).await?) };
        let stream = within(Duration::from_secs(30), dial).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[1]);
    }
}
