//! Certificates, passwords and users.

pub mod acl;
mod certificate;
pub mod chain;
pub mod guest;
mod material;
pub mod pem;
mod staged;
#[cfg(test)]
pub mod testing;

pub use super::text::without_bom;
pub use acl::User;
pub use certificate::{Certificate, Usage};
pub use guest::{Guest, Passwordless};
pub use material::{Credentials, Identities, KeyPair, StartupSecrets, TlsMaterial};
pub use staged::{
    HeldBack, Replaced, Secret, Staged, StagedAcl, StagedPassword, StagedTls, TlsFile,
};
