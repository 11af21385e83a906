//! Who belongs to this installation, and which of them this pod is.

use super::given::Given;
use super::machine::Machine;
use super::members::{self, Form, Marks};
use crate::model::wanted::{Group, Member, Topology, Wanted};

/// Reads the group into `wanted`, whose topology, `bind` and ports are already read.
/// `before` is this pod's entry in the last good settings.
pub fn read(
    given: &mut Given,
    wanted: &Wanted,
    machine: &Machine,
    before: Option<Member>,
) -> Group {
    let mut group = Group {
        name: given.word("group", "-_."),
        auto_join: given.switch("auto_join").unwrap_or(wanted.group.auto_join),
        ..Group::default()
    };
    let http_port = given.port("peer_http_port").unwrap_or(wanted.network.http_port);
    if given.is_faulty("topology") {
        return group;
    }
    let topology = wanted.topology;
    let unused: &[&str] = match topology {
        Topology::Standalone => &["peers", "sentinels"],
        Topology::Cluster => &["sentinels"],
        Topology::Replication | Topology::Sentinel => &[],
    };
    for key in unused {
        // A member that took itself for standalone would be a second primary.
        if given.list(key).len() > usize::from(*key == "peers") {
            given.fault(
                key,
                format!("has no use in the {} topology; check `topology`", topology.as_str()),
            );
        }
    }
    if topology == Topology::Standalone {
        return group;
    }
    group.peers = members::read(given, "peers", peers_form(wanted, http_port));
    if topology != Topology::Cluster {
        let port = port_of(Topology::Sentinel, wanted);
        group.sentinels =
            members::read(given, "sentinels", Form { port, http_port, sharded: false });
    }
    require(given, &group, topology);
    let (key, list) = match topology {
        Topology::Sentinel => ("sentinels", &group.sentinels),
        _ => ("peers", &group.peers),
    };
    if !list.is_empty() && !given.is_faulty(key) && !given.is_faulty("bind") {
        let name = pod_name(given, machine);
        let marks =
            Marks { bind: wanted.network.bind, name: &name, port: wanted.network.port, before };
        group.me = identify(given, key, &members::find(list, &marks, machine), &marks);
    }
    group
}

pub fn peers_form(wanted: &Wanted, http_port: u16) -> Form {
    let sharded = wanted.topology == Topology::Cluster;
    Form { port: port_of(Topology::Replication, wanted), http_port, sharded }
}

/// Members of this server's kind share its port; those of the other kind have their usual one.
fn port_of(kind: Topology, wanted: &Wanted) -> u16 {
    if (kind == Topology::Sentinel) == (wanted.topology == Topology::Sentinel) {
        wanted.network.port
    } else {
        Wanted::defaults(kind).network.port
    }
}

pub fn pod_name(given: &mut Given, machine: &Machine) -> String {
    given.word("pod_name", "-_.").unwrap_or_else(|| machine.pod_name().to_owned())
}

fn require(given: &mut Given, group: &Group, topology: Topology) {
    let mut need = |key: &str, missing: bool, cure: &str| {
        if missing && !given.is_faulty(key) {
            given.fault(key, format!("the {} topology needs it; {cure}", topology.as_str()));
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

fn identify(given: &mut Given, key: &str, found: &[&Member], marks: &Marks) -> Option<Member> {
    match (found, marks.before.clone()) {
        ([me], _) => return Some((*me).clone()),
        ([], Some(me)) => {
            given.warnings.push(format!("`{key}` no longer lists this pod, {}", me.endpoint));
            return Some(me);
        }
        ([], None) => {
            let bind = marks.bind.map(|ip| format!("bind address {ip}, ")).unwrap_or_default();
            let message = format!(
                "no entry is this pod, by its {bind}name {:?} or addresses; \
                 add it, or set `bind` or `pod_name`",
                marks.name
            );
            given.fault(key, message);
        }
        ([one, other, ..], _) => {
            let (one, other) = (&one.endpoint, &other.endpoint);
            given.fault(
                key,
                format!("both {one} and {other} could be this pod; set `bind` or `pod_name`"),
            );
        }
    }
    None
}
