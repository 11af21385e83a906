//! Tells an encrypted private key from a plain one.

use crate::model::password::Password;
use crate::model::secrets::pem::Block;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("is encrypted")]
pub struct Locked;

impl Locked {
    pub fn cure(self) -> &'static str {
        "mount it unencrypted"
    }
}

pub fn decrypt(block: Block, _passphrase: Option<&Password>) -> Result<Password, Locked> {
    let plain = block.encryption.is_none() && !block.label.starts_with("ENCRYPTED");
    plain.then(|| Password::new(block.der.as_slice())).ok_or(Locked)
}
