//! The real planners, driving the model's servers as the tasks drive real ones.

use super::node::{Table, put_at};
use super::world::{Phase, Pod, Run, World};
use crate::cluster::model::nodes_file::Correction;
use crate::cluster::model::{Absence, Peer, Survey};
use crate::cluster::plan;
use crate::cluster::plan::gate::{self, GateDecision, StartContext};
use crate::cluster::plan::{Next, Step, fitness};
use crate::model::data_files::{DataFiles, Source};
use crate::model::launch::{self, LaunchRecord};
use crate::model::problem::Problem;
use crate::model::state::State;
use crate::model::status::Status;

pub fn files(pod: &Pod) -> DataFiles {
    DataFiles { source: Source::Aof, has_keys: pod.data.writes > 0, ..DataFiles::default() }
}

pub fn survey(world: &World, me: usize) -> Survey {
    let peer = |(index, pod): (usize, &Pod)| Peer {
        member: pod.member.clone(),
        listed: true,
        is_me: index == me,
        server: pod.server().ok_or(Absence::Down),
        agent: (pod.phase != Phase::Gone).then(|| Status {
            state: Some(State { cluster: pod.persisted.clone(), ..State::default() }),
            launch: Some(LaunchRecord {
                phase: launch::Phase::Gated,
                data: Some(files(pod)),
                ..LaunchRecord::default()
            }),
            launch_running: true,
            ..Status::default()
        }),
    };
    Survey::new(world.now, world.pods.iter().enumerate().map(peer).collect())
}

/// One pass of the pod's gate or reconciler. `None` if it has nothing left to do.
pub fn pass(world: &mut World, me: usize) -> Option<Problem> {
    match world.pods[me].phase {
        Phase::Running(_) => reconcile(world, me),
        _ => Some(launch(world, me)),
    }
}

fn busy(what: impl std::fmt::Debug) -> Problem {
    Problem::new("busy".into(), format!("{what:?}"), "")
}

fn launch(world: &mut World, me: usize) -> Problem {
    let pod = &mut world.pods[me];
    let since = if let Phase::Gated { since } = pod.phase { since } else { world.now };
    let nodes = pod.table.as_ref().map(Table::view);
    pod.phase = Phase::Gated { since };
    nodes.iter().for_each(|nodes| pod.persisted.run_as(nodes.me().id));
    pod.persisted.starting_at = nodes.as_ref().map(|_| pod.place);
    let (pod, survey) = (pod.clone(), survey(world, me));
    let context = StartContext {
        nodes: nodes.as_ref(),
        files: &files(&pod),
        persisted: &pod.persisted,
        place: Some(pod.place),
        may_elect: true,
        accept_data_loss: false,
        waited: world.now.since(since),
    };
    let (identity, hold_syncs) = match gate::entry(&survey, &context) {
        GateDecision::Start { identity, hold_syncs } => (identity, hold_syncs),
        GateDecision::Wait(problem) => return problem,
        GateDecision::Elect(replica, how) => {
            world.obey(world.running(replica).unwrap(), &Step::Elect(how));
            return busy(how);
        }
    };
    // Each write of the model reaches every running member, so no fault is worth a copy.
    assert_eq!(gate::following(&survey, &context), gate::Following::Safe);
    let id = world.new_id();
    let rebuilt = gate::new_file(&survey, identity, Some(pod.place), false, id);
    let mut table = pod
        .table
        .or(rebuilt.map(|text| Table::read(&text.parse().unwrap())))
        .unwrap_or_else(|| {
            assert_eq!(pod.data.writes, 0, "it would claim the slots of its keys");
            Table::new(id, pod.place)
        });
    for node in nodes.iter().flat_map(|nodes| nodes.others()) {
        let entry = table.nodes.get_mut(&node.id).unwrap();
        match gate::correction(&survey, nodes.as_ref().unwrap(), node, false) {
            Correction::Keep => {}
            Correction::MoveTo(place) => put_at(entry, Some(place)),
            Correction::Blank => put_at(entry, None),
        }
    }
    put_at(table.me_mut(), Some(pod.place));
    table.banned.clear();
    let run = Run { history: world.serial(), ..Run::default() };
    let pod = &mut world.pods[me];
    (pod.table, pod.phase) = (Some(table), Phase::Running(run));
    (pod.persisted.borrowed.election_barred, pod.persisted.borrowed.syncs_held) =
        (true, hold_syncs);
    busy("starting")
}

/// Keeps the memory as the reconciler does before it looks around.
pub fn take_note(world: &mut World, me: usize) {
    let Some(server) = world.pods[me].server() else { return };
    let is_attached =
        |pod: &&Pod| pod.run().is_some_and(|(run, _)| run.link_up && run.follows == server.place);
    let in_step = world.pods.iter().filter(is_attached).map(|pod| pod.place.endpoint()).collect();
    world.pods[me].persisted.note(
        server.me(),
        &server.replication_id,
        server.keys,
        in_step,
        world.now,
    );
}

fn reconcile(world: &mut World, me: usize) -> Option<Problem> {
    take_note(world, me);
    let survey = survey(world, me);
    let (peer, server) = survey.answering().find(|(peer, _)| peer.is_me).unwrap();
    let next = plan::next(&survey, peer, Some(""));
    let unfit = fitness::admission(&survey, server, &next).err();
    let persisted = &mut world.pods[me].persisted;
    survey.merge_into(persisted);
    persisted.formed |= unfit.is_none();
    persisted.borrowed.election_barred =
        plan::electable::must_be_barred(&survey, peer, server, unfit.is_none());
    persisted.borrowed.syncs_held &= !gate::may_release_syncs(&survey, server);
    match next {
        Next::Take(step) => {
            world.obey(me, &step);
            Some(busy(step))
        }
        Next::Wait(problem) => Some(problem),
        Next::Settled => unfit,
    }
}
