//! States that the simulation does not reach: versions, pauses, drains and split Sentinels.

use std::time::Duration;

use super::world::{World, endpoint};
use crate::model::problem::Problem;
use crate::model::state::replication::SwitchoverRecord;
use crate::model::time::Timestamp;
use crate::replication::model::{Agent, Node, Presence, SentinelConsensus, Step, Survey};
use crate::replication::plan::gate::GateInputs;
use crate::replication::plan::switchover::candidate;
use crate::replication::plan::{assessment, drain, election, failover};
use crate::sentinel::model::{Answer, SentinelView};

type Change = fn(&mut Survey);

fn agent(node: &mut Node) -> &mut Agent {
    node.agent.as_mut().unwrap()
}

/// Each Sentinel is a member's digit and its epoch, `-` if it monitors nothing, or `?` if silent.
fn with_sentinels(answers: &str) -> Survey {
    let mut survey = World::new(3, true, true).survey(0);
    let template = survey.sentinels.0.remove(0);
    for text in answers.split(' ') {
        let answer = match text.split_once('@') {
            Some((member, epoch)) => {
                let mut monitor = template.monitor().unwrap().clone();
                (monitor.primary, monitor.epoch) =
                    (endpoint(member.parse().unwrap()), epoch.parse().unwrap());
                Answer::Monitoring(Box::new(monitor))
            }
            None if text == "-" => Answer::NotMonitoring,
            None => Answer::Silent("down".into()),
        };
        survey.sentinels.0.push(SentinelView { answer, ..template.clone() });
    }
    survey
}

#[test]
fn a_primary_needs_a_majority_and_no_later_word() {
    for (answers, word, confirmed) in [
        ("0@0 0@0 ?", "m0:1", true),
        ("0@0 - ?", "m0:1", true),
        ("- - ?", "unmonitored", true),
        ("- - 1@0", "unmonitored", true),
        ("0@2 0@2 1@1", "m0:1", true),
        ("0@0 ? ?", "unknown", false),
        ("- ? ?", "unknown", false),
        ("0@0 0@0 1@1", "unknown", false),
        ("0@0 1@0 -", "unknown", false),
        ("0@0 1@1 1@1", "m1:1", false),
        ("0@0 0@0 ? ?", "unknown", false),
    ] {
        let survey = with_sentinels(answers);
        let found = match survey.consensus() {
            SentinelConsensus::Names { primary, .. } => primary.to_string(),
            other => format!("{other:?}").to_lowercase(),
        };
        let role = assessment::judge(&survey, true).confirmed_role;
        assert_eq!((found.as_str(), role.is_some()), (word, confirmed), "{answers}");
    }
}

#[test]
fn candidates_rank_by_format_then_agent_then_priority_then_order() {
    let table: [(Change, usize); 6] = [
        (|_| {}, 1),
        (|it| agent(&mut it.others[1]).priority = Some(10), 2),
        (|it| it.others[0].agent = None, 2),
        (|it| agent(&mut it.others[0]).draining = true, 2),
        (|it| it.others[0].version = "redis-7.4.0".parse().ok(), 2),
        (
            |it| {
                it.others[1].version = "redis-8.8.0".parse().ok();
                agent(&mut it.others[1]).priority = Some(1);
            },
            1,
        ),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        let mut survey = World::new(3, false, true).survey(0);
        survey.others.iter_mut().for_each(|node| node.version = "redis-7.2.4".parse().ok());
        change(&mut survey);
        let chosen = candidate::choose(&survey, &survey.me, &[]).unwrap();
        assert_eq!(chosen.endpoint, endpoint(expected), "row {row}");
    }
}

