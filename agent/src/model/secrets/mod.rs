//! Certificates, passwords and users.

pub mod acl;
mod certificate;
pub mod chain;
mod guest;
mod material;
pub mod pem;
mod report;
mod staged;
#[cfg(test)]
pub mod testing;

pub use acl::User;
pub use certificate::{BadCertificate, Certificate, Usage};
pub use guest::{Guest, Passwordless};
pub use material::{Access, Identities, KeyPair, Start, TlsMaterial};
pub use report::{Arrival, CertificateSummary, Phase, Rotating, SecretsReport, Trust};
pub use staged::{
    HeldBack, Replaced, Secret, Staged, StagedAcl, StagedPassword, StagedTls, TlsFile,
};

pub use super::text::without_bom;
