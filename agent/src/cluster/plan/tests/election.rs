//! When a forced election can win.

use std::net::{IpAddr, Ipv4Addr};

use super::node::{Table, put_at};
use super::{agent, formed};
use crate::cluster::plan::elect::Voters;
use crate::model::cluster::{NodeId, Place};

const REPLICA: usize = 1;
/// Of three, so each of the two that are left is needed.
const VOTER: usize = 2;
const ELSEWHERE: Place = Place { ip: IpAddr::V4(Ipv4Addr::LOCALHOST), port: 1, bus_port: 2 };

/// With the first primary gone, and one change to what `pod` knows of `other`.
fn would_elect(pod: usize, other: usize, change: impl FnOnce(&mut Table, NodeId)) -> bool {
    let mut world = formed(3, 2);
    world.stop(0);
    let id = world.pods[other].table.as_ref().unwrap().id;
    change(world.pods[pod].table.as_mut().unwrap(), id);
    let survey = agent::survey(&world, REPLICA);
    let replica = survey.me().unwrap().server.as_ref().unwrap();
    Voters::of(&survey, &replica.nodes).would_elect(replica)
}

#[test]
fn a_replica_stands_only_once_most_votes_can_reach_it() {
    let misplace =
        |table: &mut Table, id| put_at(table.nodes.get_mut(&id).unwrap(), Some(ELSEWHERE));
    assert!(would_elect(VOTER, REPLICA, |_, _| {}));
    assert!(!would_elect(VOTER, REPLICA, misplace));
    assert!(!would_elect(REPLICA, VOTER, misplace));
    assert!(!would_elect(VOTER, REPLICA, |table, id| table.set_role(id, None)));
    assert!(!would_elect(VOTER, REPLICA, |table, _| table.current_epoch += 1));
}
