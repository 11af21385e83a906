//! Certificates for unit tests.

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer};

use super::{Certificate, Identities, KeyPair, Secret, TlsMaterial};
use crate::model::{Password, Timestamp};

/// 1 January 2030.
pub const NOW: Timestamp = Timestamp(1_893_456_000_000);

pub struct Authority {
    pub certificate: Certificate,
    issuer: Issuer<'static, rcgen::KeyPair>,
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self::with(name, |_| {})
    }

    pub fn with(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        Self::make(name, None, change)
    }

    pub fn subordinate(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        Self::make(name, Some(self), change)
    }

    fn make(name: &str, above: Option<&Self>, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        let key = rcgen::KeyPair::generate().unwrap();
        let signed = match above {
            Some(above) => params.signed_by(&key, &above.issuer),
            None => params.self_signed(&key),
        };
        let certificate = Certificate::parse(signed.unwrap().der()).unwrap();
        Self { certificate, issuer: Issuer::new(params, key) }
    }

    pub fn issue(&self) -> KeyPair {
        self.issue_with(|_| {})
    }

    pub fn issue_for(&self, names: &[&str]) -> KeyPair {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let names = CertificateParams::new(names).unwrap().subject_alt_names;
        self.issue_with(|leaf| leaf.subject_alt_names = names)
    }

    pub fn issue_with(&self, change: impl FnOnce(&mut CertificateParams)) -> KeyPair {
        let mut params = named("leaf");
        params.use_authority_key_identifier_extension = true;
        params.subject_alt_names = vec![rcgen::SanType::DnsName("redis.test".try_into().unwrap())];
        change(&mut params);
        let key = rcgen::KeyPair::generate().unwrap();
        let leaf = Certificate::parse(params.signed_by(&key, &self.issuer).unwrap().der()).unwrap();
        KeyPair { chain: vec![leaf], key: Secret(Password::new(key.serialize_der())) }
    }

    /// A fresh leaf, with this CA as the only one trusted.
    pub fn material(&self) -> TlsMaterial {
        TlsMaterial {
            identities: Identities { server: self.issue(), client: None },
            authorities: vec![self.certificate.clone()],
        }
    }
}
