//! Secret bytes that cannot be printed by accident.

use std::fmt;

use ring::digest::{SHA256, digest};
use zeroize::Zeroizing;

#[derive(Clone)]
pub struct Password(Zeroizing<Vec<u8>>);

impl Password {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The form that ACL rules take after `#`. It allows offline guessing, so it is a secret too.
    pub fn acl_hash(&self) -> String {
        sha256_hex(&self.0)
    }
}

/// Compares digests, so that the time taken says nothing about the bytes.
impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        digest(&SHA256, &self.0).as_ref() == digest(&SHA256, &other.0).as_ref()
    }
}

impl Eq for Password {}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(***)")
    }
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
