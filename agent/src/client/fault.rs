//! Turns the errors of sockets, TLS and the Redis library into faults.

use std::io;

use redis::RedisError;

use super::tls;
use crate::model::{FULL, FaultKind};

impl FaultKind {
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
