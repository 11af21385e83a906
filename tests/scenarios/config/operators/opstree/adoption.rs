//! Converts what the operator's own image started, and goes back.

use std::fs;

use redis_agent_tests::*;

use super::{Resource, stop};
use crate::config::operators::{container, fail_over, wait_for_link};

const TLS: &str = "port 0\ntls-port 6379\ntls-cert-file /tls/tls.crt\ntls-key-file /tls/tls.key\n\
                   tls-ca-cert-file /tls/ca.crt\ntls-auth-clients optional\ntls-replication yes\n";

fn start_stock(pod: &Pod, lines: &str) {
    let text =
        format!("{TLS}requirepass \"{PASSWORD}\"\nmasterauth \"{PASSWORD}\"\ndir /data\n{lines}\n");
    container::start_stock(pod, "/etc/redis/redis.conf", &text, &[]);
}

#[test]
fn isolated_volumes_are_adopted_under_either_name_of_the_aof_and_given_back() {
    for (server, aof) in [
        (Server::oldest(), "Appendonly.aof"),
        (Server::newest(), "Appendonly.aof"),
        (Server::newest(), "appendonly.aof"),
    ] {
        let lab = Lab::isolated(&server);
        let (pod, resource) = (lab.pod("single-0"), Resource::read("redis.yaml", "standalone"));
        resource.prepare(&pod);
        // With no snapshot, only the AOF holds the keys.
        let stock =
            || start_stock(&pod, &format!("save \"\"\nappendonly yes\nappendfilename {aof}"));
        stock();
        pod.redis().run(&["SET", "before", "1"]);
        resource.convert(&lab, &pod);
        pod.redis().run(&["SET", "with-agent", "1"]);
        stop(&pod);
        stock();
        assert_eq!(
            wait_for("the keys", || pod.connect()?.query::<u32>(&["DBSIZE"])),
            2,
            "{aof} on {}",
            server.name
        );
    }
}

#[test]
fn isolated_a_cluster_node_is_converted_beside_stock_ones_and_goes_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.0"));
    let (group, resource) = (lab.cluster(3, 1), Resource::read("cluster.yaml", "cluster"));
    let lines = "tls-cluster yes\nappendonly yes\ncluster-enabled yes\ncluster-config-file /node-conf/nodes.conf";
    for pod in &group.pods {
        resource.prepare(pod);
        start_stock(pod, lines);
    }
    container::create_cluster(&group.pods, 0);
    group.router().fill("key", 200);
    let pod = &group.pods[1];
    let id = pod.redis().run(&["CLUSTER", "MYID"]);

    resource.convert(&lab, pod);
    group.router().assert_filled("key", 200);
    assert_eq!(pod.redis().run(&["CLUSTER", "MYID"]), id);
    stop(pod);
    start_stock(pod, lines);
    group.router().assert_filled("key", 200);
}

#[test]
fn isolated_users_of_an_acl_secret_or_volume_are_adopted_and_given_back() {
    for (path, is_volume) in [("/etc/redis/user.acl", false), ("/data/redis/user.acl", true)] {
        let lab = Lab::isolated(&Server::newest());
        let resource = || {
            Resource::read("redis.yaml", "standalone")
                .with(&[("ACL_MODE", "true"), ("ACL_FILE_PATH", path)])
        };
        let pod = lab.pod("single-0");
        resource().prepare(&pod);
        let file = if is_volume {
            pod.data_dir().join("redis/user.acl")
        } else {
            container::inside(&pod, path)
        };
        let users =
            format!("user default on >{PASSWORD} ~* &* +@all\nuser app on >old ~* +@read\n");
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, &users).unwrap();
        let admits =
            |user, password| pod.access().with_user(user, password).connect(&pod.address()).is_ok();

        // The file alone guards this server, and the agent must not open it.
        resource().with(&[("REDIS_PASSWORD", "")]).start(&pod);
        let message = container::termination_message(&pod);
        assert!(message.contains("set `redisSecret`"), "{message}");
        assert_eq!(fs::read_to_string(&file).unwrap(), users);

        resource().convert(&lab, &pod);
        assert!(admits("app", "old"));
        if is_volume {
            pod.redis().run(&["ACL", "SETUSER", "later", "on", ">new"]);
        }
        stop(&pod);
        start_stock(&pod, &format!("aclfile {path}"));
        pod.redis();
        assert_eq!(
            [admits("app", "old"), admits("later", "new"), admits("default", "wrong")],
            [true, is_volume, false]
        );
    }
}

#[test]
fn isolated_replication_and_its_sentinel_are_converted_beside_stock_pods_and_go_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.0"));
    let group = lab.replication(2, 1);
    let (first, second, sentinel) = (&group.pods[0], &group.pods[1], &group.sentinels[0]);
    let servers = Resource::read("replication.yaml", "replication");
    let stock = |pod: &Pod| start_stock(pod, "appendonly yes\nrepl-diskless-sync-delay 0");
    // Every pod starts as a primary, and the operator sends the rest to the one that it picks.
    let attach = |pod: &Pod, primary: &Pod| {
        pod.redis().run(&["SLAVEOF", &primary.ip().to_string(), "6379"]);
        wait_for_link(pod);
    };
    for pod in &group.pods {
        servers.prepare(pod);
        stock(pod);
    }
    attach(second, first);
    first.redis().run(&["SET", "before", "1"]);
    servers.convert(&lab, second);
    attach(second, first);

    // A Sentinel has no volume, so the operator registers the primary anew.
    Resource::read("sentinel.yaml", "sentinel").provision(&lab, &group.sentinels);
    sentinel.redis().run(&[
        "SENTINEL",
        "MONITOR",
        "mymaster",
        &first.ip().to_string(),
        "6379",
        "1",
    ]);
    sentinel.redis().run(&["SENTINEL", "SET", "mymaster", "auth-pass", PASSWORD]);
    fail_over(sentinel, "mymaster", second);
    servers.convert(&lab, first);
    attach(first, second);
    second.redis().run(&["SET", "with-agent", "1"]);

    stop(first);
    stock(first);
    attach(first, second);
    wait_until("both keys", || first.redis().query::<u32>(&["DBSIZE"]).is_ok_and(|keys| keys == 2));
}
