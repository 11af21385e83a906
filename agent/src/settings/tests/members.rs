use super::{Case, announced};
use crate::settings::{persist, with_peers};

fn replication(peers: &str) -> Case {
    Case::new().flag("topology", "replication").flag("peers", peers)
}

fn me(case: &Case) -> String {
    case.settings().group.me.unwrap().entry()
}

#[test]
fn a_pod_finds_itself_by_bind_then_name_then_address() {
    let all = "redis-10.redis, redis-1.redis:7000/9000, 10.0.0.11, [fd00::2]";
    assert_eq!(me(&replication(all).flag("bind", "fd00::2")), "[fd00::2]:6379/9121");
    assert_eq!(me(&replication(all)), "redis-1.redis:7000/9000");
    assert_eq!(me(&replication(all).variables("POD_NAME=redis-10")), "redis-10.redis:6379/9121");
    assert_eq!(me(&replication("10.0.0.10,10.0.0.11")), "10.0.0.11:6379/9121");
    assert_eq!(me(&replication("other.test,alias.test")), "alias.test:6379/9121");
    assert_eq!(me(&replication("127.0.0.1:1,127.0.0.1:2").flag("port", "2")), "127.0.0.1:2/9121");
}

#[test]
fn no_match_or_two_is_an_error() {
    replication("redis-0,redis-10").assert_refused("no entry is this pod");
    replication("redis-1.a,redis-1.b").assert_refused("both redis-1.a:6379 and redis-1.b:6379");
}

#[test]
fn a_list_must_fit_the_topology() {
    replication("a=redis-1").assert_refused("names a shard");
    replication("redis-1,REDIS-1:6379").assert_refused("lists redis-1:6379 twice");
    for url in ["redis://:hunter2@a", "user:hunter2@a", "redis://:hunter2==@a"] {
        let said = replication(&format!("redis-1,{url}")).mistakes();
        assert!(said.contains("is a URL") && !said.contains("hunter2"), "{said}");
    }
    let without_peers = || Case::new().flag("topology", "replication");
    without_peers().assert_refused("peers (not set)");
    replication("redis-1").flag("sentinels", "s").assert_refused("group (not set)");
    replication("redis-1").flag("topology", "cluster").assert_refused("names no shard");
    assert!(without_peers().flag("auto_join", "no").settings().group.me.is_none());
}

#[test]
fn members_and_mistakes_are_limited() {
    let list = |count: usize, host: &str| {
        replication(&(1..=count).map(|n| format!("{host}-{n},")).collect::<String>())
    };
    assert_eq!(list(4096, "redis").settings().group.peers.len(), 4096);
    list(4097, "redis").assert_refused("the limit of 4096 members");
    list(4096, "no host").assert_refused("100 mistakes");
}

#[test]
fn each_kind_of_member_has_its_own_usual_port() {
    let case = replication("a")
        .flag("topology", "sentinel")
        .flag("sentinels", "redis-1,b")
        .flag("group", "g");
    let group = case.settings().group;
    assert_eq!((group.peers[0].endpoint.port, group.sentinels[1].endpoint.port), (6379, 26379));
    case.flag("sentinel_quorum", "3").assert_refused("2 Sentinels can never reach it");
}

#[test]
fn a_lease_excludes_every_other_way_to_decide_the_roles() {
    let leased = || replication("redis-0,redis-1").flag("lease", " Cache ");
    let lease = leased().flag("lease_down_after", "3s").settings().group.lease.unwrap();
    assert_eq!((lease.name.as_str(), lease.down_after.as_secs()), ("cache", 3));
    for (key, value, why) in [
        ("sentinels", "s-0", "only one of them"),
        ("topology", "standalone", "only in the replication topology"),
        ("auto_join", "false", "needs `auto_join`"),
        ("replication_user", "default", "excludes `replication_user`"),
        ("lease_down_after", "1s", "lease_down_after"),
        ("lease", "a/b", "lease"),
    ] {
        leased().flag(key, value).assert_refused(why);
    }
}

#[test]
fn a_pod_that_is_scaled_in_keeps_its_identity_and_what_it_announces() {
    let case = replication("redis-0,redis-1").flag("announce_map", "redis-0=a:1,redis-1=b:2");
    let before = case.settings();
    persist(&before).unwrap();
    let after = case.flag("peers", "redis-0").flag("announce_map", "redis-0=a:1").settings();
    assert_eq!((after.group.peers.len(), after.group.me), (1, before.group.me));
    assert_eq!(after.network, before.network);
}

#[test]
fn an_actions_own_list_replaces_the_peers() {
    let settings = replication("redis-0,redis-1").flag("peer_http_port", "9000").settings();
    let changed = with_peers(&settings, "redis-0, redis-2:7000").unwrap();
    assert_eq!(changed.group.peers[1].entry(), "redis-2:7000/9000");
    assert_eq!(changed.group.me, settings.group.me);
    for bad in ["", "a=b", "a:0"] {
        assert!(
            with_peers(&settings, bad).unwrap_err().to_string().contains("given to the action")
        );
    }
}

#[test]
fn what_a_pod_announces() {
    let map = "redis-0=203.0.113.6:31000@31100,redis-1=:31001@31101";
    for (flags, expected) in [
        (&[][..], "redis-1.redis:6379 10.0.0.11 16379"),
        (&[("bind", "10.0.0.12")], "redis-1.redis:6379 10.0.0.12 16379"),
        (&[("port", "7000")], "redis-1.redis:7000 10.0.0.11 17000"),
        (&[("announce", "fd00::2")], "[fd00::2]:6379 fd00::2 16379"),
        (&[("announce", "lb.test:443"), ("announce_bus_port", "444")], "lb.test:443 10.0.0.11 444"),
        (&[("announce_ip", "fd00::2,10.0.0.11")], "redis-1.redis:6379 fd00::2 16379"),
        (
            &[("announce", "203.0.113.7"), ("announce_map", map)],
            "203.0.113.7:31001 203.0.113.7 31101",
        ),
    ] {
        let case = Case::new()
            .flag("topology", "cluster")
            .flag("peers", "a=redis-0.redis,a=redis-1.redis");
        let case = flags.iter().fold(case, |case, (key, value)| case.flag(key, value));
        assert_eq!(announced(&case.settings()), expected, "{flags:?}");
    }
    let alone = Case::new().settings();
    assert_eq!(announced(&alone), "redis-1.redis.prod.svc.cluster.local:6379 10.0.0.11 16379");
}

#[test]
fn an_address_that_cannot_work_is_refused() {
    Case::new().flag("announce", "0.0.0.0").assert_refused("nobody can connect");
    Case::new().flag("announce_map", "redis-0=a").assert_refused("0 entries for this pod");
    Case::new().flag("http_port", "6379").assert_refused("also the server's `port`");
    replication("a=redis-1")
        .flag("topology", "cluster")
        .flag("port", "60000")
        .assert_refused("bus_port");
}
