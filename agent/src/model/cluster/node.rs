//! One line of `CLUSTER NODES` or nodes.conf.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::slot_set::{parse_range, parse_slot};
use super::{Slot, SlotSet};
use crate::model::address::stored_as_text;
use crate::model::{Endpoint, Host};

/// Forty hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct NodeId([u8; 40]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub id: NodeId,
    pub address: NodeAddress,
    pub flags: Flags,
    /// Whom a replica follows, if that is known.
    pub primary: Option<NodeId>,
    pub epoch: u64,
    /// Whether there is a bus link to it, which may be one that is still being dialled.
    pub connected: bool,
    pub slots: SlotSet,
    /// Only ever on the `myself` line.
    pub open_slots: Vec<OpenSlot>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAddress {
    /// The announced IP; a name only if one was put in `cluster-announce-ip`.
    pub host: Option<Host>,
    /// The client port, TLS or plain, that is not 0. It is 0 if the node has none.
    pub port: u16,
    pub bus_port: u16,
    pub hostname: Option<Host>,
}

/// What `CLUSTER MEET` takes: a node's announced IP and ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub ip: IpAddr,
    pub port: u16,
    pub bus_port: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub myself: bool,
    pub primary: bool,
    pub replica: bool,
    /// `fail?` (PFAIL): the node that lists it gets no reply from it.
    pub suspected: bool,
    /// `fail` (FAIL): a majority of the primaries agree that it is down.
    pub failed: bool,
    /// The `CLUSTER MEET` handshake is in progress. The ID is temporary until it ends.
    pub handshake: bool,
    /// Another node answered at its address.
    pub no_address: bool,
    pub no_failover: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct OpenSlot {
    pub slot: Slot,
    pub direction: Direction,
    /// The destination of a migrating slot, or the source of an importing one.
    pub other: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Migrating,
    Importing,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadField {
    text: String,
    expected: &'static str,
}

fn bad(text: &str, expected: &'static str) -> BadField {
    BadField { text: text.chars().take(80).collect(), expected }
}

impl NodeId {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// Returns the first eight digits, for display.
    pub fn short(&self) -> &str {
        &self.as_str()[..8]
    }
}

impl Node {
    /// Whether it is a primary with slots, and so has a vote.
    pub fn serves_slots(&self) -> bool {
        self.flags.primary && !self.slots.is_empty()
    }

    /// Whether the node that lists it has a bus link to it and sees no failure.
    pub fn healthy(&self) -> bool {
        let Flags { suspected, failed, handshake, no_address, .. } = self.flags;
        self.connected && !(suspected || failed || handshake || no_address)
    }
}

impl NodeAddress {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.as_ref()?.ip()
    }

    /// Compares the IP and bus port only. Over its unix socket, a TLS node shows client port 0.
    pub fn is_at(&self, place: Place) -> bool {
        self.ip() == Some(place.ip) && self.bus_port == place.bus_port
    }

    /// Where other nodes reach its client port, as `MIGRATE` and replicas do.
    pub fn endpoint(&self) -> Option<Endpoint> {
        self.host.clone().filter(|_| self.port != 0).map(|host| Endpoint::new(host, self.port))
    }
}

impl Place {
    pub fn endpoint(self) -> Endpoint {
        Endpoint::new(Host::Ip(self.ip), self.port)
    }
}

impl FromStr for Node {
    type Err = BadField;

    fn from_str(line: &str) -> Result<Self, BadField> {
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let [id, address, flags, primary, _ping, _pong, epoch, link, rest @ ..] = &words[..] else {
            return Err(bad(line, "a node's line, which has at least eight fields"));
        };
        let (open, owned): (Vec<&str>, Vec<&str>) = rest.iter().partition(|w| w.starts_with('['));
        let ranges = owned.iter().map(|word| parse_range(word).map_err(|_| bad(word, "a slot")));
        Ok(Self {
            id: id.parse()?,
            address: address.parse()?,
            flags: Flags::parse(flags),
            primary: (*primary != "-").then(|| primary.parse()).transpose()?,
            epoch: epoch.parse().map_err(|_| bad(epoch, "an epoch"))?,
            connected: link.eq_ignore_ascii_case("connected"),
            slots: SlotSet::from_ranges(ranges.collect::<Result<Vec<_>, _>>()?),
            open_slots: open.iter().map(|word| word.parse()).collect::<Result<_, _>>()?,
        })
    }
}

impl Flags {
    /// Skips the flags of newer servers.
    fn parse(text: &str) -> Self {
        let has = |name: &str| text.split(',').any(|flag| flag.eq_ignore_ascii_case(name));
        Self {
            myself: has("myself"),
            primary: has("master") || has("primary"),
            replica: has("slave") || has("replica"),
            suspected: has("fail?"),
            failed: has("fail"),
            handshake: has("handshake"),
            no_address: has("noaddr"),
            no_failover: has("nofailover"),
        }
    }
}

/// Reads `ip:port@bus[,hostname[,name=value...]]`.
impl FromStr for NodeAddress {
    type Err = BadField;

    fn from_str(text: &str) -> Result<Self, BadField> {
        let parse = || {
            let mut parts = text.split(',');
            let (client, bus_port) = parts.next()?.split_once('@')?;
            let (host, port) = client.rsplit_once(':')?;
            let hostname = parts.next().and_then(|name| name.parse().ok());
            let other_ports = parts.filter_map(|part| {
                part.strip_prefix("tls-port=").or(part.strip_prefix("tcp-port="))?.parse().ok()
            });
            let mut ports = [port.parse::<u16>().ok()?].into_iter().chain(other_ports);
            Some(Self {
                host: host.parse().ok(),
                port: ports.find(|&port| port != 0).unwrap_or(0),
                bus_port: bus_port.parse().ok()?,
                hostname,
            })
        };
        parse().ok_or_else(|| bad(text, "an address like ip:port@bus-port"))
    }
}

/// Reads `[5->-id]` or `[5-<-id]`.
impl FromStr for OpenSlot {
    type Err = BadField;

    fn from_str(text: &str) -> Result<Self, BadField> {
        let parse = || {
            let inner = text.strip_prefix('[')?.strip_suffix(']')?;
            let (direction, (slot, other)) = match inner.split_once("->-") {
                Some(parts) => (Direction::Migrating, parts),
                None => (Direction::Importing, inner.split_once("-<-")?),
            };
            Some(Self { slot: parse_slot(slot).ok()?, direction, other: other.parse().ok()? })
        };
        parse().ok_or_else(|| bad(text, "the marker of an open slot"))
    }
}

impl FromStr for NodeId {
    type Err = BadField;

    fn from_str(text: &str) -> Result<Self, BadField> {
        match <[u8; 40]>::try_from(text.as_bytes()) {
            Ok(id) if id.iter().all(u8::is_ascii_hexdigit) => {
                Ok(Self(id.map(|digit| digit.to_ascii_lowercase())))
            }
            _ => Err(bad(text, "a node ID of 40 hex digits")),
        }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.short())
    }
}

stored_as_text!(NodeId);
