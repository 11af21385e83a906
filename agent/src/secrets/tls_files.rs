//! From the bytes of the mounted TLS files to certificates and matching keys.

use std::path::Path;

use zeroize::Zeroizing;

use super::decrypt::decrypt;
use super::{sources, validate};
use crate::model::secrets::pem::{self, BadPem, Block};
use crate::model::secrets::{Certificate, Identities, KeyPair, Secret, TlsMaterial};
use crate::model::{
    Cause, KeyPairFiles, Password, Problem, SecretSource, Timestamp, TlsSettings, Topology,
};

/// One reading of all the files. Two are equal if nothing changed between them.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsFiles {
    server: PairBytes,
    client: Option<PairBytes>,
    /// An error is kept for later, because some servers need no CA file.
    authorities: Result<Zeroizing<Vec<u8>>, Problem>,
    passphrase: Option<Password>,
}

#[derive(Clone, PartialEq, Eq)]
struct PairBytes {
    certificate: Zeroizing<Vec<u8>>,
    key: Zeroizing<Vec<u8>>,
}

impl TlsFiles {
    pub fn read(tls: &TlsSettings) -> Result<Self, Problem> {
        let pair = |files: &KeyPairFiles| {
            Ok::<_, Problem>(PairBytes {
                certificate: sources::read_file("the TLS certificate", &files.cert_file)?,
                key: sources::read_file("the TLS key", &files.key_file)?,
            })
        };
        let passphrase = tls.key_passphrase_file.clone().map(SecretSource::File);
        Ok(Self {
            server: pair(&tls.identity)?,
            client: tls.client_identity.as_ref().map(pair).transpose()?,
            authorities: sources::read_file("the CA file", &tls.ca_file),
            passphrase: passphrase
                .map(|it| sources::password("the passphrase", &it))
                .transpose()?,
        })
    }

    /// Reads until two reads agree, so that all files come from the same version of a Secret.
    pub fn read_steady(tls: &TlsSettings) -> Result<Self, Problem> {
        let mut reading = Self::read(tls);
        for _ in 0..4 {
            let earlier = std::mem::replace(&mut reading, Self::read(tls));
            if earlier == reading {
                break;
            }
        }
        reading
    }

    /// Parses and validates. `before` is what the files would replace.
    pub fn load(
        &self,
        tls: &TlsSettings,
        topology: Topology,
        before: Option<&TlsMaterial>,
        now: Timestamp,
    ) -> Result<TlsMaterial, Problem> {
        let material = self.parse(tls)?;
        if let Err(problem) = self.authorities(tls) {
            let needed = validate::needs_authority(tls, topology, before);
            if needed || !matches!(problem.cause, Cause::FileMissing | Cause::FileEmpty) {
                return Err(problem);
            }
        }
        validate::check(&material, tls, topology, before, now).map(|()| material)
    }

    /// Parses the files without validating the certificates.
    pub fn parse(&self, tls: &TlsSettings) -> Result<TlsMaterial, Problem> {
        let client = self.client.as_ref().zip(tls.client_identity.as_ref());
        let identities = Identities {
            server: self.key_pair(&self.server, &tls.identity)?,
            client: client.map(|(bytes, files)| self.key_pair(bytes, files)).transpose()?,
        };
        Ok(TlsMaterial { identities, authorities: self.authorities(tls).unwrap_or_default() })
    }

    fn authorities(&self, tls: &TlsSettings) -> Result<Vec<Certificate>, Problem> {
        certificates(self.authorities.as_ref().map_err(Problem::clone)?, &tls.ca_file)
    }

    fn key_pair(&self, bytes: &PairBytes, files: &KeyPairFiles) -> Result<KeyPair, Problem> {
        let (cert_file, key_file) = (files.cert_file.display(), files.key_file.display());
        let chain = certificates(&bytes.certificate, &files.cert_file)?;
        let block = blocks(&bytes.key, &files.key_file, "PRIVATE KEY")?.swap_remove(0);
        let key = decrypt(block, self.passphrase.as_ref()).map_err(|error| {
            Problem::new(Cause::KeyEncrypted, format!("{key_file} {error}"), error.cure())
        })?;
        let pair = KeyPair { chain, key: Secret(key) };
        let signer = pair.signing_key().ok_or_else(|| {
            let detail =
                format!("{key_file} holds a kind or size of key that the agent cannot use");
            let cure = "use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519";
            Problem::new(Cause::KeyUnsupported, detail, cure)
        })?;
        let public = signer.public_key();
        let matches = |it: &Certificate| public.as_deref() == Some(it.public_key.as_slice());
        match pair.chain.iter().position(matches) {
            Some(0) => Ok(pair),
            Some(_) => Err(Problem::new(
                Cause::ChainOutOfOrder,
                format!("the certificate of {key_file} is not the first in {cert_file}"),
                "put the leaf first, then its issuers",
            )),
            None => Err(Problem::new(
                Cause::KeyMismatch,
                format!("{key_file} is not the key of the certificate in {cert_file}"),
                "mount the key that the certificate was issued for",
            )),
        }
    }
}

/// The certificates of a CA file. `what` names the file's job.
pub fn read_authorities(what: &str, path: &Path) -> Result<Vec<Certificate>, Problem> {
    certificates(&sources::read_file(what, path)?, path)
}

fn certificates(bytes: &[u8], path: &Path) -> Result<Vec<Certificate>, Problem> {
    let parse = |(place, block): (usize, Block)| {
        Certificate::parse(&block.der).map_err(|error| {
            let detail = format!("certificate {place} in {} is {error}", path.display());
            Problem::new(Cause::CertificateInvalid, detail, "issue or copy it again")
        })
    };
    (1..).zip(blocks(bytes, path, "CERTIFICATE")?).map(parse).collect()
}

/// The blocks whose label ends in `kind`: at least one.
fn blocks(bytes: &[u8], path: &Path, kind: &str) -> Result<Vec<Block>, Problem> {
    let mut blocks = pem::parse(bytes).map_err(|error| {
        let cure = match error {
            BadPem::Der => {
                "convert it with `openssl x509 -inform der` or `openssl pkey -inform der`"
            }
            BadPem::EncodedTwice => {
                "encode it once in a Secret's data, or not at all in stringData"
            }
            BadPem::Utf16 => "save it as UTF-8",
            _ => "mount the whole PEM file",
        };
        let cause = if error == BadPem::Empty { Cause::FileEmpty } else { Cause::PemInvalid };
        Problem::new(cause, format!("{} {error}", path.display()), cure)
    })?;
    blocks.retain(|block| block.label.ends_with(kind));
    if blocks.is_empty() {
        let detail = format!("{} has no {kind} block", path.display());
        return Err(Problem::new(
            Cause::PemInvalid,
            detail,
            "check that the files are not mixed up",
        ));
    }
    Ok(blocks)
}
