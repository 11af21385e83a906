//! `render`, `set` and `account`.

use std::fs;

use redis_agent_tests::*;

#[test]
fn render_prints_what_launch_writes_with_secrets_masked() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("hz 20\nuser app on >hunter2");
    let shown = pod.cli(&["render"]).assert_ok().stdout;
    assert_eq!(
        pod.run_dir().read_dir().unwrap().count() + pod.data_dir().read_dir().unwrap().count(),
        0
    );
    pod.start_part(Part::Launch).redis();
    let written = fs::read_to_string(pod.run_dir().join("redis.conf")).unwrap();
    assert_eq!(shown.lines().count(), written.lines().count());
    let differing = shown.lines().zip(written.lines()).filter(|(shown, written)| shown != written);
    let differing: Vec<_> = differing.map(|(shown, _)| shown).collect();
    assert!(
        differing.len() >= 3 && differing.iter().all(|line| line.contains("***")),
        "{differing:?}"
    );
    assert!(!shown.contains(PASSWORD) && !shown.contains("hunter2"));
}

#[test]
fn render_for_a_version_needs_no_binary_and_no_secrets() {
    let lab = Lab::new(&Server::newest());
    let render = |version: &str, more: &[&str]| {
        let flags = [
            "--server",
            "absent",
            "--tls-dir",
            "/absent",
            "--password-file",
            "/absent/password",
            "--pod-name",
            "a",
        ];
        lab.cli(&[&["render", "--for", version], &flags[..], more].concat())
    };
    let cluster = ["--topology", "cluster", "--peers", "s=a.test", "--endpoint-type", "hostname"];
    render("redis-7.0", &cluster)
        .assert_ok()
        .assert_says("cluster-preferred-endpoint-type hostname");
    assert!(
        !render("redis-6.2.14", &cluster)
            .assert_ok()
            .assert_says("tls-cluster yes")
            .says("endpoint-type")
    );
    let sentinel =
        ["--topology", "sentinel", "--peers", "b.test", "--sentinels", "a.test", "--group", "g"];
    render("valkey-9.1", &sentinel)
        .assert_ok()
        .assert_says("tls-port 26379")
        .assert_says("sentinel sentinel-pass ***");
    render("redis-5.0", &[]).assert_code(1).assert_says("too old");
    render("7.2", &[]).assert_code(2).assert_says("write it like redis-7.2.4");
}

#[test]
fn set_changes_one_directive_and_reads_it_back() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut redis = pod.start_part(Part::Launch).redis();
        for (key, value, name, expected) in [
            ("MaxMemory", "100mb", "maxmemory", "104857600"),
            ("save", "\"\"", "save", ""),
            ("slowlog-log-slower-than", "-1", "slowlog-log-slower-than", "-1"),
            (
                "client-output-buffer-limit pubsub",
                "1kb 2 3",
                "client-output-buffer-limit",
                "pubsub 1024 2 3",
            ),
            ("databases", "16", "databases", "16"),
        ] {
            assert!(!pod.cli(&["set", key, value]).assert_ok().says("adjusted"));
            let actual = redis.config(name).unwrap();
            assert!(
                actual.ends_with(expected) && actual.is_empty() == expected.is_empty(),
                "{actual}"
            );
        }
        pod.cli(&["set", "hz", "9999"])
            .assert_ok()
            .assert_says("hz is 500 (the server adjusted it)");
        pod.cli(&["set", "requirepass", ""]).assert_code(3).assert_says("belongs to the agent");
        pod.cli(&["set", "databases", "4"]).assert_code(3).assert_says("only at a start");
        pod.cli(&["set", "hz", "fast"]).assert_code(3).assert_says("`hz` is refused");
        pod.cli(&["set", "maxmemry", "1"]).assert_code(2).assert_says("did you mean `maxmemory`");
        pod.kill(Part::Launch).cli(&["set", "hz", "5"]).assert_code(1).assert_says("not listening");
    }
}

#[test]
fn an_account_is_kept_across_a_restart_and_the_agents_users_are_not_touched() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.secrets().write("app", "a password\n");
        pod.set("acl_store", "users.acl").start_part(Part::Launch).redis();
        // The harness puts its own flag last, which would be read as a rule.
        pod.set_env("REDIS_AGENT_CONFIG", pod.config().path("agent.toml").to_str().unwrap());
        let account = |args: &[&str]| {
            lab.spawn(pod.command(agent_binary()).arg("account").args(args)).finish()
        };
        let logs_in =
            || pod.access().with_user("app", "a password").connect(&pod.address()).is_ok();

        let file = pod.secrets().path("app");
        account(&["--password-from", file.to_str().unwrap(), "app", "on", "-@all", "+ping"])
            .assert_ok();
        pod.crash().start_part(Part::Launch).redis();
        assert!(logs_in());
        account(&["app", "+nosuch"]).assert_code(3).assert_says("check the rules");
        account(&["app", ">visible"]).assert_code(2).assert_says("--password-from");
        account(&["default", "nopass"]).assert_code(3).assert_says("the agent manages");
        account(&["--delete", "app"]).assert_ok();
        assert!(!logs_in());
    }
}
