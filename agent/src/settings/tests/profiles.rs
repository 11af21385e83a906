use std::fs;

use rcgen::{CertificateParams, DnType, KeyPair};

use super::{Case, announced};
use crate::model::{EndpointType, Member, Request, SecretSource, Topology};
use crate::settings::profiles::kubeblocks::{actions, lists};
use crate::store::run_dir::RunDir;

const EVERY_POD: &str = "REDIS_AGENT_PROFILE=kubeblocks CLUSTER_NAME=demo CURRENT_POD_IP=10.0.0.11 \
    CURRENT_POD_HOST_IP=192.0.2.1 REDIS_DEFAULT_PASSWORD=p";

fn replica() -> Case {
    Case::new().variables(EVERY_POD).variables(
        "CURRENT_POD_NAME=demo-redis-2 REDIS_COMPONENT_NAME=demo-redis SENTINEL_PASSWORD=s \
         REDIS_POD_FQDN_LIST=demo-redis-0.h,demo-redis-10.h,demo-redis-2.h \
         SENTINEL_POD_FQDN_LIST=demo-redis-sentinel-0.s,demo-redis-sentinel-1.s",
    )
}

fn shard() -> Case {
    Case::new().variables(EVERY_POD).variables(
        "CURRENT_POD_NAME=demo-shard-m2p-1 CURRENT_SHARD_COMPONENT_NAME=demo-shard-m2p \
         CURRENT_SHARD_COMPONENT_SHORT_NAME=shard-m2p \
         CURRENT_SHARD_POD_FQDN_LIST=demo-shard-m2p-0.h,demo-shard-m2p-1.h \
         ALL_SHARDS_COMPONENT_SHORT_NAMES=shard-m2p:shard-m2p,shard-a7k:shard-a7k \
         ALL_SHARDS_POD_FQDN_LIST= ALL_SHARDS_POD_FQDN_LIST_SHARD_A7K=demo-shard-a7k-0.h \
         ALL_SHARDS_POD_FQDN_LIST_SHARD_OLD=demo-shard-old-0.h",
    )
}

fn entries(members: &[Member]) -> String {
    members.iter().map(Member::entry).collect::<Vec<_>>().join(" ").replace(":6379/9121", "")
}

#[test]
fn kubeblocks_members_are_in_the_order_of_their_ordinals() {
    let settings = replica().settings();
    assert_eq!(entries(&settings.group.peers), "demo-redis-0.h demo-redis-2.h demo-redis-10.h");
    assert_eq!(
        (settings.topology, settings.group.name.unwrap().as_str()),
        (Topology::Replication, "demo-redis")
    );
    let sentinel = replica()
        .variables("CURRENT_POD_NAME=demo-redis-sentinel-1 CUSTOM_SENTINEL_MASTER_NAME=m")
        .settings();
    assert_eq!((sentinel.topology, sentinel.network.port), (Topology::Sentinel, 26379));
    assert_eq!(sentinel.own_password(), Some(&SecretSource::Variable("SENTINEL_PASSWORD".into())));
    assert_eq!(sentinel.group.name.unwrap(), "m");
}

#[test]
fn kubeblocks_shards_are_those_named_even_before_their_lists_resolve() {
    let own = "shard-m2p=demo-shard-m2p-0.h shard-m2p=demo-shard-m2p-1.h";
    let peers = |case: Case| entries(&case.settings().group.peers);
    assert_eq!(peers(shard()), format!("shard-a7k=demo-shard-a7k-0.h {own}"));
    assert_eq!(
        peers(shard().variables("ALL_SHARDS_POD_FQDN_LIST_SHARD_A7K=")),
        format!("shard-a7k=demo-shard-a7k-0.h shard-a7k=demo-shard-a7k-1.h {own}")
    );
    let on_hosts = "REDIS_CLUSTER_ALL_SHARDS_HOST_NETWORK_PORT=shard-a7k:1057 \
                    REDIS_CLUSTER_ALL_SHARDS_METRICS_HOST_NETWORK_PORT=shard-a7k:1058";
    assert_eq!(
        peers(shard().variables(on_hosts)),
        format!("shard-a7k=demo-shard-a7k-0.h:1057/1058 {own}")
    );
}

