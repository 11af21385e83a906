//! Opens an encrypted private key, in the two forms that `openssl` writes.
//!
//! The agent needs the key for its own TLS. The `pkcs8` crate reads only the newer form, and
//! brings some thirty crates with it.

use std::num::NonZeroU32;

use cbc::Decryptor;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};
use ring::pbkdf2;
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::{Decode, Tag, Tagged};
use zeroize::Zeroizing;

use crate::model::Password;
use crate::model::secrets::pem::Block;

/// This many PBKDF2 rounds take about a second.
const MAX_ROUNDS: u32 = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Locked {
    #[error("is encrypted")]
    NoPassphrase,
    #[error("does not open with the passphrase")]
    WrongPassphrase,
    #[error("is encrypted in a way that the agent cannot read")]
    Unsupported,
}

impl Locked {
    pub fn cure(self) -> &'static str {
        match self {
            Self::NoPassphrase => "set tls_key_passphrase_file",
            Self::WrongPassphrase => "correct the content of tls_key_passphrase_file",
            Self::Unsupported => "encrypt it again with `openssl pkcs8 -topk8 -v2 aes-256-cbc`",
        }
    }
}

/// Decrypts in place, and gives the length without the padding.
type Open = fn(key: &[u8], iv: &[u8], data: &mut [u8]) -> Option<usize>;

struct Cipher {
    name: &'static str,
    oid: &'static str,
    key_bytes: usize,
    open: Open,
}

const CIPHERS: [Cipher; 4] = [
    cipher::<Decryptor<aes::Aes128>>("AES-128-CBC", "2.16.840.1.101.3.4.1.2", 16),
    cipher::<Decryptor<aes::Aes192>>("AES-192-CBC", "2.16.840.1.101.3.4.1.22", 24),
    cipher::<Decryptor<aes::Aes256>>("AES-256-CBC", "2.16.840.1.101.3.4.1.42", 32),
    cipher::<Decryptor<des::TdesEde3>>("DES-EDE3-CBC", "1.2.840.113549.3.7", 24),
];

const fn cipher<C: KeyIvInit + BlockModeDecrypt>(
    name: &'static str,
    oid: &'static str,
    key_bytes: usize,
) -> Cipher {
    let open = |key: &[u8], iv: &[u8], data: &mut [u8]| {
        Some(C::new_from_slices(key, iv).ok()?.decrypt_padded::<Pkcs7>(data).ok()?.len())
    };
    Cipher { name, oid, key_bytes, open }
}

struct Encrypted {
    cipher: &'static Cipher,
    key: Zeroizing<Vec<u8>>,
    iv: Vec<u8>,
    data: Zeroizing<Vec<u8>>,
}

/// The key's DER. A key that is not encrypted passes through.
pub fn decrypt(block: Block, passphrase: Option<&Password>) -> Result<Password, Locked> {
    if block.encryption.is_none() && !block.label.starts_with("ENCRYPTED") {
        return Ok(Password::new(block.der.as_slice()));
    }
    let passphrase = passphrase.ok_or(Locked::NoPassphrase)?.expose();
    let encrypted = match &block.encryption {
        Some(header) => traditional(header, &block.der, passphrase),
        None => pkcs8(&block.der, passphrase),
    };
    let Encrypted { cipher, key, iv, mut data } = encrypted.ok_or(Locked::Unsupported)?;
    let length = (cipher.open)(&key, &iv, &mut data).ok_or(Locked::WrongPassphrase)?;
    data.truncate(length);
    // One wrong passphrase in 256 leaves valid padding, so the result must also parse as DER.
    fields(&data).map(|_| Password::new(data.as_slice())).ok_or(Locked::WrongPassphrase)
}

/// `DEK-Info: CIPHER,IV`, with the key from OpenSSL's `EVP_BytesToKey`.
fn traditional(header: &str, data: &[u8], passphrase: &[u8]) -> Option<Encrypted> {
    let (name, hex) = header.split_once(',')?;
    let cipher = CIPHERS.iter().find(|cipher| cipher.name.eq_ignore_ascii_case(name))?;
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let iv: Vec<u8> = hex.trim().as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    let salt = iv.get(..8)?;
    let round = |earlier: &[u8]| {
        Md5::new().chain_update(earlier).chain_update(passphrase).chain_update(salt).finalize()
    };
    let first = round(&[]);
    let mut key = Zeroizing::new([first, round(&first)].concat());
    key.truncate(cipher.key_bytes);
    Some(Encrypted { cipher, key, iv, data: Zeroizing::new(data.to_vec()) })
}

