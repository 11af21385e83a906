//! Replication: versions, pauses, drains and split Sentinels.

use std::mem;
use std::time::Duration;

use redis_agent::internals::model::data_files::{DataFiles, Source};
use redis_agent::internals::model::state::replication::SwitchoverRecord;
use redis_agent::internals::model::{Endpoint, Haste, Problem, Timestamp, Topology, Unreachable};
use redis_agent::internals::replication::model::{
    Agent, Node, Presence, SentinelConsensus, Server, Step, Survey,
};
use redis_agent::internals::replication::observe::Surveyor;
use redis_agent::internals::replication::plan::switchover::{self, Next, candidate};
use redis_agent::internals::replication::plan::{assessment, drain, election, failover};
use redis_agent::internals::sentinel::model::{Answer, SentinelView};

use super::{Change, formed};

fn endpoint(member: usize) -> Endpoint {
    format!("m{member}:6379").parse().unwrap()
}

/// What the agent of member `by` sees. The first member is the primary.
fn healthy(members: usize, sentinels: usize, by: usize) -> Survey {
    formed(Topology::Replication, members, sentinels, async |run| {
        Surveyor::default().survey(&run.agent(by), Haste::None).await.unwrap()
    })
}

fn server(node: &mut Node) -> &mut Server {
    let Presence::Running(server) = &mut node.presence else { panic!("it does not run") };
    server
}

fn agent(node: &mut Node) -> &mut Agent {
    node.agent.as_mut().unwrap()
}

/// Each Sentinel is a member's digit and its epoch, `-` if it monitors nothing, or `?` if silent.
fn with_sentinels(answers: &str) -> Survey {
    let mut survey = healthy(3, 3, 0);
    let template = mem::take(&mut survey.sentinels.0).remove(0);
    for text in answers.split(' ') {
        let answer = match text.split_once('@') {
            Some((member, epoch)) => {
                let mut monitor = template.monitor().unwrap().clone();
                (monitor.primary, monitor.epoch) =
                    (endpoint(member.parse().unwrap()), epoch.parse().unwrap());
                Answer::Monitoring(Box::new(monitor))
            }
            None if text == "-" => Answer::NotMonitoring,
            None => Answer::Silent(Unreachable::NotListening),
        };
        survey.sentinels.0.push(SentinelView { answer, ..template.clone() });
    }
    survey
}

#[test]
fn a_primary_needs_a_majority_and_no_later_word() {
    for (answers, word, confirmed) in [
        ("0@0 0@0 ?", "m0:6379", true),
        ("0@0 - ?", "m0:6379", true),
        ("- - ?", "unmonitored", true),
        ("- - 1@0", "unmonitored", true),
        ("0@2 0@2 1@1", "m0:6379", true),
        ("0@0 ? ?", "unknown", false),
        ("1@1 ? ?", "unknown", false),
        ("- ? ?", "unknown", false),
        ("0@0 0@0 1@1", "unknown", false),
        ("0@0 1@0 -", "unknown", false),
        ("0@0 1@1 1@1", "m1:6379", false),
        ("0@0 0@0 ? ?", "unknown", false),
    ] {
        let mut survey = with_sentinels(answers);
        let when_followed = assessment::judge(&survey, true).confirmed_role;
        assert_eq!(when_followed.is_some(), confirmed || !answers.contains("1@"), "{answers}");
        server(&mut survey.me).replicas.pop();
        let found = match survey.consensus() {
            SentinelConsensus::Names { primary, .. } => primary.to_string(),
            other => format!("{other:?}").to_lowercase(),
        };
        let role = assessment::judge(&survey, true).confirmed_role;
        assert_eq!((found.as_str(), role.is_some()), (word, confirmed), "{answers}");
    }
}

#[test]
fn candidates_rank_by_format_then_agent_then_priority_then_zone_then_order() {
    let table: [(Change<Survey>, usize); 7] = [
        (|_| {}, 1),
        (|it| agent(&mut it.others[1]).priority = Some(10), 2),
        (|it| it.others[0].agent = None, 2),
        (
            |it| {
                agent(&mut it.me).placement.zone = Some("a".into());
                agent(&mut it.others[1]).placement.zone = Some("a".into());
            },
            2,
        ),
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
        let mut survey = healthy(3, 0, 0);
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
            let server = server(node);
            (server.link_up, server.syncing, server.replicas) = (false, syncing, Vec::new());
        }
    }
    let table: [(Change<Survey>, &str); 8] = [
        (|_| {}, "hand over"),
        // They are attached, and only their names are stale.
        (
            |it| {
                let silent = Presence::Silent(Unreachable::NoSuchName);
                it.others.iter_mut().for_each(|node| node.presence = silent.clone())
            },
            "None",
        ),
        (|it| it.others.iter_mut().for_each(|node| agent(node).draining = true), "alone"),
        (|it| agent(&mut it.others[1]).paused = true, "alone"),
        (|it| it.others.iter_mut().for_each(|node| node.presence = Presence::Gated), "Some(3s)"),
        (|it| unlink(it, false), "Some(15s)"),
        (|it| unlink(it, true), "None"),
        (
            |it| {
                it.sentinels.0[..2]
                    .iter_mut()
                    .for_each(|it| it.answer = Answer::Silent(Unreachable::NoSuchName))
            },
            "Some(15s)",
        ),
    ];
    for (row, (change, expected)) in table.into_iter().enumerate() {
        let mut survey = healthy(3, 3, 0);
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
    let mut survey = healthy(2, 0, 1);
    for (sent, waits) in [(None, false), (Some(Timestamp(1)), true)] {
        let (from, to) = (Some(endpoint(0)), Some(endpoint(1)));
        agent(&mut survey.others[0]).persisted.handover =
            Some(SwitchoverRecord { from, to, sent, ..SwitchoverRecord::default() });
        assert_eq!(matches!(drain::next(&survey, &[]), drain::Next::Wait(..)), waits);
    }
}

