//! A stale name or a reused IP leads to another pod than the one that was asked.

use redis_agent_tests::*;

use super::support::*;

#[test]
fn isolated_one_member_does_not_answer_for_another() {
    let lab = Lab::isolated(&Server::newest());
    let group = running(&lab, 3, 0);
    let [old, latest, third] = members(&group);
    switch_to(&old, &latest);
    [&old, &third].iter().for_each(|pod| _ = pod.crash());
    fill(&group, "later");
    latest.crash();
    lab.set_name(&latest.host(), Some(third.ip()));
    third.start();
    assert_gated(old.start(), "member_silent");
    let problem = &old.status().unwrap()["launch"]["problem"];
    assert!(problem.to_string().contains("leads to another member"), "{problem}");

    lab.set_name(&latest.host(), Some(latest.ip()));
    latest.start();
    settle(&group);
    assert_all_hold(&group, &["base", "later"]);
}

#[test]
fn isolated_a_server_without_its_agent_does_not_answer_for_another() {
    let lab = Lab::isolated(&Server::preferring("redis-7.2"));
    let group = running(&lab, 3, 0);
    let [primary, gone, third] = members(&group);
    lab.set_name(&gone.crash().host(), Some(third.kill(Part::Serve).ip()));
    primary
        .cli(&["switchover", "--to", &gone.host()])
        .assert_code(3)
        .assert_says("does not answer");
    primary.cli(&["switchover", "--to", &third.host()]).assert_ok();
}

#[test]
fn isolated_one_sentinel_is_no_majority_under_two_names() {
    let lab = Lab::isolated(&Server::newest());
    let group = running(&lab, 2, 3);
    for gone in &group.sentinels[1..] {
        lab.set_name(&gone.crash().host(), Some(group.sentinels[0].ip()));
    }
    wait_trouble(&group.pods[0], "no_sentinel_majority");
    group.pods[0].cli(&["switchover"]).assert_code(3).assert_says("leads to another Sentinel");
}