#[test]
fn kubeblocks_has_five_ways_to_announce() {
    let ports = "CURRENT_SHARD_ADVERTISED_PORT=s-0:31000,s-10:31010,s-1:31001 \
                 CURRENT_SHARD_ADVERTISED_BUS_PORT=s-0:32000,s-1:32001";
    let balanced =
        "CURRENT_SHARD_LB_ADVERTISED_PORT=l-1:31001 CURRENT_SHARD_LB_ADVERTISED_BUS_PORT=l-1:32001";
    for (case, expected) in [
        (
            shard()
                .variables(balanced)
                .variables("CURRENT_SHARD_LB_ADVERTISED_HOST=l-0:a.test,l-1:203.0.113.7"),
            "203.0.113.7:6379 203.0.113.7 16379",
        ),
        (
            shard().variables(balanced).variables("CURRENT_SHARD_LB_ADVERTISED_HOST=l-0,l-1"),
            "192.0.2.1:31001 192.0.2.1 32001",
        ),
        (shard().variables(ports), "192.0.2.1:31001 192.0.2.1 32001"),
        (
            shard().variables(
                "REDIS_CLUSTER_HOST_NETWORK_PORT=1057 SERVICE_PORT=1057 CLUSTER_BUS_PORT=1060",
            ),
            "192.0.2.1:1057 192.0.2.1 1060",
        ),
        (shard(), "demo-shard-m2p-1.h:6379 10.0.0.11 16379"),
        (
            replica().variables("REDIS_ADVERTISED_PORT=s-10:31010,s-2:31002"),
            "192.0.2.1:31002 192.0.2.1 16379",
        ),
        (
            replica().variables(
                "REDIS_LB_ADVERTISED_PORT=l-2:6379 REDIS_LB_ADVERTISED_HOST=l-2:lb.test",
            ),
            "lb.test:6379 10.0.0.11 16379",
        ),
        (replica().variables("FIXED_POD_IP_ENABLED=true"), "10.0.0.11:6379 10.0.0.11 16379"),
        (replica(), "demo-redis-2.h:6379 10.0.0.11 16379"),
    ] {
        assert_eq!(announced(&case.settings()), expected);
    }
    let by_name =
        shard().variables(balanced).variables("CURRENT_SHARD_LB_ADVERTISED_HOST=l-1:a.test");
    assert_eq!(by_name.settings().network.endpoint_type, EndpointType::Hostname);
    replica()
        .variables("REDIS_ADVERTISED_PORT=s-0:31000")
        .assert_refused("has no port for demo-redis-2");
}

#[test]
fn kubeblocks_valkey_addon_has_its_own_names_and_one_user() {
    let case = Case::new().variables(EVERY_POD).variables(
        "CURRENT_POD_NAME=v-1 VALKEY_POD_FQDN_LIST=v-0.h,v-1.h VALKEY_COMPONENT_NAME=v \
         VALKEY_DEFAULT_PASSWORD=p VALKEY_HOST_NETWORK_PORT=1057 SERVICE_PORT=1057 \
         VALKEY_METRICS_HTTP_PORT=1058",
    );
    let settings = case.settings();
    assert_eq!(entries(&settings.group.peers), "v-0.h:1057/1058 v-1.h:1057/1058");
    assert_eq!(announced(&settings), "192.0.2.1:1057 192.0.2.1 11057");
    assert_eq!(
        settings.auth.password,
        Some(SecretSource::Variable("VALKEY_DEFAULT_PASSWORD".into()))
    );
    assert_eq!(settings.auth.replication_user.unwrap(), "default");
}

#[test]
fn kubeblocks_without_its_account_secret_is_refused_unless_that_is_meant() {
    let case = shard().variables("REDIS_DEFAULT_PASSWORD=");
    case.assert_refused("the Secret of the `default` account is missing");
    assert_eq!(case.variables("REDIS_AGENT_PASSWORD_VARIABLE=none").settings().auth.password, None);
    Case::new().flag("profile", "kubeblocks").assert_refused("no pod of the addon");
}

#[test]
fn kubeblocks_own_issuer_is_refused_only_where_components_must_trust_each_other() {
    let with_leaf_for = |case: Case, name: &str| {
        for (file, names) in [("ca.crt", vec![]), ("tls.crt", vec![name.to_owned()])] {
            let mut params = CertificateParams::new(names).unwrap();
            params.distinguished_name.push(DnType::CommonName, "KubeBlocks");
            let pem = params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem();
            fs::write(case.dir.path().join(file), pem).unwrap();
        }
        let variables = format!("TLS_ENABLED=true TLS_MOUNT_PATH={}", case.dir.path().display());
        case.variables(&variables)
    };
    let built_in = "*.demo-redis-headless.prod.svc.cluster.local";
    with_leaf_for(replica(), built_in).assert_refused("issuer: UserProvided");
    assert!(with_leaf_for(replica(), "*.svc.cluster.local").settings().tls.is_some());
    with_leaf_for(shard(), built_in).assert_refused("issuer: UserProvided");
    let no_sentinels = replica().variables("SENTINEL_POD_FQDN_LIST=");
    assert!(with_leaf_for(no_sentinels, built_in).settings().tls.is_some());
}

#[test]
fn kubeblocks_lists_of_an_action_outlast_a_stale_process() {
    let stale = replica();
    let run_dir = RunDir::new(stale.dir.path());
    lists::share_at_start(&stale.machine, &run_dir).unwrap();
    let action =
        replica().variables("KB_AGENT_ACTION=[] REDIS_POD_FQDN_LIST=demo-redis-2.h,demo-redis-3.h");
    lists::share(&action.machine, &run_dir).unwrap();
    lists::share_at_start(&stale.machine, &run_dir).unwrap();
    assert_eq!(entries(&stale.settings().group.peers), "demo-redis-2.h demo-redis-3.h");
    let restarted = stale.variables("REDIS_POD_FQDN_LIST=demo-redis-2.h");
    lists::share_at_start(&restarted.machine, &run_dir).unwrap();
    assert_eq!(entries(&restarted.settings().group.peers), "demo-redis-2.h");
}

