//! `redis-agent cli`.

use std::fs;

use redis_agent_tests::*;

use super::ready_pod;

/// As a user types it: with no flag for the settings, and no `--`.
fn spawn(lab: &Lab, pod: &Pod, arguments: &[&str]) -> Process {
    let mut command = pod.command(agent_binary());
    command.env("REDIS_AGENT_CONFIG", pod.config().path("agent.toml"));
    lab.spawn(command.arg("cli").args(arguments))
}

#[track_caller]
fn reply(lab: &Lab, pod: &Pod, arguments: &[&str]) -> String {
    let output = spawn(lab, pod, arguments).finish().assert_ok();
    assert_eq!(output.stderr, "");
    output.stdout.trim().to_owned()
}

#[test]
fn the_prompt_is_logged_in_over_tls_with_no_password_in_its_arguments() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.set("tls_auth_clients", "yes").start().wait_ready();

        let mut prompt = spawn(&lab, &pod, &[]);
        let arguments = wait_for("the agent to become the client", || {
            let arguments = fs::read_to_string(format!("/proc/{}/cmdline", prompt.pid()))?;
            anyhow::ensure!(arguments.contains("--tls"), "{arguments}");
            Ok(arguments)
        });
        assert!(!arguments.contains(PASSWORD), "{arguments}");
        prompt.feed(b"SET typed yes\nGET typed\n");
        assert_eq!(prompt.finish().assert_ok().stdout, "OK\nyes\n");

        assert_eq!(reply(&lab, &pod, &["-n", "3", "SET", "empty", ""]), "OK");
        assert_eq!(reply(&lab, &pod, &["-h", &pod.host(), "-n", "3", "--scan"]), "empty");
        assert_eq!(reply(&lab, &pod, &["INCRBY", "counter", "-2"]), "-2");
        spawn(&lab, &pod, &["-e", "NO-SUCH-COMMAND"]).finish().assert_code(1);
    }
}

#[test]
fn the_prompt_works_however_the_server_is_secured() {
    type Start = fn(&Pod) -> &Pod;
    let cases: [(&str, Start); 4] = [
        ("default", |pod| pod.unset("tls_dir").unset("password_file").start()),
        ("default", |pod| {
            pod.tls().remove("ca.crt");
            pod.start()
        }),
        ("default", |pod| pod.start_bare_tls_server(&[]).start_part(Part::Serve)),
        ("redis-agent-admin", |pod| {
            pod.secrets().write("users.acl", "user default off\n");
            pod.set("acl_file", pod.secrets().path("users.acl"));
            pod.set("default_user_from_acl", true).start()
        }),
    ];
    for server in Server::spread() {
        let lab = Lab::new(&server);
        for (number, (user, start)) in cases.into_iter().enumerate() {
            let pod = lab.pod(&format!("case-{number}"));
            start(&pod).wait_ready();
            assert_eq!(reply(&lab, &pod, &["ACL", "WHOAMI"]), user, "case {number} on {server}");
            pod.crash();
        }
    }
}

#[test]
fn the_prompt_works_with_a_bad_mounted_certificate_and_bad_settings() {
    let lab = Lab::new(&Server::newest());
    let pod = ready_pod(&lab);
    pod.tls().update(&[("ca.crt", "garbage"), ("tls.crt", "garbage")]);
    pod.set("no_such_key", 1);
    assert_eq!(reply(&lab, &pod, &["PING"]), "PONG");
}

#[test]
fn the_prompt_follows_redirects_in_a_cluster() {
    let lab = Lab::new(&Server::newest());
    let group = lab.cluster(2, 1);
    group.start().wait_settled();
    for pod in &group.pods {
        assert!(reply(&lab, pod, &["SET", "key", pod.name()]).ends_with("OK"));
    }
}

#[test]
fn the_prompt_of_a_sentinel_uses_the_sentinels_password() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(1, 1);
    group.start().wait_settled();
    let asked = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", GROUP];
    let primary = format!("{}\n6379", group.pods[0].host());
    assert_eq!(reply(&lab, &group.sentinels[0], &asked), primary);
}

#[test]
fn a_container_without_the_client_names_the_one_to_use() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.unset("server");
    let mut command = pod.command("env");
    command.arg(format!("PATH={}", pod.data_dir().display())).arg(agent_binary());
    command.arg("cli").arg("--config").arg(pod.config().path("agent.toml"));
    lab.spawn(&command).finish().assert_code(1).assert_says("-c redis -- /agent/redis-agent cli");
}
