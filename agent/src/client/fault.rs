//! Why a call to a server or an agent did not give an answer.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use redis::RedisError;

use super::tls;

const FULL: &str = "max number of clients";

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
    /// The command may still run.
    #[error("did not answer within {0:?}")]
    Silent(Duration),
    /// The command may have run.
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
    /// Whether there was a definite answer that nothing runs under this name. A timeout is none.
    ///
    /// A server can outlive its name, as when DNS drops a pod that is not ready. So a step that
    /// could overwrite that server's data must ask for `Closed`.
    pub fn proves_absent(&self) -> bool {
        matches!(self, Self::Closed | Self::NoSuchName)
    }

    /// Whether a new connection failed as it does at `maxclients`. Under TLS, and sometimes
    /// without, the server closes it with no reply.
    pub fn may_be_full(&self) -> bool {
        match self {
            Self::Reply { message, .. } => message.contains(FULL),
            Self::Tls(why) => why == tls::HUNG_UP,
            Self::Dropped(_) => true,
            _ => false,
        }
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

impl From<io::Error> for FaultKind {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => Self::Closed,
            io::ErrorKind::InvalidData => Self::Tls(tls::explain(&error)),
            _ => Self::Dropped(error.to_string()),
        }
    }
}

impl From<RedisError> for FaultKind {
    fn from(error: RedisError) -> Self {
        let text = error.to_string();
        match (error.code(), error.detail()) {
            (Some(code), detail) => Self::reply(&format!("{code} {}", detail.unwrap_or_default())),
            // TLS 1.3 refuses a client certificate only after the handshake.
            _ if text.contains("received fatal alert") => Self::Tls(text),
            _ => Self::Dropped(text),
        }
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
