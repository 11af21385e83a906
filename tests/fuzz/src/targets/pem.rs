//! PEM, and the certificates and keys in it. The bytes are also tried as DER.

use redis_agent::internals::model::secrets::{Certificate, Usage, chain, pem};
use redis_agent::internals::model::{Password, Timestamp};
use redis_agent::internals::secrets::decrypt::decrypt;

/// The PKCS#8 wrapping of a key: PBES2, one round of PBKDF2, AES-128-CBC.
const WRAPPED_KEY: &[u8] = b"\x30\x5c\x30\x48\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d\x30\x3b\
    \x30\x1a\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0c\x30\x0d\x04\x08saltsalt\x02\x01\x01\
    \x30\x1d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x01\x02\x04\x10sixteen bytes iv\
    \x04\x10one cipher block";

pub fn seeds() -> Vec<Vec<u8>> {
    // Ed25519 signs without randomness, so the seeds are the same on every run.
    let pkcs8 =
        [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[7; 32]];
    let key = rcgen::KeyPair::try_from(pkcs8.concat()).unwrap();
    let mut params = rcgen::CertificateParams::new(["*.a.test".into(), "::1".into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(1));
    params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = params.self_signed(&key).unwrap();
    let traditional = "-----BEGIN EC PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\
        DEK-Info: DES-EDE3-CBC,0011223344556677\n\nAAAAAAAAAAA=\n-----END EC PRIVATE KEY-----\n";
    vec![
        certificate.pem().into(),
        certificate.der().to_vec(),
        traditional.into(),
        WRAPPED_KEY.into(),
    ]
}

pub fn check(bytes: &[u8]) {
    let mut wrapped = Vec::new();
    pem::append(&mut wrapped, "ENCRYPTED PRIVATE KEY", bytes);
    let mut blocks = pem::parse(&wrapped).unwrap();
    assert!(blocks.len() == 1 && *blocks[0].der == bytes);

    blocks.extend(pem::parse(bytes).unwrap_or_default());
    let certificates: Vec<_> = blocks.iter().flat_map(|it| Certificate::parse(&it.der)).collect();
    for certificate in &certificates {
        let shown = format!("{certificate} {} {}", certificate.issuer, certificate.names.concat());
        assert!(!shown.contains(|c: char| c.is_ascii_control()), "{shown:?}");
    }
    let now = Timestamp::from_seconds(1_900_000_000);
    assert!(chain::verify(&certificates, &[], Usage::Server, now).is_err());
    if let Ok(rests_on) = chain::verify(&certificates, &certificates, Usage::Server, now) {
        assert!(rests_on.last().is_some_and(|root| root.is_self_issued()));
    }
    for block in blocks {
        let (der, is_sealed) = (block.der.clone(), block.encryption.is_some());
        if let Ok(key) = decrypt(block, Some(&Password::new("passphrase"))) {
            assert!(!is_sealed || key.expose() != *der);
        }
    }
}
