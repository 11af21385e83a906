//! Runs the reconciler's passes, and watches beside them for what cannot wait for a survey.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::model::ClusterView;
use super::observe::{self, ClusterAccess, DIAL_PERIOD, bars_election};
use super::plan::effect::Effect;
use super::plan::electable;
use super::plan::reconciler::{self, ALERT_PERIOD, Local, RoleFacts, Seen, failure, role_facts};
use crate::model::cluster::NodeId;
use crate::model::overrides::ELECTION_BAR;
use crate::model::{Authority, Endpoint, Info, ReconcileResult};
use crate::pod::drive::{attempt, drive};
use crate::pod::progress::Progress;
use crate::store::clock;

#[derive(Default)]
pub struct Reconciler {
    state: reconciler::Reconciler,
    watcher: Watcher,
}

impl Reconciler {
    pub fn nudge(&mut self, pod: &impl ClusterAccess) {
        self.state.nudge(&pod.settings().group.peers);
    }

    pub async fn reconcile(
        &mut self,
        pod: &impl ClusterAccess,
        info: &Info,
        authority: Authority,
    ) -> Result<ReconcileResult> {
        let view = pod.own_view().await?;
        let mut failures = Vec::from_iter(bar_if_copy_is_gone(pod, info, authority).await.err());
        // The flag in the view lags behind the setting.
        let is_barred = view.nodes.me().flags.no_failover
            && !bars_election(pod)
            && pod
                .config_get(None, ELECTION_BAR)
                .await
                .is_ok_and(|it| it.as_deref() == Some("yes"));
        let (at, draining, peers) =
            (pod.wall_clock(), pod.is_draining(), &pod.settings().group.peers);
        let persisted = pod.state()?.cluster.clone();
        let local = Local { at, info, view, persisted, peers, authority, draining, is_barred };
        let (mut pass, effects) = self.state.begin(local, clock::instant());
        failures.extend(attempt(pod, effects).await);

        if pass.wants_survey(clock::instant()) && !awaits_founder(pod, &mut pass).await {
            let lock = if pass.wants_lock() { pod.try_lock_action()? } else { None };
            pass.has_lock = lock.is_some();
            let (role, scope) = (role_facts(&pass.local.view.nodes), pass.scope());
            let observe = async |_| {
                tokio::select! {
                    biased;
                    survey = observe::survey_of(pod, &scope) => Ok(Seen::Survey(survey)),
                    view = next_role(pod, role, authority) => Ok(Seen::NewRole(view)),
                }
            };
            let learnt = drive(pod, &mut pass, &Progress::default(), observe).await;
            pass.learn(learnt, clock::instant());
            let results = join_all(pass.founding_steps.iter().map(|it| pod.apply(it))).await;
            failures.extend(results.into_iter().find_map(Result::err));
        }
        let result = pass.end(failures.iter().map(failure).collect(), clock::instant());
        self.watcher.watch(pod, &self.state.to_bar);
        Ok(result)
    }
}

async fn awaits_founder(pod: &impl ClusterAccess, pass: &mut reconciler::Pass<'_>) -> bool {
    let mut statuses = Vec::new();
    for member in pass.members_to_ask(pod.settings().own_endpoint()) {
        statuses.push(pod.agent_status(member).await.ok());
        if statuses.iter().any(Option::is_some) {
            break;
        }
    }
    pass.awaits_founder(&statuses, clock::instant())
}

/// The work that cannot wait until the server has loaded its data, which may take minutes or fail.
pub async fn while_loading(
    pod: &impl ClusterAccess,
    info: &Info,
    authority: Authority,
) -> Result<()> {
    // A primary that takes its slots back is not heard on the bus until it has loaded its data.
    let state = pod.state()?;
    if let Some(record) = &state.cluster.taking_back {
        let member =
            state.cluster.roster.get(&record.from).context("the primary's address is not known")?;
        if pod.ask_node(Some(&member.endpoint)).await?.view.nodes.me().id == record.from {
            pod.apply(&Effect::PauseWrites(Some(member.endpoint.clone()))).await?;
        }
    }
    bar_if_copy_is_gone(pod, info, authority).await
}

/// Bars a replica without a whole copy at once, as a survey could take longer than an election.
async fn bar_if_copy_is_gone(
    pod: &impl ClusterAccess,
    info: &Info,
    authority: Authority,
) -> Result<()> {
    if electable::lacks_copy(info) && authority.may_override() {
        pod.apply(&Effect::BarOwnElection).await?;
    }
    Ok(())
}

/// Watches the node while a survey waits for silent members, and ends if its role changes.
async fn next_role(
    pod: &impl ClusterAccess,
    known: RoleFacts,
    authority: Authority,
) -> ClusterView {
    loop {
        sleep(ALERT_PERIOD).await;
        let (info, view) = tokio::join!(pod.info(None, "default"), pod.own_view());
        if let Ok(info) = info {
            // The next pass tries again, and reports a failure.
            let _ = bar_if_copy_is_gone(pod, &info, authority).await;
        }
        if let Some(view) = view.ok().filter(|view| role_facts(&view.nodes) != known) {
            return view;
        }
    }
}

/// Dials the replicas that were left behind, each until it answers. The next pass starts it again
/// if it is still needed, with the credentials of that time.
#[derive(Default)]
struct Watcher {
    targets: Vec<(NodeId, Endpoint)>,
    task: Option<JoinHandle<()>>,
}

impl Watcher {
    fn watch(&mut self, pod: &impl ClusterAccess, targets: &[(NodeId, Endpoint)]) {
        if targets == self.targets && !self.task.as_ref().is_some_and(JoinHandle::is_finished) {
            return;
        }
        let (pod, all) = (pod.clone(), targets.to_vec());
        let dial_all = async move {
            let dial = async |(id, at): &(NodeId, Endpoint)| loop {
                let next = clock::instant() + DIAL_PERIOD;
                if pod.bar_if_it_answers(*id, at).await {
                    return;
                }
                tokio::time::sleep_until(next.into()).await;
            };
            join_all(all.iter().map(dial)).await;
        };
        *self = Self {
            task: (!targets.is_empty()).then(|| spawn_local(dial_all)),
            targets: targets.to_vec(),
        };
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}
