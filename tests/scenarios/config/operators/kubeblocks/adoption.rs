//! Converts, one pod at a time, what the stock addon started, and goes back.

use redis_agent_tests::*;

use super::{CLUSTER, KubeBlocks};
use crate::config::operators::container::{self, start_stock};
use crate::config::operators::{fail_over, wait_for_app_user, wait_for_link};

/// What the addon's config template holds that the agent owns.
const TEMPLATE: &str = "bind * -::*\ndir /data\nlogfile \"/data/running.log\"\npidfile /var/run/redis_6379.pid\n\
                        aclfile /etc/redis/users.acl\nio-threads-do-reads yes\nenable-debug-command yes";
const TLS: &str = "port 0\ntls-cert-file /etc/pki/tls/tls.crt\ntls-key-file /etc/pki/tls/tls.key\n\
                   tls-ca-cert-file /etc/pki/tls/ca.crt\ntls-auth-clients no\ntls-replication yes\n";

/// The addon replaces its own users in the file, and keeps all others.
fn start_stock_server(pod: &Pod, lines: &str) {
    let path = pod.data_dir().join("users.acl");
    let before = std::fs::read_to_string(&path).unwrap_or_default();
    let kept = before.lines().filter(|line| {
        !line.starts_with("user default ") && !line.starts_with("user kbreplicator")
    });
    let users = format!(
        "{}\nuser default on >{PASSWORD} ~* &* +@all\nuser kbreplicator on >{PASSWORD} +psync +replconf +ping\n\
         user kbreplicator-sentinel on >{PASSWORD} &* +multi +slaveof +ping +exec +subscribe +config|rewrite \
         +role +publish +info +client|setname +client|kill +script|kill\n",
        kept.collect::<Vec<_>>().join("\n")
    );
    std::fs::write(path, users).unwrap();
    if !pod.config().read("redis.conf").contains(TEMPLATE) {
        pod.add_redis_config(TEMPLATE);
    }
    let text = format!(
        "include /etc/conf/redis.conf\n{TLS}tls-port 6379\naclfile /data/users.acl\n\
         masteruser kbreplicator\nmasterauth \"{PASSWORD}\"\n{lines}\n"
    );
    start_stock(pod, "/etc/redis/redis.conf", &text, &[]);
}

fn make_app_user(pod: &Pod) {
    pod.redis().run(&["ACL", "SETUSER", "app", "on", ">app pass"]);
}

/// The addon's preStop, then the end of the pod.
fn stop_stock(pod: &Pod) {
    pod.redis().run(&["ACL", "SAVE"]);
    container::stop(pod);
}

fn start_stock_member(pod: &Pod, primary: &Pod) {
    let follows =
        if pod == primary { String::new() } else { format!("replicaof {} 6379", primary.host()) };
    start_stock_server(pod, &format!("replica-announce-ip {}\n{follows}", pod.host()));
    if pod != primary {
        wait_for_link(pod);
    }
}

/// `primary` counts only at the first start. After that, the file keeps what Sentinel has learned.
fn start_stock_sentinel(pod: &Pod, primary: &Pod) {
    let text = format!(
        "{TLS}tls-port 26379\naclfile /data/users.acl\nsentinel announce-ip {}\nsentinel resolve-hostnames yes\n\
         sentinel announce-hostnames yes\nsentinel sentinel-user default\nsentinel sentinel-pass \"{SENTINEL_PASSWORD}\"\n\
         sentinel monitor {CLUSTER} {} 6379 2\nsentinel auth-user {CLUSTER} kbreplicator-sentinel\n\
         sentinel auth-pass {CLUSTER} \"{PASSWORD}\"\nsentinel failover-timeout {CLUSTER} 6000\n",
        pod.host(),
        primary.host()
    );
    let users = format!("user default on >{SENTINEL_PASSWORD} ~* &* +@all\n");
    std::fs::write(pod.data_dir().join("users.acl"), users).unwrap();
    start_stock(pod, "/data/sentinel/redis-sentinel.conf", &text, &["--sentinel"]);
}

fn wait_until_it_names(sentinel: &Pod, primary: &Pod) {
    wait_for(&format!("{sentinel:?} to name {primary:?}"), || {
        let view = Fields(sentinel.connect()?.query(&["SENTINEL", "MASTER", CLUSTER])?);
        view.expect("ip", &primary.host())?.expect("num-other-sentinels", "2").map(drop)
    });
}

