//! Keeps a replica from being elected while its primary is stopped with writes that it lacks.
//!
//! A replica that answers is barred directly. For one that is frozen or cut off, the agents of the
//! other primaries copy the record and keep dialling it. A replica waits half a second after it
//! learns of the failure before it asks for votes, which is their time to bar it. Valkey 9.1 does
//! not wait, so the returning primary's gate checks again.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout_at};

use super::act::cluster;
use super::model::{Peer, Server, Survey};
use super::observe::{link, read_view, survey};
use super::plan::electable;
use super::{POLL, borrowed, in_step, own, persist, switchover};
use crate::client::{FaultKind, stream};
use crate::model::action::Outcome;
use crate::model::address::Endpoint;
use crate::model::cluster::NodeId;
use crate::model::held::ELECTION_BAR;
use crate::model::problem::Problem;
use crate::pod::PodContext;
use crate::pod::progress::Progress;
use crate::server::start_record;
use crate::store::clock;

/// The other agents survey every 4 s, and a silent member makes a survey take as long again.
const SPREAD_DEADLINE: Duration = Duration::from_secs(12);
/// A drain lets a handover run a little longer than this past its deadline.
const OVERTIME: Duration = Duration::from_millis(4500);
const DIAL_PERIOD: Duration = Duration::from_millis(200);

/// For a drain: hands the role over, or else bars the replicas that are behind.
pub async fn hand_over(
    pod: &PodContext,
    deadline: Instant,
    progress: &Progress,
) -> Result<Outcome> {
    // A volume that keeps nothing brings no write back, so any replica is better than it.
    let protects = pod.run_dir.managed() && !start_record::keeps_nothing(&pod.run_dir);
    // The wait for a replica may use up all the time, so one that is already behind comes first.
    if protects
        && misses_a_replica(pod).await.unwrap_or(false)
        && let Err(error) = bar_those_behind(pod, progress).await
    {
        tracing::warn!("cannot bar the replicas that are behind: {error:#}");
    }
    let outcome = Outcome::of(switchover::hand_over(pod, deadline, progress).await);
    let bar = async {
        let (survey, untold) = bar_those_behind(pod, progress).await?;
        // Without this primary's vote, fewer than three have no majority.
        let can_elect = own(&survey)?.1.nodes.owners().count() > 2;
        anyhow::Ok(untold.is_empty() || !can_elect || await_watchers(pod, &survey, &untold).await)
    };
    if !protects || matches!(outcome, Outcome::Done(_)) {
        return Ok(outcome);
    }
    if let Ok(Ok(true)) = timeout_at((deadline + OVERTIME).into(), bar).await {
        return Ok(outcome);
    }
    let warn = |why: Problem| {
        let risk = "a replica that is behind may be elected, as nothing confirms that it is barred";
        Problem { detail: format!("{}; {risk}", why.detail), ..why }
    };
    Ok(match outcome {
        Outcome::Refused(why) => Outcome::Refused(warn(why)),
        Outcome::Failed(why) => Outcome::Failed(warn(why)),
        done => done,
    })
}

async fn misses_a_replica(pod: &PodContext) -> Result<bool> {
    let link = pod.local().await?;
    let (info, nodes) = (link.info("replication").await?, read_view(&link).await?.nodes);
    Ok(nodes.replicas_of(nodes.me().id).count() > in_step(&info).len())
}

/// Also returns those that could not be told.
async fn bar_those_behind(pod: &PodContext, progress: &Progress) -> Result<(Survey, Vec<NodeId>)> {
    let offset = pod.local().await?.info("replication").await?.offset();
    sleep(POLL).await;
    let survey = survey(pod).await;
    let (_, primary) = own(&survey)?;
    let mut behind = electable::behind(&survey, primary, offset);
    behind.retain(|_| primary.me().serves_slots());
    for id in &behind {
        progress.note(format!("barring {} from elections, as it is behind", survey.name_of(*id)));
    }
    let untold = record_and_bar(pod, &survey, &behind).await?;
    Ok((survey, untold))
}

