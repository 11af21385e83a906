//! Why a call to a server or an agent did not give an answer.

use std::fmt::Display;
use std::time::Duration;

pub const FULL: &str = "max number of clients";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{target} {kind}")]
pub struct Fault {
    pub target: String,
    pub kind: FaultKind,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// The lookup failed or timed out, which says nothing about the host.
    #[error("has no address ({0})")]
    Unresolved(String),
    /// The resolver answered that the name has no address.
    #[error("has no address (no such name)")]
    NoSuchName,
    /// The one fault that proves that no server runs at an address.
    #[error("is not listening")]
    Closed,
    /// The call timed out. The server may still run the command.
    #[error("did not answer within {0:?}")]
    Silent(Duration),
    /// The connection failed. The server may have run the command.
    #[error("cannot be reached ({0})")]
    Dropped(String),
    #[error("failed TLS ({0})")]
    Tls(String),
    #[error("refused the password")]
    Auth,
    /// An error reply; `code` is its first word.
    #[error("answered {code} {message}")]
    Reply { code: String, message: String },
    #[error("gave an unexpected answer ({0})")]
    Malformed(String),
}

/// Why a member, an agent or a Sentinel gave no usable answer.
///
/// Invariant: only `NotListening` proves that a server is down. All others leave open that it runs,
/// holds data and takes writes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("is not running")]
    NotListening,
    /// Its pod is probably gone, but DNS also drops the name of a pod that is not ready.
    #[error("has no address in DNS")]
    NoSuchName,
    #[error("is loading its data")]
    Loading,
    /// Something else answered at its address.
    #[error("{0}")]
    Foreign(String),
    #[error("{0}")]
    Unknown(String),
}

impl Unreachable {
    pub fn stranger() -> Self {
        Self::Foreign("has an address at which another pod answers".into())
    }
}

impl From<Fault> for Unreachable {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::Closed => Self::NotListening,
            FaultKind::NoSuchName => Self::NoSuchName,
            _ if fault.says("LOADING") => Self::Loading,
            kind => Self::Unknown(kind.to_string()),
        }
    }
}

/// Treats an error reply that contains `text` as success, for work that is already done.
pub fn ignore_reply(text: &str, result: Result<(), Fault>) -> Result<(), Fault> {
    result.or_else(|fault| if fault.says(text) { Ok(()) } else { Err(fault) })
}

impl Fault {
    pub fn new(target: impl Display, kind: FaultKind) -> Self {
        Self { target: target.to_string(), kind }
    }

    /// See [`FaultKind::proves_absent`].
    pub fn proves_absent(&self) -> bool {
        self.kind.proves_absent()
    }

    /// Whether the server said that it has reached `maxclients`.
    pub fn is_full(&self) -> bool {
        self.says(FULL)
    }

    /// Whether the server replied with an error whose code or message holds `text`.
    pub fn says(&self, text: &str) -> bool {
        matches!(&self.kind, FaultKind::Reply { code, message } if code == text || message.contains(text))
    }
}

impl FaultKind {
    /// Whether the connection was refused or the DNS name does not exist. A timeout proves nothing.
    ///
    /// A server can outlive its name, as when DNS drops a pod that is not ready. So a step that
    /// could overwrite that server's data must ask for `Closed`.
    pub fn proves_absent(&self) -> bool {
        matches!(self, Self::Closed | Self::NoSuchName)
    }

    /// Takes an error reply without its leading `-`.
    pub fn reply(line: &str) -> Self {
        let (code, message) = line.split_once(' ').unwrap_or((line, ""));
        // These two replies go on to echo the command's arguments, passwords included.
        let echo = [", with args beginning with", " modifier '"]
            .iter()
            .filter_map(|s| message.find(s))
            .min();
        let message = echo.map_or(message, |start| &message[..start]);
        Self::Reply { code: code.to_owned(), message: message.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn echoed_arguments_are_cut_from_a_reply() {
        for line in [
            "ERR unknown command 'config', with args beginning with: 'set' 'masterauth' 'hunter2'",
            "ERR Error in ACL SETUSER modifier '>hunter2': Syntax error",
        ] {
            let shown = FaultKind::reply(line).to_string();
            assert!(shown.starts_with("answered ERR ") && !shown.contains("hunter2"), "{shown}");
        }
    }
}
