//! A new certificate on one server.

use std::fs;
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::ClientAuth;
use redis_agent_tests::*;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_renewed_certificate_is_served_and_no_connection_drops() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut held = pod.start().wait_ready().redis();
        let expiry = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);
        let leaf = lab.ca.leaf_valid(SystemTime::now() - HOUR, expiry);
        pod.mount_tls(&leaf, &lab.ca.pem()).wait_serving(&leaf);
        held.run(&["PING"]);
        wait_for("the metrics and the agent's own port to follow", || {
            ensure!(pod.metric("redis_agent_certificate_expiry_timestamp_seconds")? == 4e9);
            let series = r#"redis_agent_reloads_total{kind="certificate",outcome="applied"}"#;
            ensure!(pod.metric(series)? == 1.0);
            ensure!(served_certificate(&pod.http_address())? == leaf.der());
            Ok(())
        });
        pod.cli(&["reload"]).assert_ok().assert_says("nothing has changed");
    }
}

#[test]
fn files_of_any_name_may_be_rewritten_or_renamed() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| pod.dir().join("plain").join(name));
    fs::create_dir(pod.dir().join("plain")).unwrap();
    fs::write(&cert, &lab.leaf.cert).unwrap();
    fs::write(&key, &lab.leaf.key).unwrap();
    pod.set_all([("tls_cert_file", &cert), ("tls_key_file", &key)]).start().wait_ready();

    let rewritten = lab.ca.rsa_leaf();
    fs::write(&cert, &rewritten.cert).unwrap();
    wait_failing(&pod, "certificate", "key_mismatch");
    pod.wait_serving(&lab.leaf).wait_ready();
    fs::write(&key, &rewritten.key).unwrap();
    pod.wait_serving(&rewritten);

    let renamed = lab.ca.leaf();
    for (path, text) in [(&key, &renamed.key), (&cert, &renamed.cert)] {
        fs::write(path.with_extension("new"), text).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    }
    wait_at_rest(pod.wait_serving(&renamed));
}

#[test]
fn bad_files_are_refused_by_name_and_the_last_good_ones_stay() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start().wait_ready();
    let (now, ca, good) = (SystemTime::now(), lab.ca.pem(), lab.ca.leaf());
    let with_cert = |cert: &str| Leaf { cert: cert.into(), key: good.key.clone() };
    let middle = lab.ca.intermediate();
    let of_middle = middle.leaf();
    let reversed = Leaf { cert: middle.pem() + &of_middle.cert, key: of_middle.key.clone() };
    let p521 = lab.ca.leaf_by_script(
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -keyout tls.key -subj /CN=a |
         openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out tls.crt",
    );
    let cases = [
        // The server says OK to the first four, and then serves them or nothing.
        (with_cert(&lab.ca.rsa_leaf().cert), &*ca, "key_mismatch"),
        (lab.ca.leaf_valid(now - 2 * HOUR, now - HOUR), &ca, "certificate_expired"),
        (lab.ca.leaf_valid(now + HOUR, now + 2 * HOUR), &ca, "certificate_not_yet_valid"),
        (lab.new_ca().leaf(), &ca, "certificate_untrusted"),
        (
            lab.ca.leaf_with(|it| it.extended_key_usages = vec![ClientAuth]),
            &ca,
            "certificate_usage",
        ),
        (of_middle.clone(), &middle.pem(), "certificate_untrusted"),
        (reversed, &ca, "chain_out_of_order"),
        (with_cert(&good.cert[..200]), &ca, "pem_invalid"),
        (good.clone(), "", "file_empty"),
        (p521, &ca, "key_unsupported"),
    ];
    for (leaf, ca, cause) in cases {
        pod.mount_tls(&leaf, ca);
        let problem = wait_failing(&pod, "certificate", cause);
        assert!(problem.contains(&*pod.tls().dir().to_string_lossy()), "{problem}");
        assert_eq!(served_certificate(&pod.address()).unwrap(), lab.leaf.der(), "{cause}");
    }
    pod.cli(&["reload"]).assert_code(3).assert_says("P-256");

    pod.tls().remove("tls.key");
    wait_failing(&pod, "certificate", "file_missing");
    pod.kill(Part::Launch).kill(Part::Serve).start().wait_ready().wait_serving(&lab.leaf);
    pod.wait_for_log("the last good copy is used");
    wait_at_rest(pod.mount_tls(&good, &ca).wait_serving(&good));

    pod.crash().tls().remove("tls.key");
    let refusal = pod.start_part(Part::Launch).wait_for_exit(Part::Launch);
    assert_ne!(refusal.assert_says("tls.key: No such file").code, 0);
}

#[test]
fn a_certificate_that_the_server_takes_but_cannot_serve_is_rolled_back() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.add_redis_config("tls-protocols TLSv1.2\ntls-ciphers ECDHE-ECDSA-AES128-GCM-SHA256");
        pod.start().wait_ready().mount_tls(&lab.ca.rsa_leaf(), &lab.ca.pem());
        wait_failing(&pod, "certificate", "certificate_not_served");
        pod.wait_serving(&lab.leaf).wait_ready();
        let good = lab.ca.leaf();
        wait_at_rest(pod.mount_tls(&good, &lab.ca.pem()).wait_serving(&good));
    }
}

