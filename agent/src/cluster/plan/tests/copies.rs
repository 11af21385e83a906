//! Which copy of the first shard survives, when its primary returns or a member is silent.

use std::time::Duration;

use super::{agent, formed};
use crate::cluster::model::{Absence, Server, Survey};
use crate::cluster::plan::gate::{self, Following, GateDecision, StartContext};
use crate::cluster::plan::{Election, Step, electable};
use crate::model::cluster::Place;
use crate::model::data_files::{DataFiles, Position, Source};
use crate::model::state::cluster::ClusterState;
use crate::model::time::Timestamp;

const PRIMARY: usize = 0;
const REPLICA: usize = 1;

type Change<T> = fn(&mut T);

/// What the gate of the stopped primary sees, long after it began to wait.
struct Case {
    survey: Survey,
    files: DataFiles,
    persisted: ClusterState,
    has_nodes_file: bool,
    place: Place,
}

impl Case {
    fn replica(&mut self) -> &mut Server {
        self.survey.peers[REPLICA].server.as_mut().unwrap()
    }

    fn absent(&mut self, absence: Absence) {
        let replica = &mut self.survey.peers[REPLICA];
        (replica.server, replica.agent) = (Err(absence), None);
    }

    fn wipe(&mut self) {
        (self.files, self.persisted) = Default::default();
        self.has_nodes_file = false;
    }

    fn got_ahead(&mut self) {
        let term = self.persisted.term.as_mut().unwrap();
        (term.written, term.in_step) = (1000, Vec::new());
    }

    fn restarted_since(&mut self, seconds_ahead: u64) {
        let agent = self.survey.peers[REPLICA].agent.as_mut().unwrap();
        agent.launch.as_mut().unwrap().since = self.survey.at;
        (self.files.written_at, self.replica().fork) = (seconds_ahead, None);
    }

    fn left_it_behind(&mut self) {
        let id = self.replica().id();
        self.persisted.left_behind.record_leave(id, Timestamp(1));
    }
}

fn silent() -> Absence {
    Absence::Unknown("did not answer".into())
}

fn verdict(replaced: bool, change: Change<Case>) -> String {
    let mut world = formed(3, 2);
    let old = world.pods[PRIMARY].server().unwrap();
    world.stop(PRIMARY);
    if replaced {
        world.obey(REPLICA, &Step::Elect(Election::Force));
    }
    let pod = &world.pods[PRIMARY];
    let mut case = Case {
        survey: agent::survey(&world, PRIMARY),
        files: agent::files(pod),
        persisted: pod.persisted.clone(),
        has_nodes_file: true,
        place: pod.place,
    };
    if replaced {
        let fork = Position { replication_id: old.replication_id, offset: old.offset, exact: true };
        (case.replica().fork, case.replica().has_stood) = (Some(fork), true);
    }
    change(&mut case);
    let context = StartContext {
        nodes: Some(&old.nodes).filter(|_| case.has_nodes_file),
        files: &case.files,
        persisted: &case.persisted,
        place: Some(case.place),
        may_elect: true,
        accept_data_loss: false,
        waited: Duration::from_secs(60),
    };
    let bars = !gate::replicas_behind(&case.survey, &context).is_empty();
    match (gate::entry(&case.survey, &context), gate::following(&case.survey, &context)) {
        (GateDecision::Wait(why), _) | (_, Following::Wait(why)) => why.cause.to_string(),
        (GateDecision::Elect(..), _) => "elect".into(),
        (_, Following::TakeBack(..)) => "take back".into(),
        (_, Following::SetAside(_)) => "set aside".into(),
        (GateDecision::Start { hold_syncs: true, .. }, _) => "hold syncs".into(),
        _ if bars => "bar".into(),
        _ => "start".into(),
    }
}

fn assert_rows(replaced: bool, rows: &[(&str, Change<Case>)]) {
    for (row, (expected, change)) in rows.iter().enumerate() {
        assert_eq!(verdict(replaced, *change), *expected, "row {row}");
    }
}

