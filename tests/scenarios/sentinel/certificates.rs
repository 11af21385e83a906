//! A Redis Sentinel takes a new certificate only by restarting.

use std::time::Duration;

use super::*;

fn serves(sentinel: &Pod, leaf: &Leaf) -> bool {
    served_certificate(&sentinel.address()).is_ok_and(|served| served == leaf.der())
}

#[test]
fn sentinels_restart_one_at_a_time_and_keep_their_state() {
    let lab = Lab::new(&Server::newest());
    let group = bare_group(&lab, 2, 3);
    let heir = fail_over(&group, &group.pods[1]);
    let epoch = view(&group.sentinels[0]).unwrap()["config-epoch"].to_owned();
    let renewed = lab.ca.leaf();
    for sentinel in &group.sentinels {
        sentinel.mount_tls(&renewed, &lab.ca.pem());
    }
    for sentinel in &group.sentinels {
        sentinel.wait_serving(&renewed).wait_ready();
        let view = view(sentinel).unwrap();
        assert_eq!((&view["ip"], &view["config-epoch"]), (&*heir.host(), &*epoch));
    }

    // From the servers' own logs: each is back before the next one goes.
    let mut outages: Vec<_> = group.sentinels.iter().map(|pod| outage(&pod.logs())).collect();
    outages.sort();
    assert!(outages.windows(2).all(|pair| pair[0].1 < pair[1].0), "{outages:?}");
}

/// The times of the one stop in this log, and of the start after it.
fn outage(log: &str) -> (String, String) {
    assert_eq!(log.matches("ready to exit").count(), 1, "{log}");
    let mut lines = log.lines().skip_while(|line| !line.contains("ready to exit"));
    let stop = lines.next().map(logged_at).unwrap();
    (stop, lines.find(|line| line.contains("+monitor")).map(logged_at).unwrap())
}

#[test]
fn a_restart_waits_while_it_would_cost_the_quorum() {
    let lab = Lab::new(&Server::oldest());
    let group = bare_group(&lab, 1, 3);
    let [first, _, absent] = &group.sentinels[..] else { unreachable!() };
    absent.crash();
    let renewed = lab.ca.leaf();
    first.mount_tls(&renewed, &lab.ca.pem());
    first.wait_status("say why", |status| has_trouble(status, "sentinel_restart_pending"));
    holds_for("the old certificate", Duration::from_secs(2), || {
        ensure!(serves(first, &lab.leaf), "it restarted");
        Ok(())
    });
    absent.start();
    first.wait_serving(&renewed);
}

#[test]
fn without_run_a_sentinel_is_left_running() {
    let lab = Lab::new(&Server::oldest());
    let sentinel = lab.replication(1, 1).sentinels[0].clone();
    sentinel.start_part(Part::Serve).start_part(Part::Launch).wait_ready();
    sentinel.mount_tls(&lab.ca.leaf(), &lab.ca.pem());
    sentinel.wait_status("ask for a restart", |status| {
        status["troubles"].to_string().contains("restart the Sentinel pods one at a time")
    });
    assert!(serves(&sentinel, &lab.leaf));
}

#[test]
fn versions_a_valkey_sentinel_reloads_without_a_restart() {
    let lab = Lab::new(&Server::named("valkey"));
    let group = bare_group(&lab, 1, 1);
    let (sentinel, renewed) = (&group.sentinels[0], lab.ca.leaf());
    let before = run_id(sentinel);
    sentinel.mount_tls(&renewed, &lab.ca.pem()).wait_serving(&renewed);
    assert_eq!(run_id(sentinel), before);
}
