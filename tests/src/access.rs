//! How a client reaches a server: TLS or not, what it trusts, and who it logs in as.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::NamedGroup;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};

use crate::{Connection, Leaf};

#[derive(Clone, Debug)]
pub struct Access {
    pub tls: bool,
    /// The CAs, in PEM, that the chain and the name are checked against. `None` checks nothing.
    pub trusted: Option<String>,
    pub identity: Option<Leaf>,
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    /// For connecting, and for each read and write.
    pub timeout: Duration,
}

pub(crate) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

impl Default for Access {
    /// Plaintext and anonymous.
    fn default() -> Self {
        let timeout = Duration::from_secs(15);
        Self { tls: false, trusted: None, identity: None, user: None, password: None, timeout }
    }
}

impl Access {
    pub fn plaintext(self) -> Self {
        Self { tls: false, ..self }
    }

    pub fn trusting(self, pem: impl Into<String>) -> Self {
        Self { tls: true, trusted: Some(pem.into()), ..self }
    }

    /// For certificates that a stock rustls client refuses.
    pub fn unverified(self) -> Self {
        Self { tls: true, trusted: None, ..self }
    }

    pub fn presenting(self, leaf: &Leaf) -> Self {
        Self { identity: Some(leaf.clone()), ..self }
    }

    pub fn anonymous(self) -> Self {
        Self { user: None, password: None, ..self }
    }

    pub fn with_password(self, password: impl AsRef<[u8]>) -> Self {
        Self { password: Some(password.as_ref().into()), ..self }
    }

    pub fn with_user(self, user: &str, password: impl AsRef<[u8]>) -> Self {
        Self { user: Some(user.into()), ..self.with_password(password) }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects to `host:port` and logs in.
    pub fn connect(&self, address: &str) -> Result<Connection> {
        let connection = self.open(address).and_then(|stream| Connection::log_in(stream, self));
        connection.with_context(|| format!("connect to {address}"))
    }

    /// The same trust and identity, for the clients of redis-rs.
    pub fn certificates(&self) -> redis::TlsCertificates {
        let pair = |leaf: &Leaf| redis::ClientTlsConfig {
            client_cert: leaf.cert.clone().into(),
            client_key: leaf.key.clone().into(),
        };
        redis::TlsCertificates {
            client_tls: self.identity.as_ref().map(pair),
            root_cert: self.trusted.clone().map(String::into_bytes),
        }
    }

    pub(crate) fn open(&self, address: &str) -> Result<Box<dyn Stream>> {
        Ok(if self.tls {
            Box::new(self.handshake(address)?)
        } else {
            Box::new(self.dial(address)?)
        })
    }

    fn dial(&self, address: &str) -> Result<TcpStream> {
        let target = address.to_socket_addrs()?.next().context("the name has no address")?;
        let socket = TcpStream::connect_timeout(&target, self.timeout)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    fn handshake(&self, address: &str) -> Result<StreamOwned<ClientConnection, TcpStream>> {
        self.handshake_by(address, provider())
    }

    fn handshake_by(
        &self,
        address: &str,
        provider: CryptoProvider,
    ) -> Result<StreamOwned<ClientConnection, TcpStream>> {
        let (host, _) = address.rsplit_once(':').context("the address has no port")?;
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let mut session = ClientConnection::new(Arc::new(self.tls_config(provider)?), name)?;
        let mut socket = self.dial(address)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket).context("TLS handshake")?;
        }
        Ok(StreamOwned::new(session, socket))
    }

    fn tls_config(&self, provider: CryptoProvider) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let builder = match &self.trusted {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem)?);
                builder.with_root_certificates(roots)
            }
            None => builder.dangerous().with_custom_certificate_verifier(Arc::new(Any)),
        };
        let Some(leaf) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(leaf.key.as_bytes())?;
        Ok(builder.with_client_auth_cert(certificates(&leaf.cert)?, key)?)
    }
}

/// The DER of the leaf that `host:port` presents at a new handshake, valid or not.
pub fn served_certificate(address: &str) -> Result<Vec<u8>> {
    let stream = Access::default().unverified().handshake(address)?;
    let leaf = stream.conn.peer_certificates().and_then(<[_]>::first);
    Ok(leaf.context("no certificate was presented")?.to_vec())
}

/// The key exchange that `host:port` picks from those `offered`.
pub fn key_exchange(
    address: &str,
    offered: &[&'static dyn SupportedKxGroup],
) -> Result<NamedGroup> {
    let provider = CryptoProvider { kx_groups: offered.to_vec(), ..provider() };
    let access = Access::default().unverified();
    let stream = access.handshake_by(address, provider)?;
    Ok(stream.conn.negotiated_key_exchange_group().context("no keys were exchanged")?.name())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
fn provider() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    // As most clients offer them. The default leads with P-384, which is slow.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    CryptoProvider { kx_groups, ..default_provider() }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?)
}

/// Accepts every certificate, so that a test can look at a bad one.
#[derive(Debug)]
struct Any;

impl ServerCertVerifier for Any {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_tls13_signature(message, cert, signed)
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
