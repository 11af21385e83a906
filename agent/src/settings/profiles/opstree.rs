//! The OpsTree redis-operator. It forms the topology itself, so `auto_join` is off. It gives a pod
//! no list of its peers, so they are found through its headless Services.

use std::path::{Path, PathBuf};

use super::{Derived, Known};
use crate::model::secrets::acl;
use crate::settings::machine::Machine;
use crate::settings::raw::RawSettings;
use crate::store::files;

const EXTERNAL_CONFIG: &str = "/etc/redis/external.conf.d";
const MAX_ACL_BYTES: u64 = 16 << 20;
/// The image's script and the operator's init container spell the AOF's name differently.
const AOF_NAMES: [&str; 2] = ["Appendonly.aof", "appendonly.aof"];

pub fn read(known: &Known, machine: &Machine) -> RawSettings {
    let mut derived = Derived::new(machine);
    let mode = if derived.get("SETUP_MODE").is_some() { "SETUP_MODE" } else { "SERVER_MODE" };
    if !derived.copy("topology", mode) {
        derived.fault("profile", "SETUP_MODE", "is not set, so this is no pod of that operator");
    }
    let mode = derived.get(mode).unwrap_or_default().to_ascii_lowercase();
    derived.fix("auto_join", "false");
    // The operator's own client, and the pods not yet converted, know only the default user.
    derived.fix("replication_user", "default");
    derived.fix("sentinel_user", "default");
    tls(&mut derived);
    services(&mut derived, &mode);
    let external = if mode == "sentinel" {
        sentinel(&mut derived);
        "redis-sentinel-additional.conf"
    } else {
        data_server(&mut derived, known, mode == "cluster");
        "redis-additional.conf"
    };
    let usual = format!("{EXTERNAL_CONFIG}/{external}");
    let external = derived.get("EXTERNAL_CONFIG_FILE").unwrap_or(&usual);
    if (machine.exists)(Path::new(external)) {
        derived.fix("redis_config", external);
    }
    // The operator and its Sentinels know pods by address, unless they are told otherwise.
    let by_address = mode != "cluster" && !derived.is_on("ANNOUNCE_HOSTNAMES") && !known.has_bind;
    if let Some(ip) = machine.own_address().filter(|_| by_address) {
        derived.fix("announce", ip.to_string().as_str());
    }
    derived.raw
}

/// The operator names each headless Service after its StatefulSet.
fn services(derived: &mut Derived, mode: &str) {
    let name = derived.machine.name_in_stateful_set().map(|name| name.to_string());
    let service = name.as_deref().and_then(|name| Some(name.split_once('.')?.1));
    let Some((set, domain)) = service.and_then(|it| it.split_once("-headless.")) else { return };
    let of = |set: &str| format!("{set}-headless.{domain}");
    match (mode, set.rsplit_once('-')) {
        ("cluster", Some((cluster, "leader" | "follower"))) => {
            let sets = ["leader", "follower"].map(|kind| of(&format!("{cluster}-{kind}")));
            derived.fix("peer_services", sets.to_vec());
        }
        ("replication", _) => {
            derived.fix("peer_services", of(set).as_str());
            // That of a RedisSentinel with this resource's name.
            derived.fix("sentinel_service", of(&format!("{set}-sentinel")).as_str());
        }
        ("sentinel", _) => derived.fix("sentinel_service", of(set).as_str()),
        _ => {}
    }
}

fn tls(derived: &mut Derived) {
    if !derived.asks_for("tls_dir", "TLS_MODE") {
        return;
    }
    let cert = Path::new(derived.get("REDIS_TLS_CERT").unwrap_or("/tls/tls.crt"));
    // Where the operator names no CA, the Secret usually has one all the same.
    derived.fix("tls_dir", cert.parent().unwrap_or(cert).to_string_lossy().as_ref());
    derived.copy("tls_cert_file", "REDIS_TLS_CERT");
    derived.copy("tls_key_file", "REDIS_TLS_CERT_KEY");
    if !derived.copy("tls_ca_file", "REDIS_TLS_CA_CERT") {
        derived.copy("tls_ca_file", "REDIS_TLS_CA_KEY");
    }
    derived.fix("tls_auth_clients", "optional");
}

