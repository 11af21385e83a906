//! What a started server has.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use redis_agent_tests::*;

#[test]
fn the_users_lines_and_arguments_apply_and_the_agents_win() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.config().write("more.conf", "requirepass included\nport 6380\nhz 33\n");
        pod.set_redis_config(
            "\u{feff}# Saved on Windows\r\nMaxMemory-Policy allkeys-lru \r\nsave 100 1 200 2\r\n\
             include more.conf\r\nuser default on nopass ~* +@all\r\ndaemonize yes\r\n\
             user app on >app-password ~* +ping\r\ntimeout 5\r\n",
        );
        let launch = pod.agent(&["launch", "--", "--timeout", "777", "--requirepass", "argued"]);
        pod.start_as(Part::Launch, &launch);

        let mut redis = pod.redis();
        for (name, value) in [
            ("maxmemory-policy", "allkeys-lru"),
            ("save", "100 1 200 2"),
            ("hz", "33"),
            ("timeout", "777"),
            ("appendonly", "yes"),
            ("port", "0"),
        ] {
            assert_eq!(redis.config(name).unwrap(), value, "{name} on {}", server.name);
        }
        let answers = |access: Access| access.connect(&pod.address())?.query::<String>(&["PING"]);
        assert!(answers(pod.access().with_user("app", "app-password")).is_ok());
        for access in [
            pod.access().anonymous(),
            pod.access().with_password("included"),
            pod.access().with_password("argued"),
        ] {
            assert!(answers(access).is_err(), "on {}", server.name);
        }
        pod.wait_for_log("more.conf:1: `requirepass` is ignored")
            .wait_for_log("argument 3: `requirepass`");
        let log = pod.logs();
        assert!(
            !["argued", "app-password", PASSWORD].iter().any(|secret| log.contains(secret)),
            "{log}"
        );
    }
}

#[test]
fn launch_becomes_the_server_and_leaves_only_private_files() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.start_part(Part::Launch);
    let mut redis = pod.redis();
    redis.run(&["SAVE"]);
    redis.run(&["CONFIG", "REWRITE"]);
    assert_eq!(redis.info().unwrap()["process_id"], pod.pid(Part::Launch).unwrap().to_string());
    for dir in [pod.run_dir(), pod.data_dir()] {
        for file in dir.read_dir().unwrap().flatten() {
            assert_eq!(file.metadata().unwrap().mode() & 0o077, 0, "{file:?}");
        }
    }
    pod.cli(&["launch"]).assert_code(1).assert_says("a server already runs");
}

#[test]
fn every_start_renders_afresh() {
    let lab = Lab::new(&Server::oldest());
    let pod = lab.pod("a");
    pod.set_redis_config("hz 20").start_part(Part::Launch);
    let mut redis = pod.redis();
    redis.run(&["CONFIG", "SET", "timeout", "99"]);
    redis.run(&["CONFIG", "REWRITE"]);
    pod.kill(Part::Launch).set_redis_config("hz 30").start_part(Part::Launch);
    let mut redis = pod.redis();
    assert_eq!([redis.config("hz").unwrap(), redis.config("timeout").unwrap()], ["30", "0"]);
}

#[test]
fn a_restart_falls_back_on_the_last_good_settings_and_config() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("hz 20").start_part(Part::Launch).redis();
    pod.kill(Part::Launch)
        .set_redis_config("hz fast")
        .set("tls_dirr", "/tls")
        .start_part(Part::Launch);
    assert_eq!(pod.redis().config("hz").unwrap(), "20");
    pod.wait_for_log("the last good settings are used")
        .wait_for_log("the last good config is used");
    pod.crash();
    super::refused(&pod, 2).assert_says("did you mean `tls_dir`");
}

#[test]
fn any_password_bytes_survive() {
    let every_byte: Vec<u8> = (0..=255).rev().collect();
    for server in Server::spread() {
        let lab = Lab::new(&server);
        lab.set_access(lab.access().with_password(every_byte.clone()));
        let group = lab.replication(2, 0);
        for pod in group.all() {
            pod.secrets().write("password", &every_byte);
        }
        group.start().wait_settled();
    }
}

#[test]
fn a_server_announces_an_ipv6_address() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_all([
        ("topology", "cluster"),
        ("auto_join", "no"),
        ("announce", "[fd00::2]:7000@7001"),
    ]);
    pod.start_part(Part::Launch);
    let nodes: String = pod.redis().query(&["CLUSTER", "NODES"]).unwrap();
    assert!(nodes.contains(" fd00::2:7000@7001"), "{nodes}");
}

#[test]
fn isolated_root_is_dropped_though_only_root_can_read_the_secrets() {
    const USER: u32 = 23456;
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    // The user may not be able to enter the directory that the server is installed in.
    let copy = "mkdir -m 755 bin lib && cp \"$0\" bin/redis-server && chmod 755 bin/redis-server && \
                for lib in $(ldd \"$0\" | grep -o '/[^ ]*/\\.\\./lib/[^ ]*'); do install \"$lib\" lib; done";
    let mut shell = Command::new("sh");
    lab.spawn(shell.current_dir(pod.dir()).args(["-c", copy]).arg(pod.server().binary()))
        .finish()
        .assert_ok();
    for mount in [pod.tls(), pod.secrets()] {
        fs::set_permissions(mount.dir(), PermissionsExt::from_mode(0o700)).unwrap();
    }
    fs::write(pod.data_dir().join("left-by-root"), "").unwrap();
    pod.set("server", pod.dir().join("bin/redis-server")).set("run_as", format!("{USER}:{USER}"));
    pod.start().wait_ready();

    let status = fs::read_to_string(format!("/proc/{}/status", pod.server_pid().unwrap())).unwrap();
    assert!(status.contains(&format!("Uid:\t{USER}\t{USER}\t{USER}")), "{status}");
    assert_eq!(pod.data_dir().join("left-by-root").metadata().unwrap().uid(), USER);
    let leaf = lab.ca.leaf();
    pod.mount_tls(&leaf, &lab.ca.pem()).wait_serving(&leaf);
}
