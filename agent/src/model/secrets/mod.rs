//! Certificates, passwords and users.

pub mod acl;
mod certificate;
pub mod chain;
mod material;
pub mod pem;
mod report;
mod staged;
#[cfg(test)]
pub mod testing;

pub use acl::User;
pub use certificate::{BadCertificate, Certificate, Usage};
pub use material::{Access, Identities, KeyPair, Start, TlsMaterial};
pub use report::{Arrival, CertificateSummary, Phase, Rotating, SecretsReport, Trust};
pub use staged::{
    HeldBack, Replaced, Secret, Staged, StagedAcl, StagedPassword, StagedTls, TlsFile,
};

/// Drops the mark that some editors put at the start of a file.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

/// Lines that end in LF, CRLF or CR. Joined files can each start with a byte order mark.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.flat_map(|line| line.split(|&byte| byte == b'\r')).map(without_bom)
}
