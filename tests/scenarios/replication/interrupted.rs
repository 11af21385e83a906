//! A switchover whose agent or target fails half-way.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis_agent_tests::*;

use super::support::*;

/// Polls without rest, as the moments to catch are a few milliseconds long.
fn kill_when(pod: &Pod, moment: &str, mut reached: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while !reached() {
        assert!(std::time::Instant::now() < deadline, "the switchover never got to: {moment}");
        std::thread::sleep(Duration::from_millis(1));
    }
    pod.kill(Part::Serve);
}

/// A moment that the poll misses is taken for the next one, so the kill comes at worst late.
fn kill_at(moment: &str, from: &Pod, to: &Pod) {
    let (epoch_before, mut target) = (epoch(from), to.redis());
    let _action = from.spawn_cli(&["switchover", "--to", &to.host()]);
    kill_when(from, moment, || {
        let memory = memory(from).unwrap();
        memory["term"]["epoch"].as_u64() > Some(epoch_before)
            || match moment {
                "begun" => !memory["handover"].is_null(),
                "steered" => memory["handover"]["steered"][0].is_object(),
                "about to send" => memory["handover"]["sent"].is_u64(),
                "promoted" => target.info().is_ok_and(|info| &info["role"] == "master"),
                _ => false,
            }
    });
}

fn survives_a_kill_at(moments: &[&str], server: &Server, sentinels: usize) {
    let lab = Lab::new(server);
    let group = running(&lab, 3, sentinels);
    let writer = Writer::start(lab.router(Route::Writable(group.pods.clone())));
    for moment in moments {
        let from = group.primary();
        kill_at(moment, &from, group.others(&from).last().unwrap());
        // No pause outlives the agent.
        writer.wait_for_more(20);
        from.start_part(Part::Serve);
        settle(&group);
    }
    writer.finish();
}

#[test]
fn the_agent_can_be_killed_at_any_step() {
    survives_a_kill_at(&["begun", "about to send", "promoted", "recorded"], &Server::oldest(), 0);
}

#[test]
fn the_agent_can_be_killed_at_any_step_under_sentinel() {
    survives_a_kill_at(&["steered", "about to send", "promoted", "recorded"], &Server::newest(), 3);
}

#[test]
fn the_others_finish_for_an_agent_that_never_returns() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = running(&lab, 3, 3);
    let [first, second, third] = members(&group);
    let writer = Writer::start(lab.router(Route::Writable(group.pods.clone())));
    // Sentinel cannot be told, however late the kill comes.
    let allow = |rule| {
        group
            .sentinels
            .iter()
            .for_each(|it| _ = it.redis().run(&["ACL", "SETUSER", "default", rule]))
    };
    allow("-sentinel|failover");
    kill_at("promoted", &first, &third);
    let steered = || -> Result<()> {
        ensure!(priority(&second)? == "0");
        Ok(())
    };
    holds_for("the steering to stay while Sentinel names the old primary", A_WHILE, steered);
    allow("+sentinel|failover");
    third.wait_role("primary");
    writer.finish();
    wait_until("the steered replica to undo its priority", || {
        priority(&second).is_ok_and(|it| it == "100")
    });
}

#[test]
fn a_target_that_does_not_take_over_leaves_the_primary_writable() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    let writer = service_writer(&lab, &group);
    // A write pause on a replica holds back the replication stream, and nothing else.
    second.redis().run(&["CLIENT", "PAUSE", "60000", "WRITE"]);
    let action = first.spawn_cli(&["switchover"]);
    first.wait_for_log("did not take over");
    first.cli(&["cancel"]).assert_ok();
    action.finish().assert_code(1);
    writer.wait_for_more(20);
    second.redis().run(&["CLIENT", "UNPAUSE"]);
    settle(&group);
    writer.finish();
    assert_eq!(group.primary(), first);
}

#[test]
fn a_failover_to_a_frozen_target_is_aborted() {
    let lab = Lab::new(&Server::newest());
    let group = running(&lab, 2, 0);
    let [first, second] = members(&group);
    // The state that a kill leaves when the target freezes just after it has caught up.
    first.kill(Part::Serve);
    second.signal_server(Signal::STOP);
    let path = first.data_dir().join("redis-agent.json");
    let mut state: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    state["replication"]["handover"] = serde_json::json!({ "from": first.address(), "to": second.address(), "epoch": 1, "sent": 1 });
    std::fs::write(&path, state.to_string()).unwrap();
    first.redis().run(&["FAILOVER", "TO", &second.host(), "6379", "FORCE", "TIMEOUT", "1"]);
    wait_for("the failover to hang", || {
        first.info()?.expect("master_failover_state", "failover-in-progress").map(drop)
    });

    first.start_part(Part::Serve).wait_role("primary");
    let writer = service_writer(&lab, &group);
    second.signal_server(Signal::CONT);
    settle(&group);
    writer.finish();
    assert_eq!(group.primary(), first);
}
