//! A changed redis.conf on a running server.

use redis_agent_tests::*;
use serde_json::json;

use super::wait_for_value;

#[test]
fn a_change_applies_and_a_removed_line_returns_to_its_default() {
    for server in Server::all() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let limit = "client-output-buffer-limit";
        pod.set_redis_config(format!(
            "hz 20\nappendonly no\nsave 7 7\n{limit} pubsub 1mb 1mb 1\ninclude more.conf"
        ));
        pod.config().write("more.conf", "");
        let mut redis = pod.start().wait_ready().redis();
        redis.run(&["CONFIG", "SET", "hz", "77"]);

        pod.config().write(
            "more.conf",
            format!("maxmemory 64MB\n{limit} normal 9m 0 0\n{limit} replica 8m 0 0"),
        );
        wait_for_value(&pod, "maxmemory", "67108864");
        assert!(
            redis
                .config(limit)
                .unwrap()
                .starts_with("normal 9000000 0 0 slave 8000000 0 0 pubsub 1048576")
        );
        assert_eq!(redis.config("hz").unwrap(), "77", "a line that did not change was sent again");

        pod.set_redis_config("");
        wait_for_value(&pod, "appendonly", "yes");
        assert_eq!(redis.config("hz").unwrap(), "10");
        assert_eq!(redis.config("save").unwrap(), "3600 1 300 100 60 10000");
        let limits = "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60";
        assert_eq!(redis.config(limit).unwrap(), limits);
    }
}

#[test]
fn a_bad_file_changes_nothing_and_a_restart_uses_the_last_good_one() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut redis = pod.set_redis_config("hz 20").start().wait_ready().redis();
        redis.run(&["SET", "key", "value"]);
        pod.set_redis_config("hz 30");
        wait_for_value(&pod, "hz", "30");
        for (bad, complaint) in [
            ("timeout never", "redis.conf:4: `timeout` is refused"),
            ("timeuot 1", "did you mean `timeout`"),
            ("databases many", "`databases` takes a number"),
            ("timeout \"1", "never closed"),
        ] {
            pod.set_redis_config(format!(
                "hz 40\nmaxmemory-policy allkeys-random\nmaxmemory 1\n{bad}"
            ));
            let output = pod.cli(&["reload"]).assert_says(complaint);
            assert_ne!(output.code, 0);
            assert_eq!(redis.config("hz").unwrap(), "30");
            assert_eq!(redis.query::<String>(&["GET", "key"]).unwrap(), "value");
        }
        assert_eq!(pod.metric("redis_agent_reload_failing{kind=\"config\"}").unwrap(), 1.0);
        pod.kill(Part::Launch).start_part(Part::Launch).wait_ready();
        assert_eq!(pod.redis().config("hz").unwrap(), "30");

        // A new pod has only the volume.
        pod.crash().start().wait_ready();
        assert_eq!(pod.redis().config("hz").unwrap(), "30");
        pod.wait_status("say so", |status| !status["config"]["failing"].is_null());
        assert_eq!(pod.metric("redis_agent_reload_failing{kind=\"config\"}").unwrap(), 1.0);
        pod.cli(&["doctor"]).assert_says("the last good config is used");
        pod.set_redis_config("hz 50");
        wait_for_value(&pod, "hz", "50");
        pod.wait_status("stop failing", |status| status["config"]["failing"].is_null());
    }
}

#[test]
fn what_needs_a_restart_is_pending_until_then() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.set_redis_config("databases 4").start().wait_ready();
        let wait_pending = |names| {
            pod.wait_status("list what is pending", |status| {
                status["config"]["pending_restart"] == names
            })
        };

        pod.set_redis_config(
            "hz 20\nrename-command FLUSHALL \"\"\nio-threads 1\ngopher-enabled no",
        );
        wait_pending(json!(["databases", "rename-command"]));
        assert_eq!(pod.redis().config("hz").unwrap(), "20");
        assert_eq!(pod.metric("redis_agent_config_pending_restart").unwrap(), 2.0);
        let lacks_gopher = f64::from(server.at_least(7, 0));
        assert_eq!(pod.metric("redis_agent_config_dropped_directives").unwrap(), lacks_gopher);

        pod.kill(Part::Serve)
            .set_redis_config("databases 4\nrename-command FLUSHALL \"\"")
            .start_part(Part::Serve);
        wait_pending(json!(["rename-command"]));
        wait_for_value(&pod, "hz", "10");
        pod.kill(Part::Launch).start_part(Part::Launch).wait_ready();
        wait_pending(json!([]));
    }
}

#[test]
fn a_paused_agent_applies_a_change_only_after_it_resumes() {
    let lab = Lab::new(&Server::newest());
    let pod = lab.pod("a");
    pod.set_redis_config("hz 20").start().wait_ready().cli(&["pause"]).assert_ok();
    pod.set_redis_config("hz 30");
    holds_for("the old value", std::time::Duration::from_secs(1), || {
        anyhow::ensure!(pod.connect()?.config("hz")? == "20");
        Ok(())
    });
    pod.cli(&["resume"]).assert_ok();
    wait_for_value(&pod, "hz", "30");
}
