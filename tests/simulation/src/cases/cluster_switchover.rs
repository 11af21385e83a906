//! Each obstacle to a switchover, set up in a healthy model cluster.

use std::time::Duration;

use redis_agent::internals::cluster::model::{Server, Survey};
use redis_agent::internals::cluster::plan::switchover::candidate::{
    Obstacle, candidate, date_elections_no_later,
};
use redis_agent::internals::model::Unreachable;
use redis_agent::internals::model::cluster::{Direction, Nodes, OpenSlot};
use redis_agent::internals::model::state::cluster::ClusterState;

use super::cluster_gate::healthy;

fn server(survey: &mut Survey, pod: usize) -> &mut Server {
    survey.peers[pod].server.as_mut().unwrap()
}

/// What keeps pod 0 from handing over to pod 1, an hour after the cluster formed.
fn obstacle(change: impl FnOnce(&mut Survey, &mut ClusterState)) -> String {
    let mut survey = healthy(0);
    let mut persisted = survey.peers[0].persisted().unwrap().clone();
    survey.at = survey.at + Duration::from_secs(3600);
    change(&mut survey, &mut persisted);
    match candidate(&survey, survey.peers[0].server.as_ref().unwrap(), &persisted, None) {
        Ok((peer, _)) => peer.name().to_string(),
        Err(Obstacle::Lasting(problem)) => format!("lasting {}", problem.cause),
        Err(Obstacle::Slow(problem)) => format!("slow {}", problem.cause),
        Err(Obstacle::Brief(problem)) => format!("brief {}", problem.cause),
    }
}

#[test]
fn each_obstacle_has_its_cause_and_its_length() {
    assert_eq!(obstacle(|_, _| {}), "m1:6379");
    assert_eq!(
        obstacle(|s, _| s.peers[1].server = Err(Unreachable::NotListening)),
        "lasting member_absent"
    );
    assert_eq!(obstacle(|s, _| s.peers[1].agent = None), "m1:6379");
    assert_eq!(obstacle(|s, _| s.peers[2].server = Err(Unreachable::NotListening)), "m1:6379");
    assert_eq!(
        obstacle(|s, _| s.peers[1].server = Err(Unreachable::Loading)),
        "slow candidate_unsynced"
    );
    assert_eq!(obstacle(|s, _| server(s, 0).offset += 17 << 20), "slow candidate_unsynced");
    assert_eq!(obstacle(|s, _| server(s, 2).current_epoch += 1), "brief candidate_unknown");
    let two_down = |s: &mut Survey, _: &mut _| {
        [2, 4].into_iter().for_each(|pod| s.peers[pod].server = Err(Unreachable::NotListening))
    };
    assert_eq!(obstacle(two_down), "lasting no_majority");
    let importing_from_it = |s: &mut Survey, _: &mut _| {
        let open = OpenSlot { slot: 1, direction: Direction::Importing, other: server(s, 0).id() };
        let view = &mut server(s, 2).nodes;
        let mut me = view.me().clone();
        me.open_slots.push(open);
        *view = Nodes::new(me, view.others().cloned().collect());
    };
    assert_eq!(obstacle(importing_from_it), "slow open_slot");
}

#[test]
fn elections_rest_for_two_node_timeouts_and_a_former_candidate_for_four() {
    for (seconds_ago, has_stood, version, is_refused) in [
        (9, false, "redis-8.8", true),
        (11, false, "redis-8.8", false),
        (19, true, "redis-8.8", true),
        (21, true, "redis-8.8", false),
        (0, true, "valkey-8.0", true),
        (0, true, "valkey-8.1", false),
        (0, true, "valkey-9.1", false),
    ] {
        let found = obstacle(|survey, persisted| {
            persisted.note_election(survey.at);
            survey.at = survey.at + Duration::from_secs(seconds_ago);
            server(survey, 1).has_stood = has_stood;
            (0..6).for_each(|pod| server(survey, pod).version = version.parse().ok());
        });
        assert_eq!(found == "slow election_too_soon", is_refused, "{seconds_ago} s: {found}");
    }
}

#[test]
fn a_replica_that_may_have_planned_to_stand_rests_until_that_turn_has_lapsed() {
    for (seconds_ago, is_refused) in [(11, true), (21, true), (23, false)] {
        let found = obstacle(|survey, persisted| {
            persisted.note_election(survey.at);
            survey.at = survey.at + Duration::from_secs(seconds_ago);
            server(survey, 1).has_seen_a_failure = true;
        });
        assert_eq!(found == "slow election_too_soon", is_refused, "{seconds_ago} s: {found}");
    }
}

#[test]
fn a_clock_that_was_set_back_does_not_stretch_the_rest() {
    for (seconds_later, is_refused) in [(19, true), (21, false)] {
        let found = obstacle(|survey, persisted| {
            persisted.note_election(survey.at + Duration::from_secs(3600));
            date_elections_no_later(persisted, survey.at);
            survey.at = survey.at + Duration::from_secs(seconds_later);
            server(survey, 1).has_stood = true;
        });
        assert_eq!(found == "slow election_too_soon", is_refused, "{seconds_later} s: {found}");
    }
}
