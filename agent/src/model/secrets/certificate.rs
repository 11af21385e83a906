//! The facts of one X.509 certificate, version 1 included.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use base64ct::{Base64, Encoding};
use serde::{Deserialize, Serialize};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::rfc5280 as oids;
use x509_cert::der::{self, Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName};
use x509_cert::name::Name;
use x509_cert::time::Time;

use crate::model::password::sha256_hex;
use crate::model::{Host, Timestamp};

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Certificate {
    der: Arc<[u8]>,
    /// In hex, as `openssl x509 -serial` prints it.
    pub serial: String,
    pub subject: String,
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The DNS names and addresses that it is for; the common name if it lists none.
    pub names: Vec<String>,
    /// The DER of its SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    pub is_authority: bool,
    /// It has an Authority Key Identifier, which names the issuer's key and not only its name.
    pub names_issuer_key: bool,
    pub(super) max_path_length: Option<u8>,
    /// It has name constraints, or a critical extension that only a full verifier may judge.
    pub(super) restricted: bool,
    for_servers: bool,
    for_clients: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an X.509 certificate ({0})")]
pub struct BadCertificate(String);

/// What the issuer signed, and how.
pub(super) struct Signed<'a> {
    pub message: &'a [u8],
    pub algorithm: &'a [u8],
    pub signature: &'a [u8],
}

/// The `nsCertType` extension: long obsolete, but OpenSSL enforces it.
const NETSCAPE_TYPE: der::oid::ObjectIdentifier =
    der::oid::ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, BadCertificate> {
        Self::decode(der).map_err(|error| BadCertificate(error.to_string()))
    }

    fn decode(der: &[u8]) -> der::Result<Self> {
        let parsed = x509_cert::Certificate::from_der(der)?;
        let body = parsed.tbs_certificate();
        let time = |time: Time| Timestamp::from_seconds(time.to_unix_duration().as_secs());
        let serial = match body.serial_number().as_bytes() {
            [0, rest @ ..] if !rest.is_empty() => rest,
            all => all,
        };
        let mut certificate = Self {
            der: der.into(),
            serial: serial.iter().map(|byte| format!("{byte:02X}")).collect(),
            subject: body.subject().to_string(),
            issuer: body.issuer().to_string(),
            not_before: time(body.validity().not_before),
            not_after: time(body.validity().not_after),
            names: Vec::new(),
            public_key: body.subject_public_key_info().to_der()?,
            is_authority: false,
            names_issuer_key: false,
            max_path_length: None,
            restricted: false,
            for_servers: true,
            for_clients: true,
        };
        let mut may_sign_certificates = true;
        for extension in body.extensions().into_iter().flatten() {
            let value = extension.extn_value.as_bytes();
            match extension.extn_id {
                oids::ID_CE_SUBJECT_ALT_NAME => {
                    let listed = SubjectAltName::from_der(value)?.0;
                    certificate.names = listed.iter().filter_map(name_text).collect();
                }
                oids::ID_CE_BASIC_CONSTRAINTS => {
                    let constraints = BasicConstraints::from_der(value)?;
                    certificate.is_authority = constraints.ca;
                    certificate.max_path_length = constraints.path_len_constraint;
                }
                oids::ID_CE_EXT_KEY_USAGE => {
                    let usages = ExtendedKeyUsage::from_der(value)?.0;
                    certificate.for_servers &= usages.contains(&oids::ID_KP_SERVER_AUTH);
                    certificate.for_clients &= usages.contains(&oids::ID_KP_CLIENT_AUTH);
                }
                oids::ID_CE_KEY_USAGE => {
                    may_sign_certificates = KeyUsage::from_der(value)?.key_cert_sign();
                }
                NETSCAPE_TYPE => {
                    let bits = AnyRef::from_der(value)?.value().get(1).copied().unwrap_or(0);
                    certificate.for_clients &= bits & 0x84 != 0;
                    certificate.for_servers &= bits & 0x44 != 0;
                }
                oids::ID_CE_AUTHORITY_KEY_IDENTIFIER => certificate.names_issuer_key = true,
                oids::ID_CE_NAME_CONSTRAINTS => certificate.restricted = true,
                oids::ID_CE_CERTIFICATE_POLICIES => {}
                _ => certificate.restricted |= extension.critical,
            }
        }
        let is_old_root = body.extensions().is_none() && certificate.is_self_issued();
        certificate.is_authority = certificate.is_authority && may_sign_certificates || is_old_root;
        if certificate.names.is_empty() {
            certificate.names.extend(common_name(body.subject()));
        }
        Ok(certificate)
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    /// Whether a client that dials `host` accepts the names. A wildcard stands for one label.
    pub fn covers(&self, host: &Host) -> bool {
        self.names.iter().any(|name| match (name.strip_prefix("*."), host) {
            (Some(domain), Host::Name(host)) => {
                host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
            }
            _ => name.parse().as_ref() == Ok(host),
        })
    }

    pub fn allows(&self, usage: Usage) -> bool {
        match usage {
            Usage::Server => self.for_servers,
            Usage::Client => self.for_clients,
        }
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.not_before <= now && now <= self.not_after
    }

    pub fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// The start of its SHA-256 fingerprint.
    pub fn id(&self) -> String {
        format!("{:.16}", sha256_hex(&self.der))
    }

    pub(super) fn signed(&self) -> der::Result<Signed<'_>> {
        let mut reader = SliceReader::new(AnyRef::from_der(&self.der)?.value())?;
        Ok(Signed {
            message: reader.tlv_bytes()?,
            algorithm: reader.decode::<AnyRef<'_>>()?.value(),
            signature: reader.decode::<der::asn1::BitStringRef<'_>>()?.raw_bytes(),
        })
    }
}

