//! Reads the member lists. They go stale, as scaling changes only the variables of new processes.
//!
//! So `launch` and every action that the operator calls leave their lists in `run_dir`. No action
//! tells a pod of a change in another component, so our definitions also mount the lists as a
//! file. The sidecar and the other commands prefer the newer of the two to their own.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::actions::is_called_by_operator;
use super::{engine, pod_name};
use crate::model::{Host, Settings, Topology};
use crate::settings::machine::Machine;
use crate::settings::profiles::{Derived, Known};
use crate::store::files;
use crate::store::run_dir::RunDir;

pub const SHARED: &str = "operator-lists.json";
pub const MOUNTED: &str = "/etc/redis-agent-lists/lists.json";
const MAX_BYTES: u64 = 1 << 20;
const AT_START: &str = "operator-lists-at-start.json";
const SHARDS: &str = "ALL_SHARDS_COMPONENT_SHORT_NAMES";

fn is_list(name: &str) -> bool {
    name.contains("ALL_SHARDS_") || name.ends_with("_POD_FQDN_LIST")
}

fn lists(machine: &Machine) -> BTreeMap<String, String> {
    machine.variables.clone().into_iter().filter(|(name, _)| is_list(name)).collect()
}

pub fn share(machine: &Machine, run_dir: &RunDir) -> io::Result<()> {
    run_dir.write_json(SHARED, &lists(machine))
}

/// A server that `run` starts again has the same variables as before, which may be stale by now.
pub fn share_at_start(machine: &Machine, run_dir: &RunDir) -> io::Result<()> {
    if run_dir.read_json(AT_START) != Some(lists(machine)) {
        run_dir.create()?;
        share(machine, run_dir)?;
        run_dir.write_json(AT_START, &lists(machine))?;
    }
    Ok(())
}

pub(super) fn freshest(known: &Known, machine: &Machine) -> Machine {
    let run_dir = known.run_dir.clone().unwrap_or(Settings::defaults(Topology::Standalone).run_dir);
    let mut machine = machine.clone();
    if !is_called_by_operator(&machine) {
        let newest = newest([MOUNTED.into(), RunDir::new(&run_dir).join(SHARED)]);
        machine.variables.extend(newest.into_iter().filter(|(name, _)| is_list(name)));
    }
    machine
}

fn newest(copies: [PathBuf; 2]) -> BTreeMap<String, String> {
    let read = |path: PathBuf| {
        let lists = serde_json::from_slice(&files::read(&path, MAX_BYTES).ok()?).ok()?;
        Some((path.metadata().ok()?.modified().ok()?, lists))
    };
    let newest = copies.into_iter().filter_map(read).max_by_key(|(written, _)| *written);
    newest.map(|(_, lists)| lists).unwrap_or_default()
}

/// The variable with the HTTP port of the agents beside this kind of server.
pub(super) fn agent_port(derived: &Derived, kind: Topology) -> String {
    match kind {
        Topology::Sentinel => "SENTINEL_METRICS_HTTP_PORT".into(),
        _ => engine(derived, "METRICS_HTTP_PORT"),
    }
}

pub(super) fn members(derived: &mut Derived, topology: Topology) {
    if topology == Topology::Cluster {
        derived.copy("group", "CLUSTER_NAME");
        let peers = shards(derived);
        return derived.set("peers", peers, SHARDS);
    }
    let list = engine(derived, "POD_FQDN_LIST");
    let sentinel_port = derived.get("SENTINEL_SERVICE_PORT").unwrap_or("26379");
    let agents = |kind| derived.get(&agent_port(derived, kind));
    let peers = derived.get(&list);
    let peers = entries(derived, peers, derived.get("SERVICE_PORT"), agents(Topology::Replication));
    let sentinels = derived.get("SENTINEL_POD_FQDN_LIST");
    let sentinels = entries(derived, sentinels, Some(sentinel_port), agents(Topology::Sentinel));
    if topology == Topology::Sentinel {
        derived.set("port", sentinel_port, "SENTINEL_SERVICE_PORT");
    }
    if peers.is_empty() {
        // The stock definition tells a Sentinel nothing of the servers, and registers them itself.
        return derived.fix("auto_join", "false");
    }
    derived.set("peers", peers, &list);
    if !sentinels.is_empty() {
        derived.set("sentinels", sentinels, "SENTINEL_POD_FQDN_LIST");
    }
    if !derived.copy("group", "CUSTOM_SENTINEL_MASTER_NAME") {
        derived.copy("group", &engine(derived, "COMPONENT_NAME"));
    }
    // The addon's values, so that converted and stock Sentinels agree.
    derived.fix("sentinel_down_after", "20s");
    derived.fix("sentinel_failover_timeout", "60s");
}

