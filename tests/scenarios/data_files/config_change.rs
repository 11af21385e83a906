//! A restart under a config that the files were not written for.

use super::*;
use crate::config::build_module;

const HIDE_FLUSHDB: &str = "rename-command FLUSHDB \"\"";

fn flush_and_fill(lab: &Lab, pod: &Pod, command: &str) {
    fill(lab, pod, "flushed");
    pod.redis().run(&[command]);
    fill(lab, pod, "k");
}

#[test]
fn a_command_that_the_aof_holds_can_be_hidden_renamed_and_given_back() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        pod.start().wait_ready();
        let renamed = "rename-command FLUSHDB secret-name";
        for (command, next) in
            [("FLUSHDB", renamed), ("secret-name", ""), ("FLUSHDB", HIDE_FLUSHDB)]
        {
            flush_and_fill(&lab, &pod, command);
            assert_holds(pod.crash().set_redis_config(next).start().wait_ready(), &["k"]);
            pod.redis().query::<()>(&[command]).unwrap_err();
            let state = fs::read_to_string(pod.data_dir().join("redis-agent.json")).unwrap();
            assert!(!(state + &pod.logs()).contains("secret-name"));
        }
        pod.wait_for_log("redis.conf:1: `rename-command` hides FLUSHDB");
        assert!(set_aside(&pod).is_empty());
    }
}

#[test]
fn a_group_takes_a_hidden_command_one_pod_at_a_time() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 0);
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    group.start().wait_settled();
    wait_aof_whole(replica);
    flush_and_fill(&lab, primary, "FLUSHDB");
    for pod in [replica, primary] {
        pod.add_redis_config(HIDE_FLUSHDB).cli(&["reload"]).assert_says("a restart is needed");
        pod.delete().assert_ok();
        pod.start();
        group.wait_settled();
        assert_holds(pod, &["k"]);
        pod.redis().query::<()>(&["FLUSHDB"]).unwrap_err();
    }
}

#[test]
fn isolated_with_no_room_for_a_rewrite_the_gate_names_the_line() {
    let lab = Lab::isolated(&Server::newest());
    let pod = lab.pod("a");
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", "size=3m", "volume"]).arg(pod.data_dir());
    lab.spawn(&mount).finish().assert_ok();
    flush_and_fill(&lab, pod.start().wait_ready(), "FLUSHDB");
    // Letters that do not compress, and fill over half of the volume.
    let steps =
        std::iter::successors(Some(1_u64), |n| Some(n.wrapping_mul(6364136223846793005) + 1));
    let large: String = steps.take(2 << 20).map(|n| char::from(b'0' + (n >> 58) as u8)).collect();
    pod.redis().run(&["SET", "large", &large]);
    pod.crash().set_redis_config(HIDE_FLUSHDB).start();
    let problem = pod.wait_not_ready("data_unloadable").to_string();
    assert!(problem.contains("redis.conf:1: `rename-command` hides FLUSHDB"), "{problem}");

    pod.set_redis_config("").wait_ready().redis().run(&["DEL", "large"]);
    assert_holds(&pod, &["k"]);
}

#[test]
fn fewer_databases_are_named_only_while_keys_need_more() {
    for (server, persistence) in
        [(Server::oldest(), "appendonly yes"), (Server::newest(), "appendonly no")]
    {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let fewer = format!("{persistence}\ndatabases 4");
        fill(&lab, pod.set_redis_config(persistence).start().wait_ready(), "k");
        let in_the_ninth = |words: &[&str]| {
            let mut redis = pod.redis();
            redis.run(&["SELECT", "9"]);
            redis.query::<usize>(words).unwrap()
        };
        in_the_ninth(&["INCR", "high"]);
        pod.delete().assert_ok();
        let problem = pod.set_redis_config(&fewer).start().wait_not_ready("data_needs_config");
        assert!(problem.to_string().contains("redis.conf:2: `databases`"), "{problem}");

        pod.set_redis_config(persistence).wait_ready();
        assert_eq!(in_the_ninth(&["DEL", "high"]), 1);
        // Replayed in the wrong database, these would take a key with them.
        in_the_ninth(&["SADD", "k:0", "member"]);
        in_the_ninth(&["DEL", "k:0"]);
        pod.delete().assert_ok();
        assert_holds(pod.set_redis_config(&fewer).start().wait_ready(), &["k"]);
    }
}

#[test]
fn a_module_that_the_aof_needs_is_named_and_a_replica_resyncs() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = lab.replication(2, 0);
    let (primary, replica) = (&group.pods[0], &group.pods[1]);
    build_module(&lab, &lab.dir().join("modules/sample.so"));
    for pod in &group.pods {
        pod.set("modules_dirs", [lab.dir().join("modules")]);
    }
    group.start().wait_settled();
    wait_aof_whole(replica);
    primary.redis().run(&["sample.write"]);
    fill(&lab, primary, "k");
    replica.delete().assert_ok();
    replica.set("modules_dirs", "none").start();
    group.wait_settled();
    assert_holds(replica, &["k"]);
    assert!(!set_aside(replica).is_empty());

    replica.crash();
    primary.crash().set("modules_dirs", "none").start();
    let status = primary.wait_status("find the damage", |it| !it["launch"]["data"].is_null());
    let damage = status["launch"]["data"]["damage"].to_string();
    assert!(damage.contains("data_unloadable") && damage.contains("sample.so"), "{damage}");
}

#[test]
fn the_files_follow_their_names_in_the_config() {
    let aof = "save \"\"\nappendfilename other.aof\nappenddirname other";
    for (server, before, after) in [
        (Server::oldest(), "save \"\"", aof),
        (Server::newest(), "save \"\"", aof),
        (Server::newest(), "appendonly no", "appendonly no\ndbfilename other.rdb"),
    ] {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        fill(&lab, pod.set_redis_config(before).start().wait_ready(), "k");
        pod.delete().assert_ok();
        fill(&lab, pod.set_redis_config(after).start().wait_ready(), "later");
        pod.delete().assert_ok();
        assert_holds(pod.set_redis_config(before).start().wait_ready(), &["k", "later"]);
    }
}