fn name_text(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DnsName(name) => Some(name.as_str().escape_debug().to_string()),
        GeneralName::IpAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
            let v6 = <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from);
            v4.or(v6).ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}

fn common_name(subject: &Name) -> Option<String> {
    Some(subject.common_name().ok()??.value().escape_debug().to_string())
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

impl Eq for Certificate {}

impl fmt::Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.subject.is_empty() { self.names.first() } else { Some(&self.subject) };
        write!(f, "{} (serial {})", name.map_or("unnamed", String::as_str), self.serial)
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> Self {
        Base64::encode_string(&certificate.der)
    }
}

impl TryFrom<String> for Certificate {
    type Error = BadCertificate;

    fn try_from(text: String) -> Result<Self, BadCertificate> {
        Self::parse(&Base64::decode_vec(&text).map_err(|error| BadCertificate(error.to_string()))?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::cluster::seeded;
    use crate::model::secrets::testing::Authority;

    #[test]
    fn names_are_matched_as_clients_match_them() {
        let names = ["*.Redis.ns.svc", "redis.ns.svc", "10.0.0.7", "fd00::7"];
        let leaf = Authority::new("ca").issue_for(&names).chain.remove(0);
        for (host, covered) in [
            ("redis-0.redis.ns.svc", true),
            ("REDIS.ns.svc.", true),
            ("a.b.redis.ns.svc", false),
            ("redis-0", false),
            ("10.0.0.7", true),
            ("10.0.0.8", false),
            ("[fd00:0::7]", true),
            // The common name counts only when no other name is listed.
            ("leaf", false),
        ] {
            assert_eq!(leaf.covers(&host.parse().unwrap()), covered, "{host}");
        }
        let bare = Authority::new("ca").issue_for(&[]).chain.remove(0);
        assert!(bare.covers(&"leaf".parse().unwrap()));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_cut_certificate_is_an_error(length in 0usize..250) {
            let authority = Authority::new("ca");
            prop_assert!(Certificate::parse(&authority.certificate.der()[..length]).is_err());
        }
    }
}
