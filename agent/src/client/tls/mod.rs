//! TLS towards servers and agents, and for the agent's own HTTP port.

mod explain;
mod verify;

use std::io;
use std::sync::Arc;

use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::{Acceptor, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, server};

pub use self::explain::{HUNG_UP, explain};
use self::verify::{Expect, Verifier};
use crate::model::secrets::{Certificate, KeyPair, TlsMaterial, Usage, chain};
use crate::model::{Cause, Host, Problem};
use crate::store::clock;

/// Sessions are never resumed, so every handshake shows the certificate that is served now.
/// The caller sets the deadline for a handshake.
#[derive(Clone)]
pub struct Tls {
    peers: Arc<ClientConfig>,
    own: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    /// For a client that offers none of `QUICK_GROUPS`.
    server_with_p384: Arc<ServerConfig>,
}

/// These key exchange groups take a tenth of the CPU time of P-384.
const QUICK_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

#[expect(deprecated, reason = "post-quantum key exchange needs the far larger aws-lc-rs")]
pub fn provider() -> Arc<CryptoProvider> {
    // The ClientHello carries a key share for the first group. With the default, P-384, OpenSSL
    // asks for a second ClientHello.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

impl Tls {
    pub fn new(material: &TlsMaterial, verify_names: bool) -> Result<Self, Problem> {
        let provider = provider();
        let identities = &material.identities;
        let served = resolver(&identities.server)?;
        let outgoing = match &identities.client {
            Some(pair) => resolver(pair)?,
            None => served.clone(),
        };
        // Send no invalid client certificate: a server refuses it even where one is optional.
        let (sent, trusted) = (&identities.outgoing().chain, &material.authorities);
        let acceptable = chain::verify(sent, trusted, Usage::Client, clock::now()).is_ok();

        let client = |expect| {
            let verifier = Verifier::new(expect, provider.signature_verification_algorithms);
            let builder = ClientConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .map_err(unusable)?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier));
            let mut config = if acceptable {
                builder.with_client_cert_resolver(outgoing.clone())
            } else {
                builder.with_no_client_auth()
            };
            config.resumption = Resumption::disabled();
            Ok::<_, Problem>(Arc::new(config))
        };
        let peers = client(Expect::SignedBy { authorities: trusted.clone(), verify_names })?;
        let own = client(Expect::CallerCompares)?;

        let server = |provider| {
            let mut config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .map_err(unusable)?
                .with_no_client_auth()
                .with_cert_resolver(served.clone());
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok::<_, Problem>(Arc::new(config))
        };
        let mut quick = (*provider).clone();
        quick.kx_groups.retain(|group| QUICK_GROUPS.contains(&group.name()));
        Ok(Self { peers, own, server: server(quick.into())?, server_with_p384: server(provider)? })
    }

    /// Verifies the peer against the CA, and against `host` if names are checked.
    pub async fn connect_peer(
        &self,
        host: &Host,
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.peers.clone()).connect(server_name(host)?, tcp).await
    }

    /// For this pod's own port only. It proves that the server holds the key of the leaf that it
    /// presents, and leaves it to the caller to compare that leaf with the expected one.
    pub async fn connect_own(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::from(tcp.peer_addr()?.ip());
        TlsConnector::from(self.own.clone()).connect(name, tcp).await
    }

    /// Enables P-384 only if the client needs it, as rustls picks it whenever both sides have it.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), tcp).await?;
        let offered = start.client_hello().named_groups().unwrap_or_default();
        let is_quick = offered.iter().any(|group| QUICK_GROUPS.contains(group));
        start
            .into_stream(if is_quick { &self.server } else { &self.server_with_p384 }.clone())
            .await
    }
}

/// For a server outside the group, such as an object store. Its certificate must name `host`, and
/// come from a public authority or one of `authorities`. The public ones are built in, because the
/// agent's image has none.
pub async fn connect_outside(
    host: &Host,
    authorities: &[Certificate],
    tcp: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let (provider, roots) = (provider(), webpki_roots::TLS_SERVER_ROOTS.to_vec());
    let public = WebPkiServerVerifier::builder_with_provider(
        RootCertStore { roots }.into(),
        provider.clone(),
    );
    let public = public.build().map_err(io::Error::other)?;
    let expect = Expect::PublicOr { authorities: authorities.to_vec(), public };
    let verifier = Verifier::new(expect, provider.signature_verification_algorithms);
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    TlsConnector::from(Arc::new(config)).connect(server_name(host)?, tcp).await
}

fn server_name(host: &Host) -> io::Result<ServerName<'static>> {
    match host {
        Host::Ip(ip) => Ok(ServerName::from(*ip)),
        Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other),
    }
}

/// Avoids the usual rustls constructors, which parse the leaf and reject X.509 version 1.
fn resolver(pair: &KeyPair) -> Result<Arc<SingleCertAndKey>, Problem> {
    let key =
        pair.signing_key().ok_or_else(|| unusable("the private key is of an unknown kind"))?;
    let chain = pair.chain.iter().map(|step| CertificateDer::from(step.der().to_vec())).collect();
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

fn unusable(error: impl std::fmt::Display) -> Problem {
    let cure = "use an RSA key of 2048 to 4096 bits, P-256, P-384 or Ed25519";
    Problem::new(Cause::TlsUnusable, format!("the agent cannot set up TLS: {error}"), cure)
}
