//! Sentinels and replicas that come and go.

use std::time::Duration;

use super::*;

const RESET: &str = "+reset-master";

#[test]
fn ghosts_are_pruned_one_sentinel_at_a_time_and_failover_still_works() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let mut group = bare_group(&lab, 3, 3);
    let primary = group.pods[2].clone();
    group.pods[0].crash();
    wait_for("the replica to be seen down", || {
        let replicas: Vec<_> =
            group.sentinels[0].connect()?.query(&["SENTINEL", "REPLICAS", GROUP])?;
        ensure!(replicas.into_iter().map(Fields).any(|it| it["flags"].contains("s_down")));
        Ok(())
    });
    holds_for("a listed member to stay known", Duration::from_secs(4), || {
        ensure!(group.sentinels.iter().all(|sentinel| !sentinel.logs().contains(RESET)));
        Ok(())
    });

    group.pods.remove(0);
    group.sentinels[2].move_to_new_ip().wipe();
    group.publish();
    start_sentinel(&group.sentinels[2]);
    wait_watching(&group, &primary);
    let resets = |pod: &Pod| pod.logs().matches(RESET).count();
    assert_eq!(group.sentinels.iter().map(resets).collect::<Vec<_>>(), [1, 1, 0]);
    // A Sentinel is reset only after the one before it has found the group again.
    let mut logs =
        [&group.sentinels[0], &group.sentinels[1]].map(|pod| times_after_reset(&pod.logs()));
    logs.sort();
    assert!(logs[0].1 <= logs[1].0, "{logs:?}");
    fail_over(&group, &primary);
}

/// When the log has the reset, and the last member found after it.
fn times_after_reset(log: &str) -> (String, String) {
    let mut lines = log.lines().skip_while(|line| !line.contains(RESET));
    let reset = lines.next().map(logged_at).unwrap();
    let found = lines.filter(|line| line.contains("+sentinel s") || line.contains("+slave s"));
    (reset, found.last().map(logged_at).unwrap())
}

#[test]
fn leave_and_join_change_the_voters_and_keep_the_quorum() {
    let lab = Lab::new(&Server::newest());
    let mut group = bare_group(&lab, 2, 3);
    let (primary, leaver) = (group.pods[1].clone(), group.sentinels.pop().unwrap());
    let first = group.sentinels[0].clone();
    first.cli(&["leave", "--member", "nobody"]).assert_code(3).assert_says("not a Sentinel");
    first.cli(&["switchover"]).assert_code(3);

    // The leaver still finds itself in `sentinels`, as under an operator.
    first.cli(&["leave", "--member", &leaver.host()]).assert_ok();
    leaver.wait_not_ready("left");
    wait_watching(&group, &primary);
    assert!(view(&leaver).is_err());
    first.cli(&["leave", "--member", &leaver.host()]).assert_ok();
    first.cli(&["leave"]).assert_code(3).assert_says("quorum of 2");

    leaver.cli(&["join"]).assert_ok();
    leaver.cli(&["join"]).assert_ok().assert_says("already monitors");
    group.sentinels.push(leaver);
    wait_watching(&group, &primary);

    let dead = group.sentinels.pop().unwrap();
    dead.crash();
    first.cli(&["leave", "--member", &dead.host()]).assert_ok();
    wait_watching(&group, &primary);
}

#[test]
fn a_replica_that_left_is_forgotten_while_it_is_still_listed() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 1);
    group.start().wait_settled();
    group.pods[1].cli(&["leave"]).assert_ok();
    wait_for("Sentinel to forget it", || {
        view(&group.sentinels[0])?.expect("num-slaves", "0").map(drop)
    });
}

#[test]
fn two_installations_do_not_merge_when_one_gets_the_others_address() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    let mut ours = lab.replication(2, 1);
    let mut theirs = lab.group("other");
    let (their_primary, their_replica) = (theirs.add_member(), theirs.add_member());
    theirs.add_sentinel();
    ours.start().wait_settled();
    ours.router().fill("ours", 10);

    let gone = ours.pods.pop().unwrap();
    gone.crash();
    their_replica.move_to(gone.ip());
    theirs.publish().start().wait_settled();
    theirs.router().fill("theirs", 10);
    // Sentinel corrects a replica that follows another primary after `failover-timeout`.
    holds_for("each group to keep to itself", Duration::from_secs(8), || {
        their_replica.info()?.expect("master_host", &their_primary.host())?;
        view(&ours.sentinels[0])?.expect("num-other-sentinels", "0").map(drop)
    });
    ours.publish();
    wait_watching(&ours, &ours.pods[0]);
    ours.router().assert_filled("ours", 10);
    assert_eq!(their_replica.redis().query::<u64>(&["EXISTS", "theirs:0", "ours:0"]).unwrap(), 1);
}

#[test]
fn a_sentinel_of_another_installation_raises_an_alarm() {
    let lab = Lab::new(&Server::newest());
    let mut group = bare_group(&lab, 1, 1);
    let stranger = group.add_sentinel();
    let ours = group.sentinels.remove(0);
    group.publish_to(&stranger);
    start_sentinel(&stranger);
    let status = ours.wait_status("raise it", |status| has_trouble(status, "sentinel_stranger"));
    assert!(status["troubles"].to_string().contains(&stranger.address()), "{status}");
}

#[test]
fn a_replica_from_outside_causes_no_reset() {
    let lab = Lab::new(&Server::newest());
    let group = lab.replication(2, 1);
    let (primary, sentinel) = (group.start().wait_settled().primary(), &group.sentinels[0]);
    sentinel.redis().run(&["SENTINEL", "DEBUG", "INFO-PERIOD", "1000"]);
    // It has none of the group's users, so Sentinel cannot log in to it and finds it down.
    let outsider = lab.pod("outsider");
    let (host, followed) = (outsider.host(), primary.host());
    let follow = ["--replicaof", &followed, "6379", "--replica-priority", "0"];
    outsider.start_bare_tls_server(&[&follow[..], &["--replica-announce-ip", &host]].concat());
    sentinel.wait_for_log(&format!("+sdown slave {}", outsider.address()));
    holds_for("Sentinel to be left alone", Duration::from_secs(7), || {
        ensure!(!sentinel.logs().contains(RESET));
        Ok(())
    });
    outsider.crash();
    sentinel.wait_for_log(RESET);
    wait_watching(&group, &primary);
}