#[test]
fn a_drain_waits_only_for_what_can_come() {
    fn unlink(survey: &mut Survey, syncing: bool) {
        for node in survey.others.iter_mut().chain([&mut survey.me]) {
            let Presence::Running(server) = &mut node.presence else { unreachable!() };
            (server.link_up, server.syncing, server.replicas) = (false, syncing, Vec::new());
        }
    }
    let table: [(Change, &str); 7] = [
        (|_| {}, "hand over"),
        (|it| it.others.iter_mut().for_each(|node| agent(node).draining = true), "alone"),
        (|it| agent(&mut it.others[1]).paused = true, "alone"),
        (|it| it.others.iter_mut().for_each(|node| node.presence = Presence::Gated), "Some(3s)"),
        (|it| unlink(it, false), "Some(15s)"),
        (|it| unlink(it, true), "None"),
        (|it| it.sentinels.0[0].answer = Answer::Silent("down".into()), "Some(15s)"),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        let mut survey = World::new(3, true, true).survey(0);
        change(&mut survey);
        let found = match drain::next(&survey, &[]) {
            drain::Next::HandOver(_) => "hand over".into(),
            drain::Next::Alone(_) => "alone".into(),
            drain::Next::Wait(_, max_wait) => format!("{max_wait:?}"),
            drain::Next::NothingToHandOver => "nothing".into(),
        };
        assert_eq!(found, expected, "row {row}");
    }
}

#[test]
fn a_draining_replica_stays_for_a_switchover_that_may_make_it_primary() {
    let mut world = World::new(2, false, true);
    for (sent, waits) in [(None, false), (Some(Timestamp(1)), true)] {
        let (from, to) = (Some(endpoint(0)), Some(endpoint(1)));
        world.members[0].persisted.handover =
            Some(SwitchoverRecord { from, to, sent, ..SwitchoverRecord::default() });
        assert_eq!(matches!(drain::next(&world.survey(1), &[]), drain::Next::Wait(..)), waits);
    }
}

#[test]
fn a_leftover_zero_outlasts_sentinels_own_adoption() {
    let mut world = World::new(3, true, true);
    world.members[2].run.as_mut().unwrap().priority = 0;
    let raises = |world: &World, seconds| {
        !failover::unbar(&world.survey(2), Duration::from_secs(seconds), Duration::ZERO).is_empty()
    };
    assert!(!raises(&world, 35) && raises(&world, 45));
    let (from, to) = (endpoint(0), endpoint(1));
    world.apply(0, &[Step::FailOver { from, listed_as: to.clone(), to, down_after: None }]);
    assert!(!raises(&world, 3600), "Sentinel still names the old primary");
}

#[test]
fn a_full_stop_waits_where_the_newest_copy_is_in_doubt() {
    fn in_mid_switchover(survey: &mut Survey) {
        let (from, to, sent) = (Some(endpoint(0)), Some(endpoint(1)), Some(Timestamp(1)));
        agent(&mut survey.me).persisted.handover =
            Some(SwitchoverRecord { from, to, sent, epoch: 1, ..SwitchoverRecord::default() });
    }
    let table: [(Change, &str); 5] = [
        (|_| {}, "m0:1"),
        (
            |it| agent(&mut it.me).files.damage = Some(Problem::new("damaged".into(), "", "")),
            "damaged",
        ),
        (
            |it| agent(&mut it.others[0]).persisted.term.history = vec!["other".into()],
            "unrelated_data",
        ),
        // The files that were written last win. An agent that does not date them gets no say.
        (in_mid_switchover, "m1:1"),
        (
            |it| {
                in_mid_switchover(it);
                agent(&mut it.others[0]).files.written_at = 0;
            },
            "switchover_in_doubt",
        ),
    ];
    for (change, expected) in table {
        let mut world = World::new(2, false, true);
        world.write(0);
        world.replicate(1);
        (0..2).for_each(|index| world.crash(index));
        world.gate_pass(1, GateInputs::default());
        let mut survey = world.survey(0);
        change(&mut survey);
        let found = election::elect(&survey)
            .map_or_else(|it| it.cause.to_string(), |it| it.endpoint.to_string());
        assert_eq!(found, expected);
    }
}

#[test]
fn the_report_names_what_is_out_of_the_ordinary() {
    let mut world = World::new(3, true, true);
    world.write(0);
    world.crash(2);
    world.members[1].run.as_mut().unwrap().priority = 0;
    let survey = Survey { at: Timestamp(0), ..world.survey(0) };
    assert_eq!(
        assessment::judge(&survey, true).replication.unwrap().to_string(),
        "primary m0:1, epoch 1, named by 1 of 1 Sentinels, as of 1970-01-01T00:00:00Z
  m0:1  primary   1 keys, offset 1
  m1:1  replica   0 keys, offset 0, priority 0
  m2:1  silent    down"
    );
}