#[test]
fn a_labelled_primary_leaves_its_service_before_it_hands_over() {
    let mut survey = healthy(2, 0, 0);
    for (has_role_label, left_service, expected) in
        [(false, None, "send"), (true, None, "leave"), (true, Some(9_000), "send")]
    {
        survey.has_role_label = has_role_label;
        let begun = switchover::begin(&survey, Some(&survey.me), &survey.others[0]);
        let record = SwitchoverRecord { left_service: left_service.map(Timestamp), ..begun };
        let found = match switchover::next(&survey, &record, None) {
            Next::Do(steps) => match &steps[..] {
                [Step::RecordSwitchover(Some(it))] if it.sent.is_some() => "send",
                [Step::RecordSwitchover(_), Step::Nudge(_), Step::AwaitEmptyService] => "leave",
                other => panic!("{other:?}"),
            },
            other => panic!("{other:?}"),
        };
        assert_eq!(found, expected, "{has_role_label} {left_service:?}");
    }
}

#[test]
fn a_leftover_zero_outlasts_sentinels_own_adoption() {
    let mut survey = healthy(3, 3, 2);
    server(&mut survey.me).priority = Some(0);
    let raises = |survey: &Survey, seconds| {
        !failover::unbar(survey, Duration::from_secs(seconds), Duration::ZERO).is_empty()
    };
    assert!(!raises(&survey, 40) && raises(&survey, 50));
    server(&mut survey.others[0]).upstream = Some(endpoint(1));
    server(&mut survey.others[1]).upstream = None;
    assert!(!raises(&survey, 3600), "Sentinel still names the old primary");
}

#[test]
fn a_full_stop_waits_where_the_newest_copy_is_in_doubt() {
    fn in_mid_switchover(survey: &mut Survey) {
        let (from, to, sent) = (Some(endpoint(0)), Some(endpoint(1)), Some(Timestamp(1)));
        agent(&mut survey.me).persisted.handover =
            Some(SwitchoverRecord { from, to, sent, epoch: 1, ..SwitchoverRecord::default() });
    }
    let table: [(Change<Survey>, &str); 5] = [
        (|_| {}, "m0:6379"),
        (
            |it| agent(&mut it.me).files.damage = Some(Problem::new("damaged".into(), "", "")),
            "damaged",
        ),
        (
            |it| agent(&mut it.others[0]).persisted.term.history = vec!["other".into()],
            "unrelated_data",
        ),
        // The files that were written last win. An agent that does not date them gets no say.
        (in_mid_switchover, "m1:6379"),
        (
            |it| {
                in_mid_switchover(it);
                agent(&mut it.others[0]).files.written_at = 0;
            },
            "switchover_in_doubt",
        ),
    ];
    let mut stopped = healthy(2, 0, 0);
    for (written_at, node) in (1..).zip([&mut stopped.me, &mut stopped.others[0]]) {
        node.presence = Presence::Gated;
        agent(node).files =
            DataFiles { source: Source::Aof, has_keys: true, written_at, ..DataFiles::default() };
    }
    for (change, expected) in table {
        let mut survey = stopped.clone();
        change(&mut survey);
        let found = election::elect(&survey)
            .map_or_else(|it| it.cause.to_string(), |it| it.endpoint.to_string());
        assert_eq!(found, expected);
    }
}

#[test]
fn the_report_names_what_is_out_of_the_ordinary() {
    let mut survey = Survey { at: Timestamp(0), ..healthy(3, 3, 0) };
    let (primary, replica) = (server(&mut survey.me), server(&mut survey.others[0]));
    (primary.keys, primary.offset, replica.keys, replica.offset, replica.priority) =
        (1, 1, 0, 0, Some(0));
    survey.others[1].presence = Presence::Silent(Unreachable::NotListening);
    let report = assessment::judge(&survey, true).replication.unwrap();
    assert_eq!(
        report.to_string(),
        "primary m0:6379, epoch 1, named by 3 of 3 Sentinels, as of 1970-01-01T00:00:00Z"
    );
    let members = report.members.iter().map(|it| {
        format!("{:?} {:?} {:?} [{}]", it.state, it.keys, it.offset, it.notes.join(", "))
    });
    assert_eq!(
        members.collect::<Vec<_>>(),
        [
            "Primary Some(1) Some(1) []",
            "Replica Some(0) Some(0) [priority 0]",
            "Silent None None [m2:6379 is not running]"
        ]
    );
}

#[test]
fn a_hold_stays_on_a_sentinel_that_has_not_seen_the_primary_return() {
    let mut survey = healthy(2, 3, 0);
    for (place, view) in survey.sentinels.0.iter_mut().enumerate() {
        let Answer::Monitoring(monitor) = &mut view.answer else { panic!("it monitors nothing") };
        (monitor.held, monitor.watched.down) = (true, place == 1);
    }
    let released: Vec<_> = failover::release(&survey).iter().map(ToString::to_string).collect();
    assert_eq!(released, ["s0", "s2"].map(|it| format!("let Sentinel {it}:26379 fail over again")));
}