fn sentinel(derived: &mut Derived) {
    derived.copy("port", "SENTINEL_PORT");
    // A Sentinel has no volume. This directory outlives a restart of its container.
    let config =
        Path::new(derived.get("SENTINEL_CONFIG_FILE").unwrap_or("/etc/redis/sentinel.conf"));
    derived.fix("data_dir", config.parent().unwrap_or(config).to_string_lossy().as_ref());
    derived.password("sentinel_password_variable", "REDIS_PASSWORD");
    derived.password("password_variable", "MASTER_PASSWORD");
    let switches =
        [("resolve-hostnames", "RESOLVE_HOSTNAMES"), ("announce-hostnames", "ANNOUNCE_HOSTNAMES")];
    let on = switches.iter().filter(|(_, variable)| derived.is_on(variable));
    let lines: Vec<String> = on.map(|(name, _)| format!("sentinel {name} yes")).collect();
    derived.fix("redis_defaults", lines);
}

fn data_server(derived: &mut Derived, known: &Known, is_cluster: bool) {
    derived.copy("port", "REDIS_PORT");
    derived.copy("data_dir", "DATA_DIR");
    derived.password("password_variable", "REDIS_PASSWORD");
    // A limit that the server did not have before could refuse writes to a full data set.
    derived.fix("maxmemory_percent", "0");
    let data_dir = derived.get("DATA_DIR").map(PathBuf::from).or(known.data_dir.clone());
    let data_dir = data_dir.unwrap_or_else(|| "/data".into());
    let mut lines: Vec<String> = Vec::new();
    if derived.asks_for("redis_defaults", "PERSISTENCE_ENABLED") {
        lines.extend(["save 900 1 300 10 60 10000".into(), "appendonly yes".into()]);
        if derived.machine.reads_volume {
            lines.push(format!("appendfilename {}", aof_name(&data_dir)));
        }
    } else {
        lines.push("appendonly no".into());
    }
    lines.extend(derived.get("REDIS_MAX_MEMORY").map(|bytes| format!("maxmemory {bytes}")));
    if is_cluster {
        let timeout = derived.get("CLUSTER_NODE_TIMEOUT").unwrap_or("5000");
        lines.push(format!("cluster-node-timeout {timeout}"));
        lines.push("cluster-require-full-coverage no".into());
        lines.push("cluster-allow-replica-migration yes".into());
        let dir = derived.get("NODE_CONF_DIR").unwrap_or("/node-conf");
        derived.fix("cluster_config_file", format!("{dir}/nodes.conf").as_str());
        node_port(derived);
    }
    derived.fix("redis_defaults", lines);
    if derived.asks_for("acl_file", "ACL_MODE") {
        users(derived, known, &data_dir);
    }
}

fn users(derived: &mut Derived, known: &Known, data_dir: &Path) {
    let path = derived.get("ACL_FILE_PATH").unwrap_or("/etc/redis/user.acl");
    // On a volume of its own the file is writable, and users are made at run time.
    let is_store = Path::new(path).starts_with(data_dir);
    derived.set(if is_store { "acl_store" } else { "acl_file" }, path, "ACL_FILE_PATH");
    let has_password = known.has_password || derived.get("REDIS_PASSWORD").is_some();
    if !has_password && guards_default_user(Path::new(path)) {
        let message = format!(
            "is not set, so the agent would open the `default` user that {path} restricts; \
             set `redisSecret` to its password"
        );
        derived.fault("password_variable", "REDIS_PASSWORD", message);
    }
}

fn guards_default_user(file: &Path) -> bool {
    let bytes = files::read(file, MAX_ACL_BYTES).unwrap_or_default();
    // Line by line, as a fault elsewhere in the file must not hide this one.
    let mut users = bytes.split(|byte| *byte == b'\n').flat_map(acl::parse).flatten();
    users.any(|user| user.name == "default" && !user.is_open())
}

fn node_port(derived: &mut Derived) {
    if !derived.is_on("NODEPORT") {
        return;
    }
    let pod = derived.machine.pod_name().replace('-', "_");
    for (key, variable) in [
        ("announce", "HOST_IP".to_owned()),
        ("announce_port", format!("announce_port_{pod}")),
        ("announce_bus_port", format!("announce_bus_port_{pod}")),
    ] {
        if !derived.copy(key, &variable) {
            derived.fault(
                key,
                &variable,
                "is not set, though NODEPORT is; check this pod's Service",
            );
        }
    }
}

/// Picks the spelling of the newest AOF. With the other, the server would not find its data.
fn aof_name(data_dir: &Path) -> &'static str {
    let last_write = |name: &&str| {
        let dirs = [data_dir.to_owned(), data_dir.join("appendonlydir")];
        let entries =
            dirs.into_iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(name));
        own.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max()
    };
    AOF_NAMES.into_iter().max_by_key(last_write).unwrap_or(AOF_NAMES[1])
}
