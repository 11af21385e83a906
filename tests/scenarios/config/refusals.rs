//! A start that cannot work says why, and starts nothing.

use redis_agent_tests::*;

use super::{refused, wrap_server};

#[test]
fn a_bad_line_is_named_by_file_and_number_and_never_quoted() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.set_redis_config("hz 10\ninclude more.conf\n");
        for (line, complaint) in [
            (
                "maxmemry 1gb",
                "more.conf:2: `maxmemry` is not a directive; did you mean `maxmemory`?",
            ),
            ("hz hunter2", "more.conf:2: `hz` is refused by"),
            ("user app on >hunter2 hunter2", "more.conf:2: `user` is refused by"),
            ("user app on >hunter2 +nosuch", "+nosuch"),
            ("json.depth 1", "more.conf:2: `json.depth` belongs to no loaded module"),
            ("loadmodule /absent.so", "/absent.so"),
            ("tls-protocols SSLv1", "TLS"),
        ] {
            pod.config().write("more.conf", format!("\n{line}\n"));
            let output = refused(&pod, 2).assert_says(complaint);
            assert!(!output.says("hunter2"), "{output}");
        }
        assert_eq!(
            pod.data_dir()
                .read_dir()
                .unwrap()
                .flatten()
                .filter(|file| !file.file_name().to_string_lossy().contains("agent"))
                .count(),
            0
        );
    }
}

#[test]
fn no_mix_of_password_and_acl_file_leaves_the_server_open() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let users = pod.secrets().path("users.acl");
        for acl in ["", "user app on >p ~* +@all", "user default on nopass ~* &* +@all"] {
            pod.secrets().write("users.acl", acl);
            pod.set("acl_file", &users).start_part(Part::Launch).redis();
            let anonymous = pod
                .access()
                .anonymous()
                .connect(&pod.address())
                .unwrap()
                .query::<String>(&["PING"]);
            assert!(anonymous.unwrap_err().to_string().starts_with("NOAUTH"), "{acl:?}");
            pod.crash();
        }
        pod.unset("acl_file").set_redis_config(format!("aclfile {}", users.display()));
        refused(&pod, 2).assert_says("name the file in `acl_file`");
        pod.unset("password_file").set_redis_config("requirepass hunter2");
        refused(&pod, 2).assert_says("the server left open");
    }
}

#[test]
fn a_binary_that_cannot_serve_is_refused() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    wrap_server(&pod, "\"$real\" \"$@\" | sed 's/^.* v=[0-9.]*/Redis server v=6.0.20/'");
    refused(&pod, 1).assert_says("redis-6.0.20 is too old").assert_says("use redis-6.2.0 or newer");
    // To a server built without TLS, its directives are names like any other that it lacks.
    wrap_server(&pod, "sed 's/^tls-port .*/tls-unknown/' | \"$real\" \"$@\"");
    refused(&pod, 1).assert_says("built without TLS");
    pod.set("server", "no-such-server");
    refused(&pod, 1).assert_says("found no no-such-server on PATH");
}

#[test]
fn every_missing_secret_is_named_also_in_status() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.tls().remove("tls.key");
    pod.secrets().remove("password");
    refused(&pod, 1).assert_says("tls.key").assert_says("secrets/password");
    pod.cli(&["status"]).assert_says("tls.key");
}

#[test]
fn a_new_pod_starts_once_its_list_arrives() {
    let lab = Lab::new(&Server::newest());
    let mut group = lab.replication(1, 0);
    let pod = group.add_member();
    pod.set("peers", &group.peers()[..1]);
    group.start();
    pod.wait_for_exit(Part::Launch).assert_code(2).assert_says("no entry is this pod");
    group.publish();
    pod.start_part(Part::Launch);
    group.wait_settled();
}