#[test]
fn a_certificate_that_comes_while_the_server_loads_is_served() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        // Some seconds' worth. The server answers between every thousand commands.
        let commands = "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\n1\r\n".repeat(40_000);
        fs::write(pod.data_dir().join("appendonly.aof"), commands).unwrap();
        pod.add_redis_config("key-load-delay 50").start();

        // Not by its status: a server that answers this slowly can count as silent throughout.
        let leaf = lab.ca.leaf();
        pod.wait_for_log("Server initialized").mount_tls(&leaf, &lab.ca.pem());
        if !server.at_least(7, 0) {
            pod.wait_status("put the certificate off", |status| {
                status["secrets"]["failing"]["certificate"]["cause"] == "reload_waiting"
            });
        }
        wait_at_rest(pod.wait_serving(&leaf));
        let failed = r#"redis_agent_reloads_total{kind="certificate",outcome="failed"}"#;
        assert_eq!(pod.metric(failed).unwrap(), 0.0);
    }
}

#[test]
fn a_server_that_launch_did_not_start_reloads_in_place() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        lab.set_access(lab.access().presenting(&lab.leaf));
        let pod = lab.pod("a");
        pod.set("tls_auth_clients", "yes").start_bare_tls_server(&["--tls-auth-clients", "yes"]);
        let mut held = pod.start_part(Part::Serve).wait_ready().redis();
        let users: Vec<String> = held.query(&["ACL", "LIST"]).unwrap();

        let now = SystemTime::now();
        pod.mount_tls(&lab.ca.leaf_valid(now - 2 * HOUR, now - HOUR), &lab.ca.pem());
        wait_failing(&pod, "certificate", "certificate_expired");
        assert_eq!(served_certificate(&pod.address()).unwrap(), lab.leaf.der());

        let ca = lab.new_ca();
        let leaf = ca.leaf();
        wait_at_rest(pod.mount_tls(&leaf, &ca.pem()).wait_serving(&leaf).wait_ready());
        assert!(held.config("tls-cert-file").unwrap().ends_with("tls.crt"));

        // A change that the sidecar was not there to see.
        let missed = ca.leaf();
        pod.kill(Part::Serve).mount_tls(&missed, &ca.pem()).start_part(Part::Serve);
        pod.wait_serving(&missed);

        pod.secrets().write("password", NEW_PASSWORD);
        wait_rotation(&pod, "password_rotation", "using_old");
        assert_eq!(held.query::<Vec<String>>(&["ACL", "LIST"]).unwrap(), users);
    }
}

#[test]
fn a_paused_agent_changes_nothing_until_it_is_asked() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start().wait_ready().cli(&["pause"]).assert_ok();
    let leaf = lab.ca.leaf();
    pod.mount_tls(&leaf, &lab.ca.pem()).secrets().write("password", NEW_PASSWORD);
    wait_failing(&pod, "certificate", "reload_paused");
    wait_failing(&pod, "password", "reload_paused");
    assert_eq!(served_certificate(&pod.address()).unwrap(), lab.leaf.der());
    refuses(&pod, &lab.access().with_password(NEW_PASSWORD), "WRONGPASS").unwrap();

    pod.cli(&["reload"]).assert_ok().assert_says("now serving");
    assert_eq!(served_certificate(&pod.address()).unwrap(), leaf.der());
    ping(&pod, &lab.access().with_password(NEW_PASSWORD)).unwrap();
}

#[test]
fn a_lone_server_needs_no_ca_file() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    pod.tls().remove("ca.crt");
    let leaf = lab.ca.leaf();
    pod.start().wait_ready().tls().update(&[("tls.crt", &leaf.cert), ("tls.key", &leaf.key)]);
    wait_at_rest(pod.wait_serving(&leaf));
}

#[test]
fn the_metrics_show_the_first_ca_of_the_chain_to_expire() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let series = "redis_agent_issuer_lifetime_seconds";
    let root = pod.start().wait_ready().metric(series).unwrap();
    let leaf = lab.ca.leaf_by_script(
        "echo basicConstraints=critical,CA:TRUE >ca.cnf
         openssl req -newkey rsa:2048 -nodes -keyout middle.key -subj /CN=middle -out request
         openssl x509 -req -in request -CA ca.crt -CAkey ca.key -set_serial 1 -days 2 -extfile ca.cnf -out middle.crt
         openssl req -newkey rsa:2048 -nodes -keyout tls.key -subj /CN=leaf |
         openssl x509 -req -CA middle.crt -CAkey middle.key -set_serial 2 -days 90 -extfile ext.cnf |
         cat - middle.crt >tls.crt",
    );
    assert!(root > 3000.0 * 86400.0);
    pod.mount_tls(&leaf, &lab.ca.pem());
    wait_until("the intermediate CA", || pod.metric(series).is_ok_and(|it| it == 2.0 * 86400.0));
}

#[test]
fn replicas_reconnect_after_a_self_signed_certificate_is_renewed() {
    let lab = Lab::new(&Server::newest());
    // As cert-manager makes them: one subject, and no key identifiers.
    let issue = || {
        lab.ca.leaf_by_script(
            "printf 'subjectKeyIdentifier=none\\nauthorityKeyIdentifier=none\\n' >>ext.cnf
             openssl req -newkey rsa:2048 -nodes -keyout tls.key -subj /CN=redis -out request
             openssl x509 -req -in request -key tls.key -days 90 -extfile ext.cnf -out tls.crt",
        )
    };
    lab.set_access(lab.access().unverified());
    let (group, old, new) = (lab.replication(2, 0), issue(), issue());
    group.pods.iter().for_each(|pod| _ = pod.mount_tls(&old, &old.cert));
    let primary = group.start().wait_settled().primary();
    group.pods.iter().for_each(|pod| _ = pod.mount_tls(&new, &new.cert));
    group.pods.iter().for_each(|pod| _ = pod.wait_serving(&new));
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    primary.redis().run(&["SET", "renewed", "yes"]);
    let replica = group.others(&primary).remove(0);
    wait_for("the write to arrive", || replica.connect()?.query::<String>(&["GET", "renewed"]));
}