/// PBES2 with PBKDF2, as in RFC 8018.
fn pkcs8(der: &[u8], passphrase: &[u8]) -> Option<Encrypted> {
    let [scheme, data] = fields(der)?[..] else { return None };
    let (_, pbes2) = algorithm(scheme).filter(|(oid, _)| oid == "1.2.840.113549.1.5.13")?;
    let [derivation, encryption] = inside(pbes2?)?[..] else { return None };
    let (oid, iv) = algorithm(encryption)?;
    let cipher = CIPHERS.iter().find(|cipher| cipher.oid == oid)?;

    let (_, pbkdf2) = algorithm(derivation).filter(|(oid, _)| oid == "1.2.840.113549.1.5.12")?;
    let [salt, rounds, ref optional @ ..] = inside(pbkdf2?)?[..] else { return None };
    let rounds = NonZeroU32::new(rounds.decode_as().ok()?).filter(|it| it.get() <= MAX_ROUNDS)?;
    let hash = optional.iter().find(|field| field.tag() == Tag::Sequence);
    let hash = match hash.and_then(|hash| algorithm(*hash)).as_ref().map(|(oid, _)| oid.as_str()) {
        None | Some("1.2.840.113549.2.7") => pbkdf2::PBKDF2_HMAC_SHA1,
        Some("1.2.840.113549.2.9") => pbkdf2::PBKDF2_HMAC_SHA256,
        Some("1.2.840.113549.2.10") => pbkdf2::PBKDF2_HMAC_SHA384,
        Some("1.2.840.113549.2.11") => pbkdf2::PBKDF2_HMAC_SHA512,
        Some(_) => return None,
    };
    let mut key = Zeroizing::new(vec![0; cipher.key_bytes]);
    pbkdf2::derive(hash, rounds, salt.value(), passphrase, &mut key);
    let data = Zeroizing::new(data.value().to_vec());
    Some(Encrypted { cipher, key, iv: iv?.value().to_vec(), data })
}

fn fields(sequence: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    inside(AnyRef::from_der(sequence).ok()?)
}

fn inside(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    sequence.decode_as().ok()
}

/// An algorithm's identifier and parameters.
fn algorithm(sequence: AnyRef<'_>) -> Option<(String, Option<AnyRef<'_>>)> {
    let fields = inside(sequence)?;
    let oid: ObjectIdentifier = fields.first()?.decode_as().ok()?;
    Some((oid.to_string(), fields.get(1).copied()))
}

#[cfg(test)]
mod tests {
    use base64ct::{Base64, Encoding};

    use super::*;

    /// The Ed25519 key of 32 sevens, from `openssl pkcs8 -topk8 -v2 aes-256-cbc -iter 2000000`.
    const ENCRYPTED: &str = "\
        MIGcMFgGCSqGSIb3DQEFDTBLMCoGCSqGSIb3DQEFDDAdBAie0ffxmvYv+QIDHoSAMAwGCCqGSIb3DQIJBQAwHQYJ\
        YIZIAWUDBAEqBBCCi0BFZWEsMBsyiWvpYnGkBED+nnIjons/sZ8kj6hABmFOYIvEYxBWkaMxIOfPLc2tm/BOfbV1\
        c63aSuf/v80kIoM+s+u+k5jH0+B0Q7vcCY6H";
    const ROUNDS_AT: std::ops::Range<usize> = 45..48;

    #[test]
    fn a_key_may_ask_for_two_million_rounds_and_no_more() {
        let open = |rounds: u32| {
            let mut der = Base64::decode_vec(ENCRYPTED).unwrap();
            der[ROUNDS_AT].copy_from_slice(&rounds.to_be_bytes()[1..]);
            let label = "ENCRYPTED PRIVATE KEY".into();
            let block = Block { label, encryption: None, der: der.into() };
            decrypt(block, Some(&Password::new("passphrase")))
        };
        assert!(open(2_000_000).unwrap().expose().ends_with(&[7; 32]));
        assert_eq!(open(2_000_001).unwrap_err(), Locked::Unsupported);
    }
}