#[test]
fn kubeblocks_parameters_complete_a_request() {
    let complete =
        |case: Case, request| actions::complete(&case.machine, &case.settings(), request);
    let leave = || Request::Leave { member: None, shard: None, peers: None };
    let removal = complete(shard().variables("KB_REMOVE_SHARD_NAME=demo-shard-m2p"), leave());
    assert!(matches!(removal, Ok(Request::Leave { shard: Some(name), .. }) if name == "shard-m2p"));
    let unlisted =
        complete(shard().variables("KB_LEAVE_MEMBER_POD_FQDN=demo-shard-m2p-2.h"), leave());
    assert!(unlisted.unwrap().peers().unwrap().contains("shard-m2p=demo-shard-m2p-2.h:6379"));
    let alone = replica().variables("REDIS_POD_FQDN_LIST=demo-redis-2.h");
    let switchover = Request::Switchover { to: None, expect_primary: None, peers: None };
    assert!(complete(alone, switchover).unwrap_err().contains("no other pod"));
}

#[test]
fn opstree_settings_follow_its_variables() {
    let pod = || {
        Case::new().variables(
            "REDIS_AGENT_PROFILE=opstree SETUP_MODE=cluster TLS_MODE=true REDIS_TLS_CERT=/t/c.pem",
        )
    };
    for (variable, ca) in [
        ("A=", "/t/ca.crt"),
        ("REDIS_TLS_CA_CERT=/t/new", "/t/new"),
        ("REDIS_TLS_CA_KEY=/t/old", "/t/old"),
    ] {
        assert_eq!(pod().variables(variable).settings().tls.unwrap().ca_file.to_str(), Some(ca));
    }
    let settings = pod().variables("NODEPORT=true HOST_IP=192.0.2.1 announce_port_redis_1=31001 announce_bus_port_redis_1=31002").settings();
    assert_eq!(announced(&settings), "192.0.2.1:31001 192.0.2.1 31002");
    assert_eq!(settings.server.cluster_config_file.to_str(), Some("/node-conf/nodes.conf"));
    assert!(!settings.group.auto_join);
    pod().variables("NODEPORT=true").assert_refused("announce_port_redis_1");
    pod().variables("TLS_MODE=ture").assert_refused("neither true nor false");
    assert!(pod().variables("ACL_MODE=true").settings().auth.acl_file.is_some());
    assert!(
        pod()
            .variables("ACL_MODE=true ACL_FILE_PATH=/data/redis/user.acl")
            .settings()
            .auth
            .acl_store
            .is_some()
    );
    let sentinel = pod().variables("SETUP_MODE=sentinel MASTER_PASSWORD=p").settings();
    assert_eq!((sentinel.own_password(), sentinel.auth.password.is_some()), (None, true));
}

#[test]
fn opstree_never_opens_a_default_user_that_its_acl_volume_guards() {
    let pod = |acl: &str| {
        let case = Case::new();
        fs::write(case.dir.path().join("user.acl"), acl).unwrap();
        let paths = format!("DATA_DIR={0} ACL_FILE_PATH={0}/user.acl", case.dir.path().display());
        case.variables("REDIS_AGENT_PROFILE=opstree SETUP_MODE=standalone ACL_MODE=true")
            .variables(&paths)
    };
    for acl in
        ["user default on >p ~* +@all", "\u{feff}USER  default off\r\n", "?\nuser default >p"]
    {
        pod(acl).assert_refused("set `redisSecret`");
        assert!(pod(acl).variables("REDIS_PASSWORD=p").settings().auth.password.is_some());
        assert!(
            pod(acl)
                .variables("REDIS_AGENT_PASSWORD_VARIABLE=none")
                .settings()
                .auth
                .password
                .is_none()
        );
    }
    for acl in ["", "user app on >p", "user default on nopass ~* &* +@all"] {
        assert!(pod(acl).settings().auth.acl_store.is_some());
    }
}

#[test]
fn opstree_pods_look_for_each_other_in_the_services_of_their_resource() {
    for (mode, set, peers, sentinels) in [
        ("cluster", "a-follower", "a-leader a-follower", None),
        ("replication", "a", "a", Some("a-sentinel")),
        ("sentinel", "a-sentinel", "", Some("a-sentinel")),
    ] {
        let mut case =
            Case::new().variables(&format!("REDIS_AGENT_PROFILE=opstree SETUP_MODE={mode}"));
        let service = |set: &str| -> crate::model::Host {
            format!("{set}-headless.prod.svc.cluster.local").parse().unwrap()
        };
        case.machine.hostname = format!("{set}-1");
        case.machine.hosts = format!("10.0.0.11 {set}-1.{} {set}-1", service(set));
        let found = case.settings().group.discovery.unwrap();
        let peers: Vec<_> = peers.split_whitespace().map(service).collect();
        assert_eq!((found.peer_services, found.sentinel_service), (peers, sentinels.map(service)));
    }
}
