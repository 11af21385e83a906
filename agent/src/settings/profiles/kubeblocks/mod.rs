//! KubeBlocks, with the variables of its Redis and Valkey addons.

pub mod actions;
mod announce;
pub mod lists;

use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Derived, Known};
use crate::model::Topology;
use crate::settings::machine::Machine;
use crate::settings::raw::RawSettings;
use crate::store::files;

/// The modules that the addon loads from a Redis Stack image, whose directory has other files too.
const STACK_MODULES: [&str; 6] =
    ["rediscompat", "redisearch", "redisgraph", "redistimeseries", "rejson", "redisbloom"];
const MODULE_ARGS: [(&str, &str); 5] = [
    ("redisearch", "REDISEARCH_ARGS"),
    ("redistimeseries", "REDISTIMESERIES_ARGS"),
    ("rejson", "REDISJSON_ARGS"),
    ("redisbloom", "REDISBLOOM_ARGS"),
    ("redisgraph", "REDISGRAPH_ARGS"),
];

pub fn read(known: &Known, machine: &Machine) -> RawSettings {
    let machine = lists::freshest(known, machine);
    let mut derived = Derived::new(&machine);
    let Some(topology) = topology(&derived) else {
        let message =
            "is not set, nor are a shard's or a Sentinel's, so this is no pod of the addon";
        derived.fault("profile", "REDIS_POD_FQDN_LIST", message);
        return derived.raw;
    };
    derived.fix("topology", topology.as_str());
    derived.fix("pod_name", pod_name(&machine));
    derived.fix("replica_word", "secondary");
    derived.copy("http_port", &lists::agent_port(&derived, topology));
    lists::members(&mut derived, topology);
    announce::read(&mut derived, topology);
    accounts(&mut derived, known, topology);
    tls(&mut derived, known, topology);
    if topology != Topology::Sentinel {
        data_server(&mut derived);
    }
    derived.raw
}

/// A component of one pod is a group of one, so that it can be scaled out with no restart.
fn topology(derived: &Derived) -> Option<Topology> {
    let sentinels = derived.get("SENTINEL_POD_FQDN_LIST").unwrap_or_default();
    let stem = |pod: &str| {
        pod.split('.')
            .next()
            .and_then(|pod| pod.rsplit_once('-'))
            .map(|(stem, _)| stem.trim().to_owned())
    };
    if derived.get("CURRENT_SHARD_COMPONENT_NAME").is_some() {
        Some(Topology::Cluster)
    } else if stem(sentinels).is_some_and(|name| Some(name) == stem(pod_name(derived.machine))) {
        Some(Topology::Sentinel)
    } else {
        derived.get(&engine(derived, "POD_FQDN_LIST")).map(|_| Topology::Replication)
    }
}

fn pod_name(machine: &Machine) -> &str {
    machine.variable("CURRENT_POD_NAME").unwrap_or_else(|| machine.pod_name())
}

/// The Redis addon's name for a variable, or the Valkey addon's where that is set.
fn engine(derived: &Derived, suffix: &str) -> String {
    let valkey = format!("VALKEY_{suffix}");
    if derived.get(&valkey).is_some() { valkey } else { format!("REDIS_{suffix}") }
}

fn accounts(derived: &mut Derived, known: &Known, topology: Topology) {
    let password = engine(derived, "DEFAULT_PASSWORD");
    let own = if topology == Topology::Sentinel { "SENTINEL_PASSWORD" } else { &password };
    if derived.get(own).is_none() && !known.has_password {
        let message = "is empty or not set, so the Secret of the `default` account is missing or has \
             no password; restore it, or set REDIS_AGENT_PASSWORD_VARIABLE=none to run with none";
        derived.fault("password_variable", own, message);
    }
    derived.password("password_variable", &password);
    derived.password("sentinel_password_variable", "SENTINEL_PASSWORD");
    // Backup and restore copy this file.
    derived.fix("acl_store", "users.acl");
    // The Valkey addon's pods have only `default`, so a pod with the agent must log in as that.
    let is_valkey = derived.get("VALKEY_POD_FQDN_LIST").is_some();
    for (key, variable, usual) in [
        ("replication_user", "REDIS_REPL_USER", "kbreplicator"),
        ("sentinel_user", "REDIS_SENTINEL_USER", "kbreplicator-sentinel"),
    ] {
        let usual = if is_valkey { "default" } else { usual };
        derived.set(key, derived.get(variable).unwrap_or(usual), variable);
    }
}

fn tls(derived: &mut Derived, known: &Known, topology: Topology) {
    if !derived.asks_for("tls_dir", "TLS_ENABLED") {
        return;
    }
    let dir = derived.get("TLS_MOUNT_PATH").unwrap_or("/etc/pki/tls");
    derived.set("tls_dir", dir, "TLS_MOUNT_PATH");
    let spans_components =
        topology == Topology::Cluster || (derived.raw.has("sentinels") && derived.raw.has("peers"));
    if spans_components && !known.has_ca_file && is_by_built_in_issuer(Path::new(dir)) {
        let message = "the KubeBlocks issuer gives each component or shard a CA of its own, so \
             they can never trust each other; give all `issuer: UserProvided` with the same Secret";
        derived.fault("tls_dir", "TLS_MOUNT_PATH", message);
    }
}

/// Detects the KubeBlocks issuer by the CA's name and a headless Service in the leaf. The addon's
/// cluster chart gives its shared CA a similar name, but its leaf names no headless Service.
fn is_by_built_in_issuer(dir: &Path) -> bool {
    let read = |name: &str| -> Vec<CertificateDer> {
        let pem = files::read(&dir.join(name), 1 << 20).unwrap_or_default();
        CertificateDer::pem_slice_iter(&pem).flatten().collect()
    };
    let holds = |der: &[u8], text: &[u8]| der.windows(text.len()).any(|bytes| bytes == text);
    match (read("ca.crt").as_slice(), read("tls.crt").first()) {
        ([ca], Some(leaf)) => holds(ca, b"KubeBlocks") && holds(leaf, b"-headless."),
        _ => false,
    }
}

fn data_server(derived: &mut Derived) {
    derived.copy("port", "SERVICE_PORT");
    derived.copy("bus_port", "CLUSTER_BUS_PORT");
    // Use the addon's percentage, so that the data still fits after a pod switches to the agent.
    derived.fix("maxmemory_percent", "80");
    let configs = ["/etc/conf/redis.conf", "/etc/conf/valkey.conf"];
    if let Some(path) = configs.into_iter().find(|path| (derived.machine.exists)(Path::new(path))) {
        derived.fix("redis_config", path);
    }
    let stack = STACK_MODULES.iter().map(|name| format!("/opt/redis-stack/lib/{name}.so"));
    let dirs: Vec<String> = stack.chain(["/usr/local/lib/redis/modules".into()]).collect();
    derived.fix("modules_dirs", dirs);
    let with_args =
        |(module, variable): &(&str, &str)| Some(format!("{module}={}", derived.get(variable)?));
    derived.fix("module_args", MODULE_ARGS.iter().filter_map(with_args).collect::<Vec<_>>());
}
