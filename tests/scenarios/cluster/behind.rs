//! A replica that is behind never overwrites the writes that it lacks.

use redis_agent_tests::{Group, Lab, Part, Pod, Server, Signal, slot_of};

use super::{
    ELECTION_BAR, assert_not_elected, assert_whole, copies_set_aside, keys, relink, unlink,
    wait_for_value, with_one_replica,
};

const LATE: usize = 300;

/// The replica is left frozen.
fn write_past(group: &Group, primary: &Pod, replica: &Pod) {
    replica.signal_all(Signal::STOP);
    primary.redis().run(&["CLIENT", "KILL", "TYPE", "replica"]);
    write_late(group, primary);
}

fn write_late(group: &Group, primary: &Pod) {
    group.router().fill("late", LATE);
    let offset = primary.info().unwrap().number("master_repl_offset").unwrap();
    primary.wait_status("note how far it is ahead", |status| {
        status["state"]["cluster"]["term"]["written"].as_u64() >= Some(offset)
    });
}

fn assert_nothing_lost(group: &Group) {
    assert_whole(group);
    group.router().assert_filled("late", LATE);
    for pod in &group.pods {
        assert_eq!(copies_set_aside(pod), 0);
        wait_for_value(pod, ELECTION_BAR, "no");
    }
}

/// The replica's sidecar stays frozen, so only the other pods can bar it.
#[test]
fn a_replica_that_is_frozen_during_a_drain_is_not_elected() {
    let lab = Lab::new(&Server::newest());
    let group = with_one_replica(&lab, "");
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    write_past(&group, primary, replica);
    let drain = primary.delete().assert_ok().assert_says("with no handover");
    assert!(!drain.says("may be elected"));
    replica.signal_server(Signal::CONT);
    assert_not_elected(replica);
    replica.signal(Part::Serve, Signal::CONT);
    replica.cli(&["promote"]).assert_code(3).assert_says("was behind when its primary stopped");

    primary.start();
    assert_nothing_lost(&group);
    assert_eq!(group.primary_of("s0"), *primary);
}

#[test]
fn promote_overrides_the_bar_and_the_old_primary_keeps_its_files() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = with_one_replica(&lab, "");
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    let user = unlink(primary, replica);
    group.router().fill("late", LATE);
    primary.kill(Part::Serve).set("drain_timeout", "6s");
    primary.delete().assert_says("is not synced");
    assert_not_elected(replica);
    relink(replica, &user);
    replica.wait_status("say why it waits", |status| {
        status["troubles"].to_string().contains("stopped with writes that this replica lacks")
    });
    replica.cli(&["promote", "--accept-data-loss"]).assert_ok();

    primary.start();
    assert_whole(&group);
    assert_eq!((group.primary_of("s0"), copies_set_aside(primary)), (replica.clone(), 1));
    primary.wait_status("report the files", |status| {
        status["troubles"].to_string().contains("writes_set_aside")
    });
    wait_for_value(replica, ELECTION_BAR, "no");
}

fn takes_the_role_back(server: &Server, with_sidecar: bool) {
    let lab = Lab::new(server);
    let group = with_one_replica(&lab, "");
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    write_past(&group, primary, replica);
    primary.crash();
    replica.signal_all(Signal::CONT).wait_role("primary");
    if !with_sidecar {
        replica.kill(Part::Serve);
    }
    primary.start().wait_ready();
    wait_for_value(replica, ELECTION_BAR, "no");
    if !with_sidecar {
        replica.start_part(Part::Serve);
    }
    assert_nothing_lost(&group);
    assert_eq!(group.primary_of("s0"), *primary);
}

#[test]
fn a_primary_takes_its_role_back_if_nothing_was_written_on_the_oldest() {
    takes_the_role_back(&Server::oldest(), true);
}

#[test]
fn a_primary_takes_its_role_back_if_nothing_was_written_and_the_other_sidecar_is_dead() {
    takes_the_role_back(&Server::newest(), false);
}

#[test]
fn a_primary_takes_its_role_back_if_nothing_was_written_on_valkey() {
    takes_the_role_back(&Server::preferring("valkey"), true);
}

#[test]
fn only_a_primary_that_was_ahead_sets_its_files_aside_after_a_crash() {
    let lab = Lab::new(&Server::preferring("valkey"));
    let group = with_one_replica(&lab, "");
    let [first, _, _, second] = &group.pods[..] else { panic!("there are four pods") };
    first.crash();
    second.wait_role("primary");
    group.router().fill("since", 30);
    first.start();
    assert_whole(&group);
    assert_eq!(copies_set_aside(first), 0);

    wait_for_value(first, ELECTION_BAR, "no");
    write_past(&group, second, first);
    second.crash();
    first.signal_all(Signal::CONT).wait_role("primary");
    group.router().fill("newest", 30);
    second.start();
    assert_whole(&group);
    group.router().assert_filled("newest", 30);
    assert_eq!(copies_set_aside(second), 1);
    second.wait_for_log("held acknowledged writes that the primary");
}

#[test]
fn a_replica_that_is_behind_is_not_elected_while_its_primary_loads() {
    let lab = Lab::new(&Server::preferring("redis-7.4"));
    // The gate must be there before the crash is noticed.
    let group = with_one_replica(&lab, super::NO_AUTOMATIC_FAILOVER);
    let [primary, _, _, replica] = &group.pods[..] else { panic!("there are four pods") };
    let user = unlink(primary, replica);
    write_late(&group, primary);
    let own = (0..LATE).filter(|number| slot_of(&format!("late:{number}")) <= 5460).count();
    assert_eq!(keys(primary), keys(replica) + own as u64);

    primary.crash().add_redis_config("key-load-delay 1000000").start();
    primary.wait_for_log("Server initialized");
    wait_for_value(replica, ELECTION_BAR, "yes");
    for pod in &group.pods[1..] {
        pod.redis().run(&["CONFIG", "SET", "cluster-node-timeout", "2000"]);
    }
    assert_not_elected(replica);
    relink(replica, &user);
    primary.crash().add_redis_config("key-load-delay 0").start();
    assert_nothing_lost(&group);
}
