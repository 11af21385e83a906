//! Verifies a server's certificate. The rustls verifier rejects some kinds that Redis users have.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};

use crate::model::Timestamp;
use crate::model::secrets::{Certificate, Usage, chain};

#[derive(Debug)]
pub enum Expect {
    SignedBy {
        authorities: Vec<Certificate>,
        verify_names: bool,
    },
    /// For a server outside the group: a public authority or one of these, and the right name.
    PublicOr {
        authorities: Vec<Certificate>,
        public: Arc<WebPkiServerVerifier>,
    },
    CallerCompares,
}

/// In both `Expect` modes, it verifies the handshake's signature against the leaf's key.
#[derive(Debug)]
pub struct Verifier {
    expect: Expect,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug, thiserror::Error)]
#[error("{certificate} is for {names}, and not for {host}")]
pub struct WrongName {
    certificate: String,
    names: String,
    host: String,
}

impl Verifier {
    pub fn new(expect: Expect, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { expect, algorithms }
    }
}

fn refusal(reason: impl std::error::Error + Send + Sync + 'static) -> Error {
    CertificateError::Other(OtherError(Arc::new(reason))).into()
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::parse(der).map_err(refusal)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (authorities, verify_names) = match &self.expect {
            Expect::CallerCompares => return Ok(ServerCertVerified::assertion()),
            Expect::SignedBy { authorities, verify_names } => (authorities, *verify_names),
            Expect::PublicOr { authorities, public } => {
                match public.verify_server_cert(leaf, intermediates, name, ocsp_response, now) {
                    Err(_) if !authorities.is_empty() => (authorities, true),
                    verdict => return verdict,
                }
            }
        };
        let leaf = parse(leaf)?;
        let mut sent = vec![leaf.clone()];
        sent.extend(intermediates.iter().flat_map(parse));
        let now = Timestamp::from_seconds(now.as_secs());
        chain::verify(&sent, authorities, Usage::Server, now).map_err(refusal)?;
        let host = name.to_str().into_owned();
        if verify_names && !host.parse().is_ok_and(|host| leaf.covers(&host)) {
            let (certificate, names) = (leaf.to_string(), leaf.names.join(", "));
            return Err(refusal(WrongName { certificate, names, host }));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let ways = schemes.flat_map(|(_, ways)| *ways);
        if chain::signature_holds(ways, &parse(leaf)?.public_key, message, signed.signature()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(leaf)?.public_key.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