/// The servers go first and come back last: the stock ones know only stock Sentinels.
#[test]
fn isolated_replication_is_converted_beside_stock_pods_and_goes_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let operator = KubeBlocks::replication(&lab, 2, 3);
    let group = &operator.group;
    let (first, second) = (&group.pods[0], &group.pods[1]);
    let convert = |pod: &Pod| {
        stop_stock(pod);
        operator.start(pod);
        operator.wait_ready(pod);
    };
    group.pods.iter().for_each(|pod| start_stock_member(pod, first));
    group.sentinels.iter().for_each(|pod| start_stock_sentinel(pod, first));
    group.sentinels.iter().for_each(|pod| wait_until_it_names(pod, first));
    group.pods.iter().for_each(make_app_user);
    group.router().fill("key", 200);

    convert(second);
    // The stock primary's own switchover.
    fail_over(&group.sentinels[0], CLUSTER, second);
    second.wait_role("primary");
    convert(first);
    group.sentinels.iter().for_each(convert);
    let writer = group.wait_settled().writer();
    operator.switchover(second, Some(first));

    // The stock Sentinels' own files know nothing of that switchover.
    for pod in &group.sentinels {
        operator.stop(pod);
        start_stock_sentinel(pod, first);
        wait_until_it_names(pod, first);
    }
    operator.stop(second);
    start_stock_member(second, first);
    operator.switchover(first, None);
    operator.stop(first);
    start_stock_member(first, second);
    writer.finish();
    group.router().assert_filled("key", 200);
    group.pods.iter().for_each(wait_for_app_user);
}

#[test]
fn isolated_a_pod_with_the_valkey_addons_variables_follows_a_stock_primary() {
    let lab = Lab::isolated(&Server::preferring("valkey"));
    let mut operator = KubeBlocks::replication(&lab, 2, 0);
    operator.is_valkey_addon = true;
    let (first, second) = (&operator.group.pods[0], &operator.group.pods[1]);
    let text = format!(
        "{TLS}tls-port 6379\ndir /data\nrepl-diskless-sync-delay 0\nrequirepass {PASSWORD}\nmasterauth {PASSWORD}\n"
    );
    start_stock(first, "/etc/valkey/valkey.conf", &text, &[]);
    first.redis().run(&["SET", "key", "value"]);
    second.config().remove("redis.conf");
    second.config().write("valkey.conf", "maxmemory-policy allkeys-lfu\n");
    operator.start(second);
    operator.wait_ready(second);
    assert_eq!(second.redis().config("maxmemory-policy").unwrap(), "allkeys-lfu");

    container::stop(first);
    operator.start(first);
    let primary = operator.group.wait_settled().primary();
    operator.switchover(&primary, None);
    assert_ne!(operator.group.wait_settled().primary(), primary);
    assert_eq!(operator.group.primary().redis().query::<String>(&["GET", "key"]).unwrap(), "value");
}

#[test]
fn isolated_a_cluster_is_converted_beside_stock_pods_and_goes_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let operator = KubeBlocks::cluster(&lab, 1);
    let group = &operator.group;
    let stock = |pod: &Pod| {
        let lines = "cluster-enabled yes\ncluster-config-file /data/nodes.conf\ntls-cluster yes";
        start_stock_server(pod, &format!("{lines}\ncluster-announce-ip {}", pod.ip()));
    };
    group.pods.iter().for_each(stock);
    container::create_cluster(&group.pods, 0);
    group.pods.iter().for_each(make_app_user);
    group.router().fill("key", 200);
    let identity = |pod: &Pod| (pod.redis().run(&["CLUSTER", "MYID"]), pod.slot_count().unwrap());
    let before: Vec<_> = group.pods.iter().map(identity).collect();

    for pod in &group.pods {
        stop_stock(pod);
        operator.start(pod);
        operator.wait_ready(pod);
        wait_for_app_user(pod);
    }
    group.wait_settled();
    operator.stop(&group.pods[0]);
    stock(&group.pods[0]);
    wait_for_app_user(&group.pods[0]);
    group.router().assert_filled("key", 200);
    assert_eq!(group.pods.iter().map(identity).collect::<Vec<_>>(), before);
}
