//! The guide that puts the agent into an existing StatefulSet, step by step.

use super::*;

fn convert(sentinels: usize) {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = lab.replication(2, sentinels);
    let [primary, replica] = &group.pods[..] else { unreachable!() };
    for pod in &group.pods {
        let (own, followed) = (pod.host(), primary.host());
        let mut args = vec!["--replica-announce-ip", &own, "--repl-diskless-sync-delay", "0"];
        args.extend(["--appendonly", "yes"]);
        args.extend(["--replicaof", &followed, "6379"].into_iter().filter(|_| pod == replica));
        pod.start_bare_tls_server(&args);
    }
    wait_for("the old replica", || replica.info()?.expect("master_link_status", "up").map(drop));
    group.sentinels.iter().for_each(|sentinel| start_old_sentinel(sentinel, primary));
    let writer = group.writer();
    writer.wait_for_more(50);

    group.all().for_each(|pod| {
        pod.set_all([("replication_user", "default"), ("sentinel_user", "default")]);
    });
    let replace = |pod: &Pod| {
        let part = Part::Launch;
        pod.signal(part, Signal::TERM).wait_for_exit(part);
        pod.start().wait_ready();
    };
    group.sentinels.iter().for_each(replace);
    replace(replica);
    // The old primary has no hook to hand over, so a converted replica asks for the role.
    replica.cli(&["switchover", "--to", &replica.host()]).assert_ok();
    replace(primary);
    group.wait_settled();
    writer.finish();
    assert_eq!(&group.primary(), replica);
}

fn start_old_sentinel(sentinel: &Pod, primary: &Pod) {
    let (tls, ip) = (sentinel.tls().dir().display().to_string(), sentinel.ip());
    let config = sentinel.data_dir().join("sentinel.conf");
    let lines = format!(
        "bind {ip}\nport 0\ntls-port 26379\ntls-replication yes\ntls-auth-clients no\n\
         tls-cert-file {tls}/tls.crt\ntls-key-file {tls}/tls.key\ntls-ca-cert-file {tls}/ca.crt\n\
         requirepass {SENTINEL_PASSWORD}\nsentinel announce-ip {ip}\n\
         sentinel monitor {GROUP} {} 6379 2\nsentinel auth-pass {GROUP} {PASSWORD}\n",
        primary.host()
    );
    fs::write(&config, lines).unwrap();
    let mut server = sentinel.command(sentinel.server().binary());
    sentinel.start_as(Part::Launch, server.arg(config).arg("--sentinel"));
}

#[test]
fn a_statefulset_is_converted_pod_by_pod() {
    convert(0);
}

#[test]
fn a_statefulset_with_sentinels_is_converted_pod_by_pod() {
    convert(3);
}
