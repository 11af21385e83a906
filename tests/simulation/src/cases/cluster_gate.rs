//! Which copy of the first shard survives, when its primary returns or a member is silent.

use std::time::Duration;

use redis_agent::internals::cluster::model::{Server, Survey};
use redis_agent::internals::cluster::observe::{survey, survey_before_start};
use redis_agent::internals::cluster::plan::gate::{self, Following, GateDecision, StartContext};
use redis_agent::internals::cluster::plan::{Election, Step, electable};
use redis_agent::internals::model::cluster::{Node, Nodes, Place};
use redis_agent::internals::model::data_files::{DataFiles, Source};

use redis_agent::internals::model::state::cluster::ClusterState;
use redis_agent::internals::model::{Timestamp, Topology, Unreachable};

use super::{Change, formed};
use crate::history::simulate;
use crate::world::{Setup, TICK};

const PRIMARY: usize = 0;
const REPLICA: usize = 1;

/// What the gate of the stopped primary sees, long after it began to wait.
#[derive(Clone)]
struct Case {
    nodes: Nodes,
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

    fn absent(&mut self, absence: Unreachable) {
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

fn silent() -> Unreachable {
    Unreachable::Unknown("did not answer".into())
}

pub fn healthy(by: usize) -> Survey {
    formed(Topology::Cluster, 2, 0, async |run| survey(&run.agent(by)).await)
}

fn stopped(replaced: bool) -> Case {
    formed(Topology::Cluster, 2, 0, async |run| {
        let (agent, files) = (
            run.agent(PRIMARY),
            DataFiles { source: Source::Aof, has_keys: true, ..DataFiles::default() },
        );
        let nodes = agent.world().table(PRIMARY).unwrap().view();
        agent.world().crash(PRIMARY);
        if replaced {
            agent.world().obey(REPLICA, &Step::Elect(Election::Force)).unwrap();
        }
        let mut survey = survey_before_start(&agent, Some(&nodes), &Default::default()).await;
        let launch = survey.peers[REPLICA].agent.as_mut().unwrap().launch.as_mut().unwrap();
        (launch.data, launch.since) = (Some(files.clone()), Timestamp(0));
        let (persisted, place) =
            (survey.me().unwrap().persisted().unwrap().clone(), agent.world().place(PRIMARY));
        Case { nodes, survey, files, persisted, has_nodes_file: true, place }
    })
}

fn verdict(mut case: Case, change: Change<Case>) -> String {
    change(&mut case);
    let context = StartContext {
        nodes: Some(&case.nodes).filter(|_| case.has_nodes_file),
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
    let case = stopped(replaced);
    for (row, (expected, change)) in rows.iter().enumerate() {
        assert_eq!(verdict(case.clone(), *change), *expected, "row {row}");
    }
}

#[test]
fn only_a_closed_port_proves_that_a_replica_has_nothing_to_lose() {
    fn snapshot(case: &mut Case, absence: Unreachable) {
        case.files.source = Source::Rdb;
        case.absent(absence);
    }
    fn cache(case: &mut Case, absence: Unreachable) {
        (case.files, case.persisted.keeps_nothing) = (DataFiles::default(), true);
        case.persisted.shard_keeps_data = false;
        case.absent(absence);
    }
    fn wiped(case: &mut Case, absence: Unreachable) {
        case.wipe();
        case.absent(absence);
    }
    assert_rows(
        false,
        &[
            ("start", |it| snapshot(it, Unreachable::NotListening)),
            ("replica_unheard", |it| snapshot(it, silent())),
            ("start", |it| {
                it.got_ahead();
                snapshot(it, silent());
            }),
            ("start", |it| cache(it, Unreachable::NotListening)),
            ("replica_unheard", |it| cache(it, silent())),
            ("replica_unheard", |it| cache(it, Unreachable::NoSuchName)),
            ("start", |it| wiped(it, Unreachable::NotListening)),
            ("hold syncs", |it| wiped(it, silent())),
            ("hold syncs", |it| wiped(it, Unreachable::NoSuchName)),
            ("hold syncs", |it| wiped(it, Unreachable::stranger())),
            // It starts on the address of another shard, of which nothing is heard.
            ("hold syncs", |it| {
                it.place = it.survey.peers[2].server.as_ref().unwrap().place.unwrap();
                it.survey.peers[2].server = Err(Unreachable::NotListening);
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
            ("start", |it| it.absent(Unreachable::NotListening)),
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
    let rows: [(bool, Change<Result<Server, Unreachable>>); 6] = [
        (false, |_| {}),
        (false, |it| *it = Err(Unreachable::NotListening)),
        (true, |it| *it = Err(silent())),
        (true, |it| *it = Err(Unreachable::NoSuchName)),
        (true, |it| it.as_mut().unwrap().offset -= 1),
        (true, |it| it.as_mut().unwrap().link_up = false),
    ];
    let healthy = healthy(PRIMARY);
    let primary = healthy.peers[PRIMARY].server.clone().unwrap();
    for (row, (expected, change)) in rows.into_iter().enumerate() {
        let mut survey = healthy.clone();
        change(&mut survey.peers[REPLICA].server);
        let behind = electable::behind(&survey, &primary, primary.offset);
        assert_eq!(!behind.is_empty(), expected, "row {row}");
    }
}

#[test]
fn a_node_does_not_answer_for_another_member() {
    let Survey { at, mut peers, roster, .. } = healthy(PRIMARY);
    (peers[REPLICA].server, peers[REPLICA].agent) = (peers[3].server.clone(), None);
    peers[3].agent = None;
    let survey = Survey::new(at, peers);
    assert_eq!(survey.peers[REPLICA].server.as_ref().err(), Some(&Unreachable::stranger()));
    assert!(survey.peers[3].server.is_ok());
    assert_eq!(survey.roster, roster);
}

#[test]
fn a_replica_is_asked_to_stand_only_once_most_votes_can_reach_it() {
    /// Of three, so each of the two that are left is needed.
    const VOTER: usize = 2;
    /// Changes what `pod` knows of `other`.
    fn edit(case: &mut Case, pod: usize, other: usize, change: Change<Node>) {
        let id = case.survey.peers[other].id();
        let view = &mut case.survey.peers[pod].server.as_mut().unwrap().nodes;
        let mut others: Vec<_> = view.others().cloned().collect();
        others.iter_mut().filter(|node| Some(node.id) == id).for_each(change);
        (*view, case.files.source) = (Nodes::new(view.me().clone(), others), Source::Rdb);
    }
    assert_rows(
        false,
        &[
            ("elect", |it| edit(it, VOTER, REPLICA, |_| {})),
            ("better_copy", |it| edit(it, VOTER, REPLICA, |node| node.address.bus_port = 2)),
            ("better_copy", |it| edit(it, REPLICA, VOTER, |node| node.address.bus_port = 2)),
            ("better_copy", |it| edit(it, VOTER, REPLICA, |node| node.primary = None)),
            ("better_copy", |it| {
                it.files.source = Source::Rdb;
                it.survey.peers[VOTER].server.as_mut().unwrap().current_epoch += 1;
            }),
        ],
    );
}

#[test]
fn more_nodes_than_one_step_meets_form_one_cluster() {
    let (topology, shards) = (Topology::Cluster, 10);
    let setup = Setup {
        topology,
        shards,
        members: 2,
        sentinels: 0,
        has_lease: false,
        append_only: true,
        flushes_first: false,
        sync_time: TICK,
        load_time: 0,
        operator: None,
    };
    simulate(setup, 0, async |run| {
        run.form().await;
        assert_eq!(run.0.borrow().ledger.violation, None);
    });
}
