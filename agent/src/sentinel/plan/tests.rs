use proptest::prelude::*;

use super::*;
use crate::model::{Member, Topology, Unreachable};
use crate::sentinel::model::{
    Answer, Consensus, DataMember, Instance, PeerAgent, SentinelPeer, SentinelView,
};

const MEMBERS: [&str; 2] = ["a", "b"];
const SENTINELS: [&str; 3] = ["s0", "s1", "s2"];

fn at(name: &str) -> Endpoint {
    format!("{name}:1").parse().unwrap()
}

fn instance(name: &str, follows: Option<&str>) -> Instance {
    Instance {
        endpoint: at(name),
        run_id: name.into(),
        down: name.starts_with("gone"),
        disconnected: false,
        says_primary: follows.is_none(),
        says_hello: false,
        priority: 100,
        follows: follows.map(at),
        link_up: true,
        offset: 0,
    }
}

fn settings() -> Settings {
    let mut settings = Settings::defaults(Topology::Sentinel);
    let member = |name| Member { shard: None, endpoint: at(name), http_port: 2 };
    settings.group.name = Some("g".into());
    settings.group.peers = MEMBERS.map(member).into();
    settings.group.sentinels = SENTINELS.map(member).into();
    settings
}

/// A healthy group with primary `a`, as `s1` sees it.
fn healthy() -> Survey {
    let peer = |name: &str| {
        let others = SENTINELS.iter().filter(|other| **other != name);
        let monitor = Monitor {
            primary: at("a"),
            epoch: 1,
            watched: instance("a", None),
            failover_in_progress: false,
            quorum: 2,
            held: false,
            down_after: settings().sentinel.down_after,
            failover_timeout: settings().sentinel.failover_timeout,
            replicas: vec![instance("b", Some("a"))],
            sentinels: others.map(|other| instance(other, None)).collect(),
            addressless_sentinels: 0,
        };
        let view = SentinelView { sentinel: at(name), answer: Answer::Monitoring(monitor.into()) };
        SentinelPeer { view, agent: Some(PeerAgent::default()), goes_first: name == "s0" }
    };
    let member = |name| DataMember {
        listed: at(name),
        agent: Some(PeerAgent::default()),
        is_primary: name == "a",
        replicas: Vec::new(),
    };
    Survey {
        me: peer("s1"),
        others: vec![peer("s0"), peer("s2")],
        members: MEMBERS.map(member).into(),
        named_primary_answers: Some(true),
    }
}

fn seen(peer: &mut SentinelPeer) -> &mut Monitor {
    let Answer::Monitoring(monitor) = &mut peer.view.answer else { panic!("not monitoring") };
    monitor
}

type Change = fn(&mut Survey);

const I_AM_NEW: Change = |s| s.me.view.answer = Answer::NotMonitoring;
const S0_NEW: Change = |s| s.others[0].view.answer = Answer::NotMonitoring;
const S2_NEW: Change = |s| s.others[1].view.answer = Answer::NotMonitoring;
const S0_SILENT: Change = |s| s.others[0].view.answer = Answer::Silent(Unreachable::NoSuchName);
const S2_SILENT: Change = |s| s.others[1].view.answer = Answer::Silent(Unreachable::NoSuchName);
const S2_DEAD: Change = |s| {
    S2_SILENT(s);
    seen(&mut s.me).sentinels[1].down = true;
};
const B_PRIMARY: Change = |s| s.members[1].is_primary = true;
const A_NOT_PRIMARY: Change = |s| {
    s.members[0].is_primary = false;
    s.named_primary_answers = Some(false);
};
const A_DOWN: Change = |s| {
    A_NOT_PRIMARY(s);
    seen(&mut s.me).watched.down = true;
};
const GHOST: Change = |s| seen(&mut s.me).sentinels.push(instance("gone", None));
const OLD_REPLICA: Change = |s| seen(&mut s.me).replicas.push(instance("gone", Some("a")));
const UNLISTED_REPLICA: Change = |s| seen(&mut s.me).replicas.push(instance("c", Some("a")));
const STRANGER: Change = |s| seen(&mut s.me).replicas.push(instance("c", Some("elsewhere")));
const B_DOWN: Change = |s| seen(&mut s.me).replicas[0].down = true;
const B_UNKNOWN: Change = |s| s.members[1].agent = None;
const FAILOVER: Change = |s| seen(&mut s.others[0]).failover_in_progress = true;
const S0_JUST_RESET: Change = |s| seen(&mut s.others[0]).replicas.clear();
const SWITCHOVER: Change = |s| s.members[0].agent.as_mut().unwrap().busy = true;
const I_NAME_B: Change = |s| seen(&mut s.me).primary = at("b");
const ALL_MOVED: Change = |s| {
    let own = seen(&mut s.me);
    (own.primary, own.watched) = (at("gone"), instance("gone", None));
    own.replicas = vec![instance("gone2", Some("gone"))];
    let answer = s.me.view.answer.clone();
    s.others.iter_mut().for_each(|other| other.view.answer = answer.clone());
    s.named_primary_answers = Some(false);
};
const I_LEFT: Change = |s| s.others[0].agent.as_mut().unwrap().departed.push("run".into());

