//! Hosts and ports, as users write them and as servers print them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An IP address, or a DNS name in lower case without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub enum Host {
    Ip(IpAddr),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAddress {
    #[error("{0:?} is neither an IP address nor a DNS name")]
    Host(String),
    #[error("{0:?} is not a port; use a number from 1 to 65535")]
    Port(String),
    #[error("{0:?} has no port; write host:port")]
    NoPort(String),
}

impl Host {
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(ip) => Some(*ip),
            Self::Name(_) => None,
        }
    }

    /// The number that ends the name of a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<u32> {
        let Self::Name(name) = self else { return None };
        name.split('.').next()?.rsplit_once('-')?.1.parse().ok()
    }

    /// Whether `text` is this host, or the leading labels of its name, such as a pod's name.
    pub fn answers_to(&self, text: &str) -> bool {
        match (self, text.parse()) {
            (Self::Name(name), Ok(Self::Name(short))) => name
                .strip_prefix(&short)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.')),
            (_, other) => other.as_ref() == Ok(self),
        }
    }
}

impl FromStr for Host {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(ip) = bare.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self::Ip(ip.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        // All digits is a mistyped IPv4 address, which the resolver would accept in odd ways.
        let numeric = name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        if name.len() <= 253 && !numeric && name.split('.').all(is_label) {
            Ok(Self::Name(name.to_ascii_lowercase()))
        } else {
            Err(BadAddress::Host(text.to_owned()))
        }
    }
}

impl Endpoint {
    pub fn new(host: Host, port: u16) -> Self {
        Self { host, port }
    }

    /// Whether a user who types `text` means this address: its pod name, host or `host:port`.
    pub fn answers_to(&self, text: &str) -> bool {
        self.host.answers_to(text) || text.parse().as_ref() == Ok(self)
    }

    /// Reads a user's `host`, `host:port`, `[v6]:port` or bare IPv6 address.
    pub fn parse_or_port(text: &str, default_port: u16) -> Result<Self, BadAddress> {
        match text.parse::<Host>() {
            Ok(host) => Ok(Self::new(host, default_port)),
            Err(error) if !text.contains(':') => Err(error),
            Err(_) => text.parse(),
        }
    }
}

/// Splits at the last colon, because servers print IPv6 addresses without brackets.
impl FromStr for Endpoint {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let (host, port) = text.rsplit_once(':').ok_or_else(|| BadAddress::NoPort(text.into()))?;
        match port.trim().parse() {
            Ok(port) if port > 0 => Ok(Self::new(host.parse()?, port)),
            _ => Err(BadAddress::Port(port.to_owned())),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// Lets serde store a type as the text that it displays and parses.
macro_rules! stored_as_text {
    ($type:ty) => {
        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }

        impl TryFrom<String> for $type {
            type Error = <$type as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}
pub(crate) use stored_as_text;

stored_as_text!(Host);

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

/// Unlike a user's text, it takes port 0. A server can report that for its primary or a replica,
/// and a status or state that holds it must still be readable.
impl TryFrom<String> for Endpoint {
    type Error = BadAddress;

    fn try_from(text: String) -> Result<Self, BadAddress> {
        match text.strip_suffix(":0") {
            Some(host) => Ok(Self::new(host.parse()?, 0)),
            None => text.parse(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_addresses() {
        for (text, expected) in [
            ("Redis-0.Redis.", Some("redis-0.redis:6379")),
            (" a:7000 ", Some("a:7000")),
            ("127.0.0.1", Some("127.0.0.1:6379")),
            ("::1", Some("[::1]:6379")),
            ("[::1]", Some("[::1]:6379")),
            ("[fd00::2]:7000", Some("[fd00::2]:7000")),
            ("::ffff:127.0.0.1", Some("127.0.0.1:6379")),
            ("127.0.1", None),
            ("a:0", None),
            ("a:70000", None),
            ("a b", None),
            ("a\nb", None),
            ("", None),
        ] {
            let parsed = Endpoint::parse_or_port(text, 6379).ok().map(|e| e.to_string());
            assert_eq!(parsed.as_deref(), expected, "{text:?}");
        }
    }

    #[test]
    fn servers_print_ipv6_without_brackets() {
        let endpoint: Endpoint = "fd00:5::2:22379".parse().unwrap();
        assert_eq!(endpoint.to_string(), "[fd00:5::2]:22379");
    }

    #[test]
    fn a_stored_endpoint_reads_back_even_with_port_zero() {
        for (host, port) in [("a.test", 0), ("fd00::", 0), ("::1", 6379), ("127.0.0.1", 10)] {
            let endpoint = Endpoint::new(host.parse().unwrap(), port);
            assert_eq!(Endpoint::try_from(String::from(endpoint.clone())), Ok(endpoint));
        }
    }

    #[test]
    fn a_name_answers_to_whole_leading_labels_only() {
        let host: Host = "redis-10.redis.prod".parse().unwrap();
        assert!(host.answers_to("redis-10") && host.answers_to("REDIS-10.redis.prod"));
        assert!(!host.answers_to("redis-1") && !host.answers_to("redis"));
    }
}
