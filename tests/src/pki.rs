//! Certificate authorities and leaves.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Ca {
    issuer: Arc<CertifiedIssuer<'static, KeyPair>>,
    /// What its leaves cover.
    names: Vec<String>,
}

/// A certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub cert: String,
    pub key: String,
}

impl Ca {
    pub fn new(names: Vec<String>) -> Self {
        let issuer = CertifiedIssuer::self_signed(ca_params(), p256_key());
        Self { issuer: Arc::new(issuer.unwrap()), names }
    }

    /// A CA under this one. Append its `pem` to a leaf's `cert` to make the chain.
    pub fn intermediate(&self) -> Self {
        let key = p256_key();
        let issuer = CertifiedIssuer::signed_by(ca_params(), key, &**self.issuer).unwrap();
        Self { issuer: Arc::new(issuer), names: self.names.clone() }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A new P-256 leaf for server and client use, good for 90 days and for every pod of the lab.
    pub fn leaf(&self) -> Leaf {
        self.leaf_with(|_| {})
    }

    pub fn leaf_for(&self, names: &[&str]) -> Leaf {
        let names = names.iter().map(|name| name.to_string()).collect();
        Self { names, ..self.clone() }.leaf()
    }

    pub fn leaf_valid(&self, from: SystemTime, until: SystemTime) -> Leaf {
        self.leaf_with(|params| (params.not_before, params.not_after) = (from.into(), until.into()))
    }

    pub fn leaf_with(&self, change: impl FnOnce(&mut CertificateParams)) -> Leaf {
        let mut params = params("leaf", self.names.clone(), 90);
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        change(&mut params);
        let key = p256_key();
        let cert = params.signed_by(&key, &**self.issuer).unwrap();
        Leaf { cert: cert.pem(), key: key.serialize_pem() }
    }

    /// A leaf that rcgen cannot make. `script` runs in a directory that holds `ca.crt`, `ca.key`
    /// and `ext.cnf` (the usual names and usages), and leaves `tls.crt` and `tls.key` there.
    pub fn leaf_by_script(&self, script: &str) -> Leaf {
        let dir = tempfile::tempdir().unwrap();
        let typed = |name: &String| match name.parse::<std::net::IpAddr>() {
            Ok(_) => format!("IP:{name}"),
            Err(_) => format!("DNS:{name}"),
        };
        let names = self.names.iter().map(typed).collect::<Vec<_>>().join(",");
        let extensions =
            format!("subjectAltName={names}\nextendedKeyUsage=serverAuth,clientAuth\n");
        for (name, text) in
            [("ca.crt", self.pem()), ("ca.key", self.key_pem()), ("ext.cnf", extensions)]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let run = Command::new("sh").args(["-ec", script]).current_dir(&dir).output().unwrap();
        assert!(run.status.success(), "{script}\n{}", String::from_utf8_lossy(&run.stderr));
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        Leaf { cert: read("tls.crt"), key: read("tls.key") }
    }

    pub fn rsa_leaf(&self) -> Leaf {
        self.leaf_by_script(
            "openssl req -newkey rsa:2048 -nodes -keyout tls.key -subj /CN=leaf |
             openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 90 \
               -extfile ext.cnf -out tls.crt",
        )
    }
}

impl Leaf {
    /// To compare with [`crate::served_certificate`].
    pub fn der(&self) -> Vec<u8> {
        CertificateDer::from_pem_slice(self.cert.as_bytes()).unwrap().to_vec()
    }
}

fn p256_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn ca_params() -> CertificateParams {
    let mut params = params("CA", Vec::new(), 3650);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

fn params(kind: &str, names: Vec<String>, days: u32) -> CertificateParams {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let mut params = CertificateParams::new(names).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("test {kind} {serial}"));
    params.serial_number = Some(serial.into());
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    params
}
