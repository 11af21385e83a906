//! Whole configs, with TLS and a password.

use super::{merged, target};
use crate::conf::render;
use crate::model::secrets::StartupSecrets;
use crate::model::secrets::testing::Authority;
use crate::model::{
    AuthClients, KeyPairFiles, Password, SecretSource, Settings, TlsSettings, Topology,
};

fn settings(topology: Topology, announce: &str, ip: &str) -> Settings {
    let mut settings = Settings::defaults(topology);
    settings.group.name = Some("shop".into());
    settings.auth.password = Some(SecretSource::File("/secrets/password".into()));
    settings.network.announce = announce.parse().unwrap();
    settings.network.announce_ip = ip.parse().ok();
    settings.tls = Some(TlsSettings {
        identity: KeyPairFiles {
            cert_file: "/tls/tls.crt".into(),
            key_file: "/tls/tls.key".into(),
        },
        client_identity: None,
        ca_file: "/tls/ca.crt".into(),
        key_passphrase_file: None,
        auth_clients: AuthClients::No,
        verify_names: false,
        ca_overlap: Default::default(),
    });
    settings
}

/// The certificate covers `*.redis.prod`.
fn config(settings: &Settings, version: &str) -> String {
    let (target, authority, mut start) =
        (target(settings, version), Authority::new("ca"), StartupSecrets::default());
    let mut material = authority.material();
    material.identities.server = authority.issue_for(&["*.redis.prod"]);
    start.access.tls = Some(material.into());
    start.access.passwords = vec![Password::new("secret")];
    let merged = merged(target, "maxmemory-policy allkeys-lru\nlatency-tracking no").unwrap();
    let mut lines = render::masked(&render::lines(target, &merged, &[], &start));
    // The users' rights have tests of their own.
    lines.iter_mut().for_each(|line| line.directive.args.truncate(3));
    render::text(target.version, &lines)
}

#[test]
fn whole_configs() {
    let by_name = settings(Topology::Cluster, "a-0.redis.prod:6379", "10.0.0.11");
    insta::assert_snapshot!("cluster_6_2", config(&by_name, "redis-6.2.14"));
    insta::assert_snapshot!("cluster_8", config(&by_name, "redis-8.8.0"));
    let mut on_ipv6 = settings(Topology::Cluster, "[fd00::2]:31001", "fd00::2");
    (on_ipv6.tls, on_ipv6.network.bind) = (None, "fd00::3".parse().ok());
    insta::assert_snapshot!("cluster_plaintext_ipv6_valkey", config(&on_ipv6, "valkey-9.1.0"));
    let replica = settings(Topology::Replication, "a-0.redis.prod:6379", "10.0.0.11");
    insta::assert_snapshot!("replication_7_2", config(&replica, "redis-7.2.4"));
}

#[test]
fn clients_are_sent_to_a_name_only_if_the_certificate_covers_it() {
    for (announce, endpoint_type) in
        [("a-0.redis.prod:6379", "hostname"), ("a-0.redis.dev:6379", "ip")]
    {
        let config = config(&settings(Topology::Cluster, announce, "10.0.0.11"), "redis-7.0");
        assert!(
            config.contains(&format!("cluster-preferred-endpoint-type {endpoint_type}\n")),
            "{config}"
        );
    }
}
