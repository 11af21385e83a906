//! `serve` beside a server that `launch` did not start.

use redis_agent_tests::*;

use super::{assert_ready_with_trouble, assert_unready_but_live};

#[test]
fn a_foreign_server_is_observed_and_left_as_it_is() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.add_redis_config("maxmemory-policy allkeys-lru").start_bare_tls_server(&[]);
        let settings = || {
            let users: Vec<String> = pod.redis().query(&["ACL", "LIST"]).unwrap();
            let config = Fields(pod.redis().query(&["CONFIG", "GET", "*"]).unwrap());
            (users, config.0)
        };
        let before = settings();
        pod.start_part(Part::Serve).wait_ready().wait_role("primary");
        assert_eq!(pod.metric("redis_up").unwrap(), 1.0);
        assert!(pod.status().unwrap()["launch"].is_null());
        assert_eq!(settings(), before);
    }
}

#[test]
fn each_mismatch_with_the_settings_is_named() {
    type Start = fn(&Pod) -> &Pod;
    let cases: [(&str, Start); 6] = [
        ("tls_not_plaintext", |pod| pod.start_bare_tls_server(&[]).unset("tls_dir")),
        ("wrong_password", |pod| pod.start_bare_tls_server(&["--requirepass", "another"])),
        ("wrong_password", |pod| pod.start_bare_tls_server(&[]).unset("password_file")),
        ("no_password", |pod| pod.start_bare_tls_server(&["--requirepass", ""])),
        ("wrong_topology", |pod| pod.start_bare_tls_server(&["--cluster-enabled", "yes"])),
        ("server_down", |pod| pod.start_bare_tls_server(&["--tls-port", "6380"])),
    ];
    for server in Server::spread() {
        let lab = Lab::new(&server);
        for (number, (cause, start)) in cases.into_iter().enumerate() {
            let pod = lab.pod(&format!("case-{number}"));
            start(&pod).wait_for_log("eady to accept").start_part(Part::Serve);
            assert_unready_but_live(&pod, cause);
            assert!(!pod.log(Part::Serve).contains(PASSWORD));
            pod.crash();
        }
    }
}

#[test]
fn a_server_that_demands_a_client_certificate_is_ready() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start_bare_tls_server(&["--tls-auth-clients", "yes"]);
    pod.set("tls_auth_clients", "yes").start_part(Part::Serve).wait_ready();
}

#[test]
fn a_server_with_a_strangers_certificate_is_reported() {
    let lab = Lab::new(&Server::newest());
    let (pod, stranger) = (lab.pod("a"), lab.new_ca().leaf());
    let elsewhere = Mount::at(lab.dir().join("elsewhere"));
    elsewhere.update(&[("crt", &stranger.cert), ("key", &stranger.key)]);
    let [cert, key] = ["crt", "key"].map(|name| elsewhere.path(name).display().to_string());
    pod.start_bare_tls_server(&["--tls-cert-file", &cert, "--tls-key-file", &key]);
    pod.wait_serving(&stranger).start_part(Part::Serve);
    assert_ready_with_trouble(&pod, "certificate_not_served");
}