fn check(restart_needed: bool, cases: &[(&[Change], &str)]) {
    let local = Local {
        run_id: "run".into(),
        quorum_ok: true,
        restart_needed,
        expiring: false,
        supervised: true,
    };
    for (number, (changes, expected)) in cases.iter().enumerate() {
        let mut survey = healthy();
        changes.iter().for_each(|change| change(&mut survey));
        let plan = next(&settings(), &survey, &local);
        assert!(
            plan == Plan::Done
                || !is_at_rest(&settings(), survey.own(), &local)
                || *expected == "Remove"
        );
        let said = match plan {
            Plan::Done => "done".into(),
            Plan::Wait(problem) => problem.to_string(),
            Plan::Do(Step::Monitor(primary), _) => format!("monitor {primary}"),
            Plan::Do(step, _) => format!("{step:?}"),
        };
        assert!(said.contains(expected), "case {number}: {said}");
    }
}

#[test]
fn a_new_sentinel_monitors_the_real_primary() {
    check(
        false,
        &[
            (&[], "done"),
            (&[I_AM_NEW], "monitor a:1"),
            (&[I_AM_NEW, B_PRIMARY], "monitor a:1"),
            (&[I_AM_NEW, S0_NEW, A_NOT_PRIMARY], "monitor a:1"),
            (&[I_AM_NEW, S0_NEW, A_NOT_PRIMARY, B_PRIMARY], "does not run as this group's primary"),
            (&[I_AM_NEW, S0_NEW, S2_SILENT, A_NOT_PRIMARY, B_PRIMARY], "monitor b:1"),
            (&[I_AM_NEW, S0_NEW, S2_NEW, B_PRIMARY], "each run as primary"),
            (&[I_AM_NEW, S0_NEW, S2_NEW, A_NOT_PRIMARY], "no member runs as primary"),
            (&[I_AM_NEW, S0_SILENT, S2_SILENT], "too few Sentinels answer"),
            (&[ALL_MOVED, I_AM_NEW], "give that address up"),
            (&[I_AM_NEW, I_LEFT], "made to leave"),
        ],
    );
}

#[test]
fn a_monitor_is_given_up_only_where_sentinel_cannot_correct_it() {
    check(
        false,
        &[
            (&[A_DOWN], "done"),
            (&[A_DOWN, B_DOWN], "done"),
            (&[ALL_MOVED], "Remove"),
            (&[ALL_MOVED, B_UNKNOWN], "done"),
            (&[I_NAME_B], "Remove"),
            (&[I_NAME_B, FAILOVER], "done"),
            (&[S0_NEW, S2_NEW], "done"),
            (&[S0_NEW, S2_NEW, A_DOWN, B_PRIMARY], "Remove"),
        ],
    );
}

#[test]
fn a_reset_needs_a_proven_stale_entry_and_a_healthy_group() {
    check(
        false,
        &[
            (&[GHOST], "Reset"),
            (&[OLD_REPLICA], "Reset"),
            (&[STRANGER], "Reset"),
            (&[UNLISTED_REPLICA], "done"),
            (&[OLD_REPLICA, |s| s.members[0].replicas.push(at("gone"))], "done"),
            (&[GHOST, |s| seen(&mut s.me).sentinels[2].says_hello = true], "done"),
            (&[B_DOWN], "done"),
            (&[S2_DEAD], "done"),
            (&[OLD_REPLICA, B_UNKNOWN], "done"),
            (&[GHOST, A_DOWN], "does not reach the primary"),
            (&[GHOST, FAILOVER], "failover is in progress"),
            (&[GHOST, SWITCHOVER], "runs an action"),
            (&[GHOST, S0_JUST_RESET], "has not found the whole group"),
            (&[GHOST, S0_SILENT], "does not answer"),
        ],
    );
}

