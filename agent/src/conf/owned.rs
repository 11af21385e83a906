//! The lines that the agent owns, apart from the certificates and users in `credentials`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::model::{Capability, Directive, EndpointType, Host, ServerVersion, Settings, Topology};

/// The server's unix socket, in `run_dir`.
pub const SOCKET: &str = "server.sock";

/// Listeners, paths and process control: the same for a data server and a Sentinel.
pub fn common(settings: &Settings) -> Vec<Directive> {
    let port = settings.network.port;
    // With no line, every version listens on all addresses. With `*`, 6.2 dials from loopback.
    let bind = settings.network.bind.filter(|ip| ip.is_ipv4() || !ip.is_unspecified());
    let mut lines = Vec::from_iter(bind.map(|ip| Directive::set("bind", ip)));
    if settings.tls.is_some() {
        lines.extend([Directive::set("port", 0), Directive::set("tls-port", port)]);
    } else {
        lines.push(Directive::set("port", port));
    }
    lines.extend([
        path("unixsocket", &settings.run_dir.join(SOCKET)),
        Directive::set("unixsocketperm", 600),
        path("dir", &settings.data_dir),
        Directive::set("daemonize", "no"),
        Directive::set("supervised", "no"),
        Directive::set("pidfile", ""),
        Directive::set("logfile", ""),
    ]);
    lines
}

/// What a data server tells others about itself. `name_is_certified` is whether clients can verify
/// the announced name: true without TLS.
pub fn announcing(
    settings: &Settings,
    version: ServerVersion,
    name_is_certified: bool,
) -> Vec<Directive> {
    let announce = &settings.network.announce;
    let mut lines = Vec::new();
    // From 7.0 a server no longer dials from its bound address, and peers would see another one.
    if let Some(ip) = settings.network.bind.filter(|ip| !ip.is_unspecified())
        && version.has(Capability::BindSourceAddress)
    {
        lines.push(Directive::set("bind-source-addr", ip));
    }
    match settings.topology {
        Topology::Standalone | Topology::Sentinel => {}
        Topology::Replication => lines.extend([
            Directive::set("replica-announce-ip", &announce.host),
            Directive::set("replica-announce-port", announce.port),
        ]),
        Topology::Cluster => lines.extend(cluster(settings, version, name_is_certified)),
    }
    lines
}

fn cluster(settings: &Settings, version: ServerVersion, name_is_certified: bool) -> Vec<Directive> {
    let network = &settings.network;
    let mut lines = vec![
        Directive::set("cluster-enabled", "yes"),
        path("cluster-config-file", &settings.server.cluster_config_file),
    ];
    lines.extend(network.announce_ip.map(|ip| Directive::set("cluster-announce-ip", ip)));
    let port_name =
        if settings.tls.is_some() { "cluster-announce-tls-port" } else { "cluster-announce-port" };
    lines.extend([
        Directive::set(port_name, network.announce.port),
        Directive::set("cluster-announce-bus-port", network.announce_bus_port),
    ]);
    // CLUSTER FAILOVER and INFO identify a replica by this IP and port.
    lines.extend(network.announce_ip.map(|ip| Directive::set("replica-announce-ip", ip)));
    lines.push(Directive::set("replica-announce-port", network.announce.port));
    if version.has(Capability::ClusterHostnames) {
        lines.push(Directive::set("cluster-port", network.bus_port));
        let by_name = match (&network.announce.host, network.endpoint_type) {
            (Host::Ip(_), _) | (_, EndpointType::Ip) => false,
            (_, EndpointType::Hostname) => true,
            (_, EndpointType::Auto) => name_is_certified,
        };
        if let Host::Name(name) = &network.announce.host {
            lines.push(Directive::set("cluster-announce-hostname", name));
        }
        let endpoint_type = if by_name { "hostname" } else { "ip" };
        lines.push(Directive::set("cluster-preferred-endpoint-type", endpoint_type));
    }
    lines
}

pub fn path(name: &str, path: &Path) -> Directive {
    Directive::new(name, [path.as_os_str().as_bytes()])
}

/// The setting to use in place of a directive that the agent owns; `None` if it is the user's.
pub fn setting_for(name: &str) -> Option<&'static str> {
    Some(match name {
        "port" | "tls-port" => "the `port` and `tls_dir` settings",
        "cluster-port" => "the `bus_port` setting",
        "bind" | "bind-source-addr" => "the `bind` setting",
        "unixsocket" | "unixsocketperm" | "unixsocketgroup" => "the `run_dir` setting",
        "dir" => "the `data_dir` setting",
        "cluster-config-file" => "the `cluster_config_file` setting",
        "logfile" | "pidfile" | "daemonize" | "supervised" => "the container runtime",
        "tls-auth-clients" => "the `tls_auth_clients` setting",
        "tls-cert-file"
        | "tls-key-file"
        | "tls-key-file-pass"
        | "tls-client-cert-file"
        | "tls-client-key-file"
        | "tls-client-key-file-pass"
        | "tls-ca-cert-file"
        | "tls-ca-cert-dir"
        | "tls-replication"
        | "tls-cluster"
        | "tls-auto-reload-interval" => "the `tls_*` settings",
        "cluster-announce-ip"
        | "cluster-announce-port"
        | "cluster-announce-tls-port"
        | "cluster-announce-bus-port"
        | "cluster-announce-hostname"
        | "replica-announce-ip"
        | "replica-announce-port"
        | "slave-announce-ip"
        | "slave-announce-port" => "the `announce*` settings",
        "cluster-preferred-endpoint-type" => "the `endpoint_type` setting",
        "requirepass" | "masterauth" | "masteruser" | "primaryauth" | "primaryuser" => {
            "the `password_file` setting"
        }
        "aclfile" => "the `acl_file` setting",
        "replicaof" | "slaveof" => {
            "the `topology` and `peers` settings, or by `source` for a server outside the group"
        }
        "cluster-enabled" => "the `topology` and `peers` settings",
        _ => return None,
    })
}
