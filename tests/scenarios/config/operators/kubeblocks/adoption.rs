//! Converts, one pod at a time, what the stock addon started, and goes back.

use redis_agent_tests::*;

use super::lifecycle::wait_for_app_user;
use super::{CLUSTER, KubeBlocks};
use crate::config::operators::container::{self, start_stock};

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
    wait_for("the server to stop", || {
        anyhow::ensure!(
            !pod.is_running(Part::Run)
                || !pod.signal(Part::Run, Signal::TERM).is_running(Part::Run)
        );
        Ok(())
    });
    pod.crash();
}

fn wait_for_link(pod: &Pod) {
    wait_for(&format!("the link of {pod:?}"), || {
        pod.info()?.expect("master_link_status", "up").map(drop)
    });
}

#[test]
fn isolated_replication_is_converted_beside_stock_pods_and_goes_back() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let operator = KubeBlocks::replication(&lab, 2, 3);
    let group = &operator.group;
    let (first, second) = (&group.pods[0], &group.pods[1]);
    let stock = |pod: &Pod, primary: &Pod| {
        let follows = if pod == primary {
            String::new()
        } else {
            format!("replicaof {} 6379", primary.host())
        };
        start_stock_server(pod, &format!("replica-announce-ip {}\n{follows}", pod.host()));
    };
    stock(first, first);
    stock(second, first);
    wait_for_link(second);
    for pod in &group.sentinels {
        let text = format!(
            "{TLS}tls-port 26379\naclfile /data/users.acl\nsentinel announce-ip {}\nsentinel resolve-hostnames yes\n\
             sentinel announce-hostnames yes\nsentinel sentinel-user default\nsentinel sentinel-pass \"{SENTINEL_PASSWORD}\"\n\
             sentinel monitor {CLUSTER} {} 6379 2\nsentinel auth-user {CLUSTER} kbreplicator-sentinel\n\
             sentinel auth-pass {CLUSTER} \"{PASSWORD}\"\n",
            pod.host(),
            first.host()
        );
        std::fs::write(
            pod.data_dir().join("users.acl"),
            format!("user default on >{SENTINEL_PASSWORD} ~* &* +@all\n"),
        )
        .unwrap();
        start_stock(pod, "/data/sentinel/redis-sentinel.conf", &text, &["--sentinel"]);
    }
    group.pods.iter().for_each(make_app_user);
    group.router().fill("key", 200);

    for pod in group.sentinels.iter().chain([second]) {
        stop_stock(pod);
        operator.start(pod);
        operator.wait_ready(pod);
    }
    // A restarted replica cannot be elected until it has synced and the Sentinel has seen that.
    let run_id = second.info().unwrap()["run_id"].to_owned();
    wait_for("a candidate", || {
        let mut replicas: Vec<_> =
            group.sentinels[0].connect()?.query(&["SENTINEL", "REPLICAS", CLUSTER])?;
        let view = Fields(replicas.pop().unwrap_or_default());
        view.expect("runid", &run_id)?.expect("slave-priority", "100").map(drop)
    });
    // The stock primary's own switchover.
    wait_for("a failover", || {
        group.sentinels[0].connect()?.query::<()>(&["SENTINEL", "FAILOVER", CLUSTER])
    });
    second.wait_role("primary");
    stop_stock(first);
    operator.start(first);
    group.wait_settled().router().assert_filled("key", 200);
    group.pods.iter().for_each(wait_for_app_user);

    operator.stop(first);
    stock(first, second);
    wait_for_link(first);
    wait_for_app_user(first);
    assert_eq!(first.redis().query::<u32>(&["DBSIZE"]).unwrap(), 200);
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
