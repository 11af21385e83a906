//! Who belongs to this installation, and which of them this pod is.

use std::time::Duration;

use super::machine::Machine;
use super::members::{self, Form, Identity};
use super::raw::RawSettings;
use crate::model::{Discovery, Group, Host, LeaseSettings, Member, Placement, Settings, Topology};

/// Reads the group. `settings` must already have its topology, `bind` and ports.
/// `before` is this pod's entry in the last good settings.
pub fn read(
    raw: &mut RawSettings,
    settings: &Settings,
    machine: &Machine,
    before: Option<Member>,
) -> Group {
    let placement = Placement { node: raw.word("node", "-_."), zone: raw.word("zone", "-_.") };
    let mut group = Group {
        fence: raw.switch("fence").unwrap_or(settings.group.fence),
        spread_primaries: raw.switch("spread_primaries").unwrap_or(placement.node.is_some()),
        placement,
        name: raw.word("group", "-_."),
        auto_join: raw.switch("auto_join").unwrap_or(settings.group.auto_join),
        min_shards: raw.number("min_shards", 1, u16::MAX).unwrap_or(settings.group.min_shards),
        ..Group::default()
    };
    let http_port = raw.port("peer_http_port").unwrap_or(settings.network.http_port);
    if raw.is_faulty("topology") {
        return group;
    }
    let topology = settings.topology;
    group.lease = lease(raw, settings, group.auto_join);
    let unused: &[&str] = match topology {
        Topology::Standalone => &["peers", "sentinels"],
        Topology::Cluster => &["sentinels"],
        Topology::Replication | Topology::Sentinel => &[],
    };
    for key in unused {
        // A group member that ran as standalone by mistake would be a second primary (split brain).
        if raw.list(key).len() > usize::from(*key == "peers") {
            raw.fault(
                key,
                format!("has no use in the {} topology; check `topology`", topology.as_str()),
            );
        }
    }
    if topology == Topology::Standalone {
        return group;
    }
    group.peers = members::read(raw, "peers", peers_form(settings, http_port));
    if topology != Topology::Cluster {
        let port = port_of(Topology::Sentinel, settings);
        group.sentinels = members::read(raw, "sentinels", Form { port, http_port, sharded: false });
    }
    require(raw, &group, topology);
    if !group.auto_join && group.peers.is_empty() && group.sentinels.is_empty() {
        group.discovery = discovery(raw, topology, machine);
    }
    let (key, list) = match topology {
        Topology::Sentinel => ("sentinels", &group.sentinels),
        _ => ("peers", &group.peers),
    };
    if !list.is_empty() && !raw.is_faulty(key) && !raw.is_faulty("bind") {
        let name = pod_name(raw, machine);
        let identity = Identity {
            bind: settings.network.bind,
            name: &name,
            port: settings.network.port,
            before,
        };
        group.me = identify(raw, key, &members::find(list, &identity, machine), &identity);
    }
    group
}

fn lease(raw: &mut RawSettings, settings: &Settings, auto_join: bool) -> Option<LeaseSettings> {
    let down_after = raw.duration("lease_down_after", Duration::from_millis(1200));
    let name = raw.word("lease", "-.")?.to_ascii_lowercase();
    let mistakes = [
        (settings.topology != Topology::Replication, "works only in the replication topology"),
        (
            !raw.list("sentinels").is_empty(),
            "cannot be used with `sentinels`, as only one of them can decide a failover",
        ),
        (!auto_join, "needs `auto_join`, as an operator would fight over the roles"),
        (
            settings.auth.replication_user.is_some(),
            "gives each member a replication user of its own, so it excludes `replication_user`",
        ),
    ];
    if let Some((_, why)) = mistakes.iter().find(|(holds, _)| *holds) {
        raw.fault("lease", format!("{why}; change one of the two"));
    }
    Some(LeaseSettings { name, down_after: down_after.unwrap_or(LeaseSettings::DOWN_AFTER) })
}

fn discovery(raw: &mut RawSettings, topology: Topology, machine: &Machine) -> Option<Discovery> {
    let mut services = |key: &str| -> Vec<Host> {
        let names = raw.list(key).into_iter().filter(|name| !name.eq_ignore_ascii_case("none"));
        names.filter_map(|name| name.parse().map_err(|bad| raw.fault(key, bad)).ok()).collect()
    };
    let (peer_services, sentinel_service) =
        (services("peer_services"), services("sentinel_service").pop());
    let (key, is_wanted) = match topology {
        Topology::Sentinel => ("sentinel_service", sentinel_service.is_some()),
        _ => ("peer_services", !peer_services.is_empty()),
    };
    let own_name = machine.name_in_stateful_set();
    if is_wanted && own_name.is_none() {
        raw.fault(key, "works only in a StatefulSet's pod, whose /etc/hosts has its full name");
    }
    Some(Discovery { peer_services, sentinel_service, own_name: own_name.filter(|_| is_wanted)? })
}

pub fn peers_form(settings: &Settings, http_port: u16) -> Form {
    let sharded = settings.topology == Topology::Cluster;
    Form { port: port_of(Topology::Replication, settings), http_port, sharded }
}

/// Members of this server's kind share its port; those of the other kind have their usual one.
fn port_of(kind: Topology, settings: &Settings) -> u16 {
    if (kind == Topology::Sentinel) == (settings.topology == Topology::Sentinel) {
        settings.network.port
    } else {
        Settings::defaults(kind).network.port
    }
}

pub fn pod_name(raw: &mut RawSettings, machine: &Machine) -> String {
    raw.word("pod_name", "-_.").unwrap_or_else(|| machine.pod_name().to_owned())
}

fn require(raw: &mut RawSettings, group: &Group, topology: Topology) {
    let mut need = |key: &str, missing: bool, cure: &str| {
        if missing && !raw.is_faulty(key) {
            raw.fault(key, format!("the {} topology needs it; {cure}", topology.as_str()));
        }
    };
    let list = "list every member, or set auto_join = false where an operator owns the topology";
    if group.auto_join {
        need("peers", group.peers.is_empty(), list);
        need("sentinels", topology == Topology::Sentinel && group.sentinels.is_empty(), list);
    }
    let cure = "Sentinel monitors by this name, so give each installation its own";
    need("group", group.name.is_none() && !group.sentinels.is_empty(), cure);
}

fn identify(
    raw: &mut RawSettings,
    key: &str,
    found: &[&Member],
    identity: &Identity,
) -> Option<Member> {
    match (found, identity.before.clone()) {
        ([me], _) => return Some((*me).clone()),
        ([], Some(me)) => {
            raw.warnings.push(format!("`{key}` no longer lists this pod, {}", me.endpoint));
            return Some(me);
        }
        ([], None) => {
            let bind = identity.bind.map(|ip| format!("bind address {ip}, ")).unwrap_or_default();
            let message = format!(
                "no entry is this pod, by its {bind}name {:?} or addresses; \
                 add it, or set `bind` or `pod_name`",
                identity.name
            );
            raw.fault(key, message);
        }
        ([one, other, ..], _) => {
            let (one, other) = (&one.endpoint, &other.endpoint);
            raw.fault(
                key,
                format!("both {one} and {other} could be this pod; set `bind` or `pod_name`"),
            );
        }
    }
    None
}
