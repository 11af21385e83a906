//! The user's own lines for a Sentinel.

use redis_agent_tests::*;

use super::refused;

#[track_caller]
fn wait_for_monitor(sentinel: &Pod, fields: &[(&str, &str)]) {
    wait_for("the monitor's options", || {
        let monitor = Fields(sentinel.connect()?.query(&["SENTINEL", "MASTER", GROUP])?);
        fields.iter().try_for_each(|(name, value)| monitor.expect(name, value).map(drop))
    });
}

#[test]
fn a_sentinels_lines_are_in_force_unless_a_setting_is_given() {
    for server in [Server::oldest(), Server::newest()] {
        let lab = Lab::new(&server);
        let group = lab.replication(1, 1);
        let (member, sentinel) = (&group.pods[0], &group.sentinels[0]);
        let stale = lab.new_ip();
        sentinel.unset("sentinel_down_after").set("sentinel_failover_timeout", "7s");
        sentinel.set_redis_config(format!(
            "sentinel monitor {GROUP} {stale} 6379 1\n\
             sentinel down-after-milliseconds {GROUP} 45000\n\
             sentinel failover-timeout {GROUP} 180000\n\
             sentinel parallel-syncs {GROUP} 3\n\
             sentinel auth-pass {GROUP} hunter2\n\
             SENTINEL master-reboot-down-after-period {GROUP} 0\n\
             sentinel notification-script {GROUP} /bin/true\n"
        ));
        group.start().wait_settled();
        let expected = [
            ("ip", &*member.host()),
            ("down-after-milliseconds", "45000"),
            ("failover-timeout", "7000"),
            ("parallel-syncs", "3"),
            ("notification-script", "/bin/true"),
        ];
        wait_for_monitor(sentinel, &expected);
        sentinel.wait_for_log("redis.conf:3: `sentinel failover-timeout` is ignored");
        sentinel.wait_for_log("redis.conf:5: `sentinel auth-pass` is ignored");
        assert!(!sentinel.logs().contains("hunter2"));

        sentinel.redis().run(&["SENTINEL", "SET", GROUP, "down-after-milliseconds", "9000"]);
        wait_for_monitor(sentinel, &expected);
        sentinel.set("sentinel_down_after", "8s");
        wait_for_monitor(sentinel, &[("down-after-milliseconds", "8000")]);
        sentinel.wait_for_log("redis.conf:2: `sentinel down-after-milliseconds` is ignored");
    }
}

#[test]
fn a_line_that_would_stop_a_sentinel_is_refused_by_name() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(1, 1);
    for (line, complaint) in [
        ("paralel-syncs lab 1", "`sentinel` has no such option; did you mean `parallel-syncs`?"),
        ("failover-timeout lab soon", "`sentinel failover-timeout` takes GROUP POSITIVE-NUMBER"),
        ("monitor lab 127.0.0.1 6379 10000", "`sentinel monitor` takes a quorum below 10000"),
        ("notification-script lab /absent", "`sentinel notification-script` names a file that"),
    ] {
        let sentinel = group.sentinels[0].set_redis_config(format!("\nsentinel {line}"));
        refused(sentinel, 2).assert_says(&format!("redis.conf:2: {complaint}"));
    }
    let member = group.pods[0].set_redis_config("sentinel parallel-syncs lab 1");
    refused(member, 2).assert_says("redis.conf:1: `sentinel parallel-syncs` belongs in");
}

#[test]
fn a_sentinels_users_are_judged_by_a_sentinels_commands() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let group = lab.replication(1, 1);
        let sentinel = &group.sentinels[0];
        sentinel.set_redis_config("user app on >hunter2 +get");
        assert!(!refused(sentinel, 2).assert_says("+get").says("hunter2"));
        sentinel.set_redis_config("user app on >hunter2 +sentinel").start_part(Part::Launch);
        let users: Vec<String> = sentinel.redis().query(&["ACL", "USERS"]).unwrap();
        assert!(users.contains(&"app".to_owned()));
    }
}

#[test]
fn a_hold_on_failovers_outlasts_a_sentinels_restart() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(1, 1);
    let (member, sentinel) = (&group.pods[0], &group.sentinels[0]);
    let mut redis = sentinel.start_part(Part::Launch).redis();
    redis.run(&["SENTINEL", "MONITOR", GROUP, &member.host(), "6379", "10002"]);
    sentinel.crash().start_part(Part::Launch);
    wait_for_monitor(sentinel, &[("quorum", "10001")]);
}