/// A removed shard's own variable stays in running processes, so only the named shards count.
fn shards(derived: &Derived) -> Vec<String> {
    let own = derived.get("CURRENT_SHARD_COMPONENT_SHORT_NAME");
    let named = pairs(derived.get(SHARDS)).map(|(shard, _)| shard);
    let mut shards: Vec<&str> = named.chain(own).collect();
    shards.sort_unstable();
    shards.dedup();
    let of_shard = |shard: &str| {
        let suffix = shard.to_ascii_uppercase().replace('-', "_");
        let listed = derived.get("CURRENT_SHARD_POD_FQDN_LIST").filter(|_| own == Some(shard));
        let listed = listed.or_else(|| derived.get(&format!("ALL_SHARDS_POD_FQDN_LIST_{suffix}")));
        let pods = listed.map(str::to_owned).or_else(|| like_this_shard(derived, shard));
        let port = |all: &str, usual: &str| {
            let own =
                pairs(derived.get(all)).find(|(name, port)| *name == shard && !port.is_empty());
            own.map(|(_, port)| port).or(derived.get(usual))
        };
        let client = port("REDIS_CLUSTER_ALL_SHARDS_HOST_NETWORK_PORT", "SERVICE_PORT");
        let agent =
            port("REDIS_CLUSTER_ALL_SHARDS_METRICS_HOST_NETWORK_PORT", "REDIS_METRICS_HTTP_PORT");
        entries(derived, pods.as_deref(), client, agent)
            .into_iter()
            .map(|entry| format!("{shard}={entry}"))
            .collect::<Vec<_>>()
    };
    shards.into_iter().flat_map(of_shard).collect()
}

/// Guesses a shard's pods from this shard's names. Shards start in parallel, so lists can be empty.
fn like_this_shard(derived: &Derived, shard: &str) -> Option<String> {
    let own = derived.get("CURRENT_SHARD_COMPONENT_NAME")?;
    let other = format!("{}-{shard}", derived.get("CLUSTER_NAME")?);
    Some(derived.get("CURRENT_SHARD_POD_FQDN_LIST")?.replace(own, &other))
}

/// In the order of their ordinals. The operator sorts as text, where `-10` comes before `-2`.
fn entries(
    derived: &Derived,
    list: Option<&str>,
    port: Option<&str>,
    agent_port: Option<&str>,
) -> Vec<String> {
    let mut pods: Vec<&str> = pairs(list).map(|(pod, _)| pod).collect();
    // A pod that is being scaled in has left the list already, and must still be able to start.
    let own = pod_name(derived.machine);
    let own_entry = pods.first().and_then(|first| {
        let (sibling, domain) = first.split_once('.')?;
        (sibling.rsplit_once('-')?.0 == own.rsplit_once('-')?.0).then(|| format!("{own}.{domain}"))
    });
    pods.extend(own_entry.as_deref().filter(|entry| !pods.contains(entry)));
    pods.sort_by_key(|pod| ordinal(pod));
    let ports = format!("{}/{}", port.unwrap_or("6379"), agent_port.unwrap_or("9121"));
    pods.into_iter().map(|pod| format!("{pod}:{ports}")).collect()
}

/// The items of `name:value,name:value`. A value may be absent.
pub(super) fn pairs(list: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    let items = list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.split_once(':').unwrap_or((item, "")))
}

/// The number that ends the name of a pod or of its own Service.
pub(super) fn ordinal(name: &str) -> Option<u32> {
    name.parse::<Host>().ok()?.ordinal()
}