#[test]
fn a_hold_spreads_while_the_primary_is_away_and_ends_when_it_stays() {
    const HELD: Change = |s| seen(&mut s.me).held = true;
    const S0_HELD: Change = |s| seen(&mut s.others[0]).held = true;
    const A_STAYS: Change = |s| s.members[0].agent.as_mut().unwrap().announce = Some(at("a"));
    check(
        false,
        &[
            (&[S0_HELD], "done"),
            (&[S0_HELD, A_DOWN], "Hold(2)"),
            (&[HELD, A_DOWN], "done"),
            (&[HELD, A_STAYS], "Tune"),
            (&[HELD, A_STAYS, SWITCHOVER], "done"),
            (
                &[HELD, A_STAYS, |s| {
                    s.others.iter_mut().for_each(|it| seen(it).watched.down = true)
                }],
                "done",
            ),
            (&[HELD, |s| s.members[0].agent = None], "done"),
        ],
    );
}

#[test]
fn a_restart_keeps_the_quorum_and_stays_out_of_a_failover() {
    check(
        true,
        &[
            (&[], "Restart"),
            (&[S0_SILENT], "Restart"),
            (&[S2_DEAD], "there is no quorum"),
            (&[FAILOVER], "failover is in progress"),
            (&[A_DOWN], "the primary is down"),
            (&[SWITCHOVER], "runs an action"),
        ],
    );
}

#[test]
fn an_expiring_certificate_does_not_wait_for_a_dead_sentinel() {
    let mut survey = healthy();
    S2_DEAD(&mut survey);
    let local = Local {
        quorum_ok: true,
        restart_needed: true,
        expiring: true,
        supervised: true,
        ..Local::default()
    };
    assert!(matches!(next(&settings(), &survey, &local), Plan::Do(Step::Restart, _)));
}

#[test]
fn a_majority_counts_only_while_no_sentinel_knows_of_a_later_primary() {
    let consensus = |changes: &[Change]| {
        let mut survey = healthy();
        changes.iter().for_each(|change| change(&mut survey));
        survey.views().consensus()
    };
    let agreed = Consensus::Primary { endpoint: at("a"), epoch: 1 };
    assert_eq!(consensus(&[S0_SILENT]), agreed);
    assert_eq!(consensus(&[I_NAME_B]), agreed);
    assert_eq!(consensus(&[I_NAME_B, |s| seen(&mut s.me).epoch = 2]), Consensus::Unknown);
    assert_eq!(consensus(&[S0_SILENT, S2_NEW]), Consensus::Unknown);
    assert_eq!(consensus(&[S0_NEW, S2_NEW]), Consensus::Unknown);
    assert_eq!(consensus(&[S0_NEW, S2_SILENT, I_AM_NEW]), Consensus::NothingMonitored);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 32,
        ..ProptestConfig::default()
    })]

    /// Each agent reads the others' claims one by one, in any interleaving.
    #[test]
    fn no_two_sentinels_have_their_turn_at_once(schedule in prop::collection::vec(0..3_usize, 400)) {
        let (mut claims, mut going, mut turns) = ([false; 3], [false; 3], 0);
        let mut read: [Vec<SentinelPeer>; 3] = Default::default();
        for me in schedule {
            if going[me] {
                (going[me], claims[me]) = (false, false);
            } else if let Some(other) = (0..3).filter(|other| *other != me).nth(read[me].len()) {
                let agent = Some(PeerAgent { busy: claims[other], ..PeerAgent::default() });
                read[me].push(SentinelPeer { agent, goes_first: other < me, ..healthy().me });
            } else {
                let survey = Survey { others: std::mem::take(&mut read[me]), ..healthy() };
                let turn = turn(&survey, claims[me]);
                (claims[me], going[me]) = (turn != Turn::GiveWay, turn == Turn::Go);
                turns += usize::from(going[me]);
            }
            prop_assert!(going.iter().filter(|going| **going).count() <= 1);
        }
        prop_assert!(turns > 0);
    }
}
