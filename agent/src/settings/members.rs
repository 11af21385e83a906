//! The lists of members, and finding this pod in them.

use std::net::IpAddr;

use super::machine::Machine;
use super::raw::RawSettings;
use crate::model::{BadAddress, Endpoint, Host, Member};

/// Redis Cluster's own advice is a thousand primaries at most.
const MAX_MEMBERS: usize = 4096;

/// The default ports for a list's entries, and whether the entries name shards.
#[derive(Clone, Copy)]
pub struct Form {
    pub port: u16,
    pub http_port: u16,
    pub sharded: bool,
}

/// The facts by which this pod finds its own entry in a list.
pub struct Identity<'a> {
    pub bind: Option<IpAddr>,
    pub name: &'a str,
    pub port: u16,
    /// Its entry in the last good settings.
    pub before: Option<Member>,
}

pub fn read(raw: &mut RawSettings, key: &str, form: Form) -> Vec<Member> {
    let entries = raw.list(key);
    if entries.len() > MAX_MEMBERS {
        raw.fault(key, format!("lists more than the limit of {MAX_MEMBERS} members"));
        return Vec::new();
    }
    if raw.has_gap(key) {
        raw.fault(key, "has an empty entry; name that member, or remove the entry");
    }
    let mut members: Vec<Member> = Vec::new();
    for entry in entries {
        match parse(&entry, form) {
            Ok(member) if members.iter().any(|other| other.endpoint == member.endpoint) => {
                raw.fault(key, format!("lists {} twice", member.endpoint));
            }
            Ok(member) => members.push(member),
            Err(message) => raw.fault(key, message),
        }
    }
    members
}

fn parse(entry: &str, form: Form) -> Result<Member, String> {
    if entry.contains("://") || entry.contains('@') {
        // The message does not quote the entry, because a URL may hold a password.
        return Err("an entry is a URL; write host[:port]".to_owned());
    }
    let is_name = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (shard, address) = match (entry.split_once('='), form.sharded) {
        (Some((shard, address)), true) if is_name(shard.trim()) => {
            (Some(shard.trim().to_owned()), address)
        }
        (None, false) => (None, entry),
        (_, true) => return Err(format!("{entry:?} names no shard; write shard=host[:port]")),
        (_, false) => {
            return Err(format!("{entry:?} names a shard, which only a cluster's peers do"));
        }
    };
    let (address, http_port) = match address.split_once('/') {
        Some((address, http_port)) => (address, port(http_port).map_err(|bad| bad.to_string())?),
        None => (address, form.http_port),
    };
    let endpoint = Endpoint::parse_or_port(address, form.port).map_err(|bad| bad.to_string())?;
    Ok(Member { shard, endpoint, http_port })
}

pub fn port(text: &str) -> Result<u16, BadAddress> {
    text.trim().parse().ok().filter(|port| *port > 0).ok_or_else(|| BadAddress::Port(text.into()))
}

/// The entries that are this pod: by `bind`, else by its name, else by its addresses.
pub fn find<'a>(members: &'a [Member], identity: &Identity, machine: &Machine) -> Vec<&'a Member> {
    let matching = |is_me: &dyn Fn(&Host) -> bool| {
        let mut found: Vec<_> = members.iter().filter(|one| is_me(&one.endpoint.host)).collect();
        // Several servers on one host differ by port.
        if found.iter().any(|one| one.endpoint.port == identity.port) {
            found.retain(|one| one.endpoint.port == identity.port);
        }
        Some(found).filter(|found| !found.is_empty())
    };
    let bind = identity.bind.filter(|ip| !ip.is_unspecified());
    let own_addresses = || bind.map_or_else(machine.addresses, |ip| vec![ip]);
    let by_address = || {
        let own = own_addresses();
        matching(&|host| host.ip().is_some_and(|ip| own.contains(&ip)))
    };
    // A host may call itself by its full name where the list has the short one.
    let own_name = identity.name.parse::<Host>().ok();
    let by_name = || {
        matching(&|host| host.answers_to(identity.name)).or_else(|| {
            matching(&|host| own_name.as_ref().is_some_and(|own| own.answers_to(&host.to_string())))
        })
    };
    let by_lookup = || {
        let named = members.iter().map(|one| &one.endpoint.host).filter(|host| host.ip().is_none());
        let (own, found) =
            (own_addresses(), (machine.resolve)(named.map(Host::to_string).collect()));
        matching(&|host| {
            found.iter().any(|(name, ip)| *name == host.to_string() && own.contains(ip))
        })
    };
    let found = bind.and_then(|_| by_address()).or_else(by_name).or_else(by_address);
    // A DNS lookup blocks, so reuse the previous entry while it is still listed.
    let as_before = || {
        let before = identity.before.as_ref()?;
        Some(vec![members.iter().find(|one| one.endpoint == before.endpoint)?])
    };
    found.or_else(as_before).or_else(by_lookup).unwrap_or_default()
}
