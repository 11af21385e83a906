//! The addresses that this pod listens on and announces.

use std::net::IpAddr;

use super::machine::Machine;
use super::raw::RawSettings;
use super::{group, members};
use crate::model::{BadAddress, Endpoint, EndpointType, Host, Network, Settings, Topology};

const BUS_OFFSET: u16 = 10000;

/// `[host][:port][@bus_port]`.
#[derive(Default)]
struct Announced {
    host: Option<Host>,
    port: Option<u16>,
    bus_port: Option<u16>,
}

/// Reads `bind` and the ports, which are needed to find this pod in `peers`.
pub fn read_listeners(raw: &mut RawSettings, network: &mut Network) {
    network.bind = raw.parsed("bind", address);
    network.port = raw.port("port").unwrap_or(network.port);
    network.http_port = raw.port("http_port").unwrap_or(network.http_port);
}

/// Reads the remaining network settings, once `settings.group` is known.
pub fn read(raw: &mut RawSettings, settings: &Settings, machine: &Machine) -> Network {
    let me = settings.group.me.as_ref().map(|me| &me.endpoint);
    let mut network = settings.network.clone();
    if let Some(me) = me.filter(|_| !raw.has("port")) {
        network.port = me.port;
    }
    let usual_bus_port = network.port.checked_add(BUS_OFFSET);
    network.bus_port = raw.port("bus_port").or(usual_bus_port).unwrap_or(0);
    check_ports(raw, &network, settings.topology);

    let mapped = own_mapping(raw, me, machine);
    let plain = raw.parsed("announce", announced).unwrap_or_default();
    let bound = network.bind.filter(|ip| !ip.is_unspecified());
    let own_address = bound.or_else(|| machine.own_address());
    let own_host = || {
        let listed = me.map(|me| me.host.clone()).or(bound.map(Host::Ip));
        listed.or_else(|| machine.own_entry()?.1).or(own_address.map(Host::Ip))
    };
    let host = mapped.host.or(plain.host).or_else(own_host);
    let port = raw.port("announce_port");
    let port = mapped.port.or(plain.port).or(port).or(me.map(|me| me.port));
    let bus_port = raw.port("announce_bus_port");
    network.announce_bus_port =
        mapped.bus_port.or(plain.bus_port).or(bus_port).unwrap_or(network.bus_port);
    // `status.podIPs` is a list on a dual-stack cluster, with the primary family first.
    let ip = raw.parsed("announce_ip", |text| address(text.split(',').next().unwrap_or(text)));
    network.announce_ip = ip.or(host.as_ref().and_then(Host::ip)).or(own_address);
    let host = host.or(ip.map(Host::Ip)).or_else(|| machine.hostname.parse().ok());
    network.announce =
        Endpoint::new(host.unwrap_or(network.announce.host), port.unwrap_or(network.port));
    if network.announce_ip.is_some_and(|ip| ip.is_unspecified()) {
        let key = if ip.is_some() { "announce_ip" } else { "announce" };
        raw.fault(key, "nobody can connect to that; name one address of this pod");
    }

    let types = [
        ("auto", EndpointType::Auto),
        ("ip", EndpointType::Ip),
        ("hostname", EndpointType::Hostname),
    ];
    network.endpoint_type = raw.choice("endpoint_type", &types).unwrap_or(network.endpoint_type);
    if network.endpoint_type == EndpointType::Hostname && network.announce.host.ip().is_some() {
        raw.fault("endpoint_type", "this pod announces an address; give `announce` a name");
    }
    network
}

fn check_ports(raw: &mut RawSettings, network: &Network, topology: Topology) {
    if network.http_port == network.port {
        raw.fault("http_port", format!("{} is also the server's `port`", network.port));
    }
    if topology != Topology::Cluster {
        return;
    }
    if network.bus_port == 0 && !raw.is_faulty("bus_port") {
        raw.fault("bus_port", "`port` + 10000 is above 65535; set it, or lower `port`");
    } else if [network.port, network.http_port].contains(&network.bus_port) {
        raw.fault("bus_port", format!("{} is also `port` or `http_port`", network.bus_port));
    }
}

fn own_mapping(raw: &mut RawSettings, me: Option<&Endpoint>, machine: &Machine) -> Announced {
    const KEY: &str = "announce_map";
    let (entries, name) = (raw.list(KEY), group::pod_name(raw, machine));
    let mut mine = Vec::new();
    for entry in &entries {
        let Some((pod, value)) = entry.split_once('=') else {
            raw.fault(KEY, format!("{entry:?} is not pod=[host][:port][@bus_port]"));
            continue;
        };
        let is_me = pod.trim().eq_ignore_ascii_case(&name)
            || me.is_some_and(|me| me.host.answers_to(pod) || pod.parse().as_ref() == Ok(me));
        match announced(value) {
            Ok(value) => mine.extend(is_me.then_some(value)),
            Err(bad) => raw.fault(KEY, bad),
        }
    }
    if mine.len() != 1 && !entries.is_empty() && !raw.is_faulty(KEY) {
        raw.fault(KEY, format!("has {} entries for this pod, {name}; give it one", mine.len()));
    }
    mine.pop().unwrap_or_default()
}

fn announced(text: &str) -> Result<Announced, BadAddress> {
    let (address, bus_port) = match text.split_once('@') {
        Some((address, bus_port)) => (address.trim(), Some(members::port(bus_port)?)),
        None => (text.trim(), None),
    };
    let (host, port) = match address.strip_prefix(':') {
        _ if address.is_empty() => (None, None),
        Some(port) if !port.contains(':') => (None, Some(members::port(port)?)),
        _ => {
            let Endpoint { host, port } = Endpoint::parse_or_port(address, 0)?;
            (Some(host), Some(port).filter(|port| *port > 0))
        }
    };
    Ok(Announced { host, port, bus_port })
}

fn address(text: &str) -> Result<IpAddr, String> {
    let ip = text.parse::<Host>().ok().and_then(|host| host.ip());
    ip.ok_or_else(|| format!("{text:?} is not one IP address"))
}
