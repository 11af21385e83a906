//! Faults of one pod.

use std::process::Command;
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose;

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[test]
fn a_healthy_pod_has_no_finding_until_its_agent_is_paused_misconfigured_or_dead() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    finds(&pod, "server_unreachable", "is not listening");
    finds_nothing(pod.start().wait_ready());
    pod.cli(&["pause"]).assert_ok();
    assert_eq!(finds(&pod, "paused", ""), "warning");
    pod.cli(&["resume"]).assert_ok();
    pod.set("prot", 1).cli(&["doctor"]).assert_code(1).assert_says("prot");
    pod.unset("prot").kill(Part::Serve);
    pod.cli(&["doctor"]).assert_code(1).assert_says("sidecar").assert_says("fix:");
}

#[test]
fn the_wrong_protocol_on_the_own_port() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    pod.start_bare_server(&[]);
    assert_eq!(finds(&pod, "wrong_protocol", "speaks plaintext"), "error");
    pod.crash().unset("tls_dir").start_bare_tls_server(&[]);
    finds(&pod, "wrong_protocol", "speaks TLS");
}

#[test]
fn faults_of_the_certificate() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start().wait_ready();
    let (now, ca) = (SystemTime::now(), lab.ca.pem());
    let client_only = |params: &mut rcgen::CertificateParams| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    };
    for (leaf, cause, words, level) in [
        (lab.ca.leaf_for(&["other.test"]), "certificate_name", "only for other.test", "warning"),
        (lab.ca.leaf_valid(now - 89 * DAY, now + DAY), "certificate_expiring", "", "warning"),
        (lab.ca.leaf_valid(now - 2 * DAY, now - DAY), "certificate_expired", "tls.crt", "error"),
        (lab.ca.leaf_valid(now + DAY, now + 2 * DAY), "certificate_not_yet_valid", "", "error"),
        (lab.ca.intermediate().leaf(), "certificate_untrusted", "issued by", "error"),
        (lab.ca.leaf_with(client_only), "certificate_usage", "serverAuth", "error"),
    ] {
        assert_eq!(finds(pod.mount_tls(&leaf, &ca), cause, words), level, "{cause}");
    }

    pod.crash().mount_tls(&lab.ca.leaf_valid(now - 2 * DAY, now - DAY), &ca);
    finds(pod.start_bare_tls_server(&[]), "certificate_expired", "the served certificate");
}

#[test]
fn a_ca_that_is_about_to_expire() {
    let lab = Lab::new(&Server::newest());
    let now = SystemTime::now();
    let old = lab.ca.leaf_with(|params| {
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (params.not_before, params.not_after) = ((now - 900 * DAY).into(), (now + DAY).into());
    });
    let pod = lab.pod("a");
    pod.mount_tls(&lab.leaf, &(lab.ca.pem() + &old.cert)).start().wait_ready();
    finds(&pod, "ca_expiring", "expires at");
}

#[test]
fn faults_of_the_password() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    finds(pod.start_bare_tls_server(&["--requirepass", "another"]), "auth_failed", "refuses");
    finds(pod.unset("password_file"), "auth_failed", "asks for a password");
    pod.crash().start_bare_tls_server(&["--requirepass", ""]);
    assert_eq!(finds(&pod, "no_password", "gives no password"), "warning");
    pod.set("password_file", pod.secrets().path("password"));
    assert_eq!(finds(&pod, "anonymous_access", "gives no password"), "error");
}

#[test]
fn an_announced_address_that_leads_nowhere_or_elsewhere() {
    let lab = Lab::new(&Server::newest());
    let (pod, other) = (lab.pod("a"), lab.pod("b"));
    pod.set("announce", other.address()).start().wait_ready();
    finds(&pod, "announce_unreachable", &other.address());
    other.start_bare_tls_server(&[]);
    finds(&pod, "announce_elsewhere", "another server");
}

#[test]
fn dropped_and_pending_directives() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    let foreign = if lab.server.is_valkey {
        "replica-full-sync-buffer-limit 1mb"
    } else {
        "availability-zone a"
    };
    pod.add_redis_config(foreign).start().wait_ready();
    finds(&pod, "directives_dropped", foreign.split(' ').next().unwrap());
    finds(pod.add_redis_config("databases 4"), "restart_pending", "databases");
    for command in ["status", "reload"] {
        pod.cli(&[command]).assert_ok().assert_says("restart").assert_says("databases");
    }
}

#[test]
fn isolated_maxmemory_against_the_limit() {
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    // Only this lab's mount namespace sees the limit, in the files of both cgroup versions.
    let limit = "mount -t tmpfs limit /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory &&
                 echo 1048576000 | tee memory.max memory/memory.limit_in_bytes";
    lab.spawn(Command::new("sh").args(["-c", limit])).finish().assert_ok();
    finds_nothing(pod.start().wait_ready());
    for (value, words) in [("0", "unset"), ("990mb", "990 MiB under a limit of 1000 MiB")] {
        pod.redis().run(&["CONFIG", "SET", "maxmemory", value]);
        finds(&pod, "maxmemory", words);
    }
}