#[test]
fn only_a_closed_port_proves_that_a_replica_has_nothing_to_lose() {
    fn snapshot(case: &mut Case, absence: Absence) {
        case.files.source = Source::Rdb;
        case.absent(absence);
    }
    fn cache(case: &mut Case, absence: Absence) {
        (case.files, case.persisted.keeps_nothing) = (DataFiles::default(), true);
        case.persisted.shard_keeps_data = false;
        case.absent(absence);
    }
    fn wiped(case: &mut Case, absence: Absence) {
        case.wipe();
        case.absent(absence);
    }
    assert_rows(
        false,
        &[
            ("start", |it| snapshot(it, Absence::Down)),
            ("replica_unheard", |it| snapshot(it, silent())),
            ("start", |it| {
                it.got_ahead();
                snapshot(it, silent());
            }),
            ("start", |it| cache(it, Absence::Down)),
            ("replica_unheard", |it| cache(it, silent())),
            ("replica_unheard", |it| cache(it, Absence::Nameless)),
            ("start", |it| wiped(it, Absence::Down)),
            ("hold syncs", |it| wiped(it, silent())),
            ("hold syncs", |it| wiped(it, Absence::Nameless)),
            ("hold syncs", |it| wiped(it, Absence::Stranger)),
            // It starts on the address of another shard, of which nothing is heard.
            ("hold syncs", |it| {
                it.place = it.survey.peers[2].server.as_ref().unwrap().place.unwrap();
                it.survey.peers[2].server = Err(Absence::Down);
                it.survey.peers[3].server = Err(silent());
            }),
        ],
    );
}

#[test]
fn a_primary_that_starts_ahead_bars_its_replica() {
    assert_rows(
        false,
        &[
            ("start", |_| {}),
            ("bar", Case::got_ahead),
            ("bar", |it| it.absent(silent())),
            ("start", |it| it.absent(Absence::Down)),
            ("elect", |it| it.files.source = Source::Rdb),
            ("start", |it| (it.files.source, it.replica().whole) = (Source::Rdb, false)),
        ],
    );
}

#[test]
fn a_replaced_primary_keeps_its_files_only_on_evidence() {
    assert_rows(
        true,
        &[
            ("start", |_| {}),
            ("start", |it| it.replica().fork = None),
            ("hold syncs", |it| it.absent(silent())),
            ("take back", Case::got_ahead),
            ("take back", Case::left_it_behind),
            // It was elected after a full sync had emptied it.
            ("take back", |it| it.replica().fork.as_mut().unwrap().exact = false),
            // It restarted from older files, and was elected without a sync.
            ("take back", |it| it.restarted_since(100)),
            ("start", |it| it.restarted_since(3)),
            // A person promoted it.
            ("set aside", |it| {
                it.got_ahead();
                it.replica().has_stood = false;
            }),
            ("primary_away", |it| {
                it.left_it_behind();
                it.absent(silent());
            }),
        ],
    );
}

#[test]
fn a_drain_bars_each_replica_that_is_not_known_to_be_level() {
    let rows: [(bool, Change<Result<Server, Absence>>); 6] = [
        (false, |_| {}),
        (false, |it| *it = Err(Absence::Down)),
        (true, |it| *it = Err(silent())),
        (true, |it| *it = Err(Absence::Nameless)),
        (true, |it| it.as_mut().unwrap().offset -= 1),
        (true, |it| it.as_mut().unwrap().link_up = false),
    ];
    let world = formed(3, 2);
    let primary = world.pods[PRIMARY].server().unwrap();
    for (row, (expected, change)) in rows.into_iter().enumerate() {
        let mut survey = agent::survey(&world, PRIMARY);
        change(&mut survey.peers[REPLICA].server);
        let behind = electable::behind(&survey, &primary, primary.offset);
        assert_eq!(!behind.is_empty(), expected, "row {row}");
    }
}

#[test]
fn a_node_does_not_answer_for_another_member() {
    let Survey { at, mut peers, roster, .. } = agent::survey(&formed(3, 2), PRIMARY);
    (peers[REPLICA].server, peers[REPLICA].agent) = (peers[3].server.clone(), None);
    peers[3].agent = None;
    let survey = Survey::new(at, peers);
    assert_eq!(survey.peers[REPLICA].server.as_ref().err(), Some(&Absence::Stranger));
    assert!(survey.peers[3].server.is_ok());
    assert_eq!(survey.roster, roster);
}
