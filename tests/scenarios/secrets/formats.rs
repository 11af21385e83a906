//! Kinds of certificate and key, as `openssl` and other tools write them.

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use redis_agent_tests::*;

use super::*;

const REQUEST: &str = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -subj /CN=redis";
const SIGN: &str = "openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out tls.crt";

/// The test's own client cannot parse every kind, so it reads what the agent has confirmed.
#[track_caller]
fn wait_confirmed(pod: &Pod, before: &Value) -> Value {
    let status = pod.wait_status("serve another certificate", |status| {
        let report = &status["secrets"];
        report["served"] != *before && report["served"] == report["expected"]
    });
    wait_at_rest(pod);
    status["secrets"]["served"].clone()
}

#[test]
fn certificates_that_stock_rustls_refuses_work_between_members() {
    for (server, protocol) in [(Server::oldest(), "TLSv1.2"), (Server::newest(), "TLSv1.3")] {
        let lab = Lab::new(&server);
        let version_1 = lab.ca.leaf_by_script(&format!("{REQUEST} | {SIGN}"));
        let name_only = lab.ca.leaf_with(|it| it.subject_alt_names.clear());
        let self_signed = lab.ca.leaf_by_script(&format!("{REQUEST} -x509 -out tls.crt"));
        let group = lab.replication(2, 0);
        for pod in group.all() {
            pod.set("tls_auth_clients", "yes").mount_tls(&version_1, &lab.ca.pem());
            pod.add_redis_config(&format!("tls-protocols {protocol}")).start();
        }
        let mut served = Value::Null;
        for (leaf, ca) in [
            (&version_1, lab.ca.pem()),
            (&name_only, lab.ca.pem()),
            (&self_signed, self_signed.cert.clone()),
        ] {
            for pod in group.all() {
                pod.mount_tls(leaf, &ca);
            }
            served = group.all().map(|pod| wait_confirmed(pod, &served)).last().unwrap();
            // It takes both agents and both servers to verify each other anew.
            for pod in group.all() {
                pod.wait_ready();
            }
            wait_for("a switchover", || {
                let primary =
                    group.all().find(|pod| pod.role().is_ok_and(|role| role == "primary"));
                primary.ok_or(anyhow::anyhow!("no primary"))?.cli(&["switchover"]).ok()
            });
        }
    }
}

#[test]
fn keys_and_files_work_in_every_form_that_the_server_takes() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.secrets().write("passphrase", "open sesame\n");
    pod.set("tls_key_passphrase_file", pod.secrets().path("passphrase")).start().wait_ready();

    let ec = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256";
    let pass = "-passout 'pass:open sesame'";
    let mut last = lab.leaf.clone();
    for (generate, convert) in [
        ("-algorithm RSA", "pkey -traditional".to_owned()),
        ("-algorithm ED25519", "pkey".to_owned()),
        ("-algorithm EC -pkeyopt ec_paramgen_curve:P-384", "pkey -traditional".to_owned()),
        (ec, format!("pkey -traditional -aes128 {pass}")),
        (ec, format!("pkey -traditional -des3 {pass}")),
        (ec, format!("pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1 {pass}")),
        (ec, format!("pkcs8 -topk8 -v2 aes-192-cbc -v2prf hmacWithSHA512 {pass}")),
        (ec, format!("pkey -aes256 {pass}")),
    ] {
        last = lab.ca.leaf_by_script(&format!(
            "openssl genpkey {generate} -out plain.key
             openssl {convert} -in plain.key -out tls.key
             openssl req -new -key plain.key -subj /CN=redis | {SIGN} -extfile ext.cnf"
        ));
        pod.mount_tls(&last, &lab.ca.pem()).wait_serving(&last);
    }
    pod.crash().start().wait_ready().wait_serving(&last);
    pod.secrets().write("passphrase", "open barley");
    assert!(wait_failing(&pod, "certificate", "key_encrypted").contains("does not open"));
    assert_hidden(&pod, &["sesame", "barley", "PRIVATE KEY"]);

    // A chain, the key and some notes in one file, saved on Windows.
    let middle = lab.ca.intermediate();
    let leaf = middle.leaf();
    let saved = |text: String| format!("\u{feff}{}", text.replace('\n', " \r\n"));
    let all = saved(format!("{}subject=middle\n{}{}", leaf.cert, middle.pem(), leaf.key));
    pod.mount_tls(&Leaf { cert: all.clone(), key: all }, &saved(lab.ca.pem())).wait_serving(&leaf);
    ping(&pod, &lab.access()).unwrap();
}

#[test]
fn the_agent_takes_the_slow_key_exchange_only_from_a_client_that_has_no_other() {
    use rustls::crypto::ring::kx_group::{SECP384R1, X25519};
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    let address = pod.start().wait_ready().http_address();
    assert_eq!(key_exchange(&address, &[X25519, SECP384R1]).unwrap(), X25519.name());
    assert_eq!(key_exchange(&address, &[SECP384R1]).unwrap(), SECP384R1.name());
}

#[test]
fn a_cluster_needs_client_usage_and_can_take_it_from_a_second_certificate() {
    let lab = Lab::new(&Server::oldest());
    let only = |usage| lab.ca.leaf_with(|it| it.extended_key_usages = vec![usage]);
    let group = lab.cluster(1, 2);
    let first = &group.pods[0];
    for pod in group.all() {
        pod.mount_tls(&only(ServerAuth), &lab.ca.pem());
    }
    let refusal = first.start_part(Part::Launch).wait_for_exit(Part::Launch);
    refusal.assert_says("clientAuth").assert_says("tls_client_cert_file");

    let mount_client = |pod: &Pod, leaf: Leaf| {
        pod.secrets().update(&[("client.crt", &leaf.cert), ("client.key", &leaf.key)]);
    };
    for pod in group.all() {
        mount_client(pod, only(ClientAuth));
        pod.set("tls_client_cert_file", pod.secrets().path("client.crt"));
        pod.set("tls_client_key_file", pod.secrets().path("client.key"));
        pod.set_all([("tls_auth_clients", "yes"), ("tls_verify_names", "true")]);
    }
    lab.set_access(lab.access().presenting(&only(ClientAuth)));
    group.start().wait_settled();
    assert!(ping(first, &Access { identity: None, ..lab.access() }).is_err());

    mount_client(first, only(ServerAuth));
    assert!(wait_failing(first, "certificate", "certificate_usage").contains("client.crt"));
    mount_client(first, only(ClientAuth));
    first.wait_for_log("connecting as");
    group.pods[1].kill(Part::Launch).start_part(Part::Launch);
    group.wait_settled();
}