/// Returns the replicas that could not be told. A volume that cannot be written bars them too.
pub async fn record_and_bar(
    pod: &PodContext,
    survey: &Survey,
    behind: &[NodeId],
) -> Result<Vec<NodeId>> {
    let mut records = survey.left_behind.clone();
    behind.iter().for_each(|id| records.record_leave(*id, clock::now()));
    let recorded = persist(pod, |persisted| persisted.left_behind.merge(&records));
    let mut untold = Vec::new();
    for id in behind {
        let bar = async |peer| borrowed::bar_election(&link(pod, peer).await?).await;
        match survey.node(*id) {
            Some((peer, _)) if bar(peer).await.is_ok() => {}
            _ => untold.push(*id),
        }
    }
    recorded?;
    Ok(untold)
}

/// Lifts the bars that the replicas' own agents will not. False while one is left.
pub async fn lift_forgotten_bars(
    pod: &PodContext,
    survey: &Survey,
    primary: &Server,
) -> Result<bool> {
    let replicas = electable::still_barred(survey, primary);
    if replicas.is_empty() || borrowed::is_barred_by_config(pod) {
        return Ok(true);
    }
    for (peer, replica) in replicas {
        if !electable::would_depose_its_primary(survey, peer, replica) {
            link(pod, peer).await?.config_set(ELECTION_BAR, "no").await?;
        }
    }
    Ok(false)
}

/// Whether the agent of another primary has the record. It waits for all that stay.
async fn await_watchers(pod: &PodContext, survey: &Survey, untold: &[NodeId]) -> bool {
    let stays = |peer: &Peer| peer.agent.is_some() && !peer.draining() && !peer.paused();
    let voters = survey.present().filter(|(_, server)| server.me().serves_slots());
    let voters: Vec<_> = voters.map(|(peer, _)| peer).filter(|it| !it.is_me && stays(it)).collect();
    let has_record = async |peer: &&Peer| {
        let state = pod.dialer.agent_status(&peer.member).await.ok().and_then(|it| it.state);
        state.is_some_and(|state| untold.iter().all(|id| state.cluster.left_behind.has_left(*id)))
    };
    let started = Instant::now();
    loop {
        let answers = join_all(voters.iter().map(has_record)).await;
        if !answers.contains(&false) || started.elapsed() > SPREAD_DEADLINE {
            return answers.contains(&true);
        }
        sleep(POLL * 3).await;
    }
}

/// Dials the replicas that were left behind. It runs beside the reconciler, whose passes can take
/// seconds while a member is silent.
#[derive(Default)]
pub struct Watcher {
    targets: Vec<(NodeId, Endpoint)>,
    task: Option<JoinHandle<()>>,
}

impl Watcher {
    pub fn watch(&mut self, pod: &PodContext, targets: Vec<(NodeId, Endpoint)>) {
        let has_ended = self.task.as_ref().is_some_and(JoinHandle::is_finished);
        if targets == self.targets && !has_ended {
            return;
        }
        let (pod, all) = (pod.clone(), targets.clone());
        let task = tokio::spawn(async move {
            join_all(all.iter().map(|(id, endpoint)| bar_on_sight(&pod, *id, endpoint))).await;
        });
        *self = Self { task: Some(task).filter(|_| !targets.is_empty()), targets };
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

/// Ends at the first answer of any kind. The next survey starts it again if it is still needed,
/// with the credentials of that time.
async fn bar_on_sight(pod: &PodContext, id: NodeId, endpoint: &Endpoint) {
    let bar = async || {
        // A lost SYN is repeated only after a second or more, so short attempts go first. A frozen
        // server's kernel accepts the connection, and the login then waits for the thaw.
        stream::within(DIAL_PERIOD, stream::tcp(endpoint)).await.ok()?;
        let link = match pod.dialer.fresh().peer(endpoint).await {
            Ok(link) => link,
            Err(fault) => return (fault.kind == FaultKind::Auth).then_some(()),
        };
        if link.text(&cluster("MYID")).await.ok()? == id.as_str() {
            borrowed::bar_election(&link).await.ok()?;
            tracing::info!("barred {endpoint} from elections: its primary stopped ahead of it");
        }
        Some(())
    };
    loop {
        let next = tokio::time::Instant::now() + DIAL_PERIOD;
        if bar().await.is_some() {
            return;
        }
        tokio::time::sleep_until(next).await;
    }
}
