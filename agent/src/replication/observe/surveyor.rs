//! Combines the answers of the members and the Sentinels into a `Survey`.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join, join_all};
use tokio::time::timeout;

use super::{ReplicationAccess, TIMEOUT, discovered, own, peer, too_slow};
use crate::model::sentinel::Followers;
use crate::model::{Endpoint, Haste, LaunchRecord, Member, Unreachable};
use crate::replication::model::{Node, Presence, Survey, Unwritten};
use crate::replication::plan::{gate, operator, rejoin, silent_members};
use crate::sentinel;
use crate::sentinel::model::{Answer, SentinelView, SentinelViews};
use crate::sentinel::observe::SentinelAccess;
use crate::store::clock;

const SHORT_TIMEOUT: Duration = Duration::from_millis(250);
const FULL_TIMEOUT_EVERY: Duration = Duration::from_secs(5);
const MAX_UNLISTED: usize = 16;

/// Takes repeated surveys. It uses a short timeout for whatever was silent last time, so that a
/// dead node does not delay every step of a switchover.
#[derive(Default)]
pub struct Surveyor {
    silent: Vec<Endpoint>,
    /// When the latest survey with the full timeout for everyone ended.
    thorough_at: Option<Instant>,
    /// It uses the short timeout for everyone.
    is_hasty: bool,
    /// Under an operator: the other members of the latest survey, for their names.
    known: Vec<Node>,
}

impl Surveyor {
    /// From a member whose server has not started.
    pub async fn at_gate(pod: &impl ReplicationAccess, record: &LaunchRecord) -> Result<Survey> {
        let mut survey =
            Self::default().gather(pod, async { own::gated(pod, Some(record)) }).await?;
        if silent_members::lost_primary(&survey).is_some() {
            survey.followers = ask_followers(pod).await;
        }
        Ok(survey)
    }

    /// Its `Haste::Urgent` surveys use the short timeout for these members from the start.
    pub fn suspecting(silent: Vec<Endpoint>) -> Self {
        Self { silent, ..Self::default() }
    }

    /// From a member whose server runs.
    pub async fn survey(&mut self, pod: &impl ReplicationAccess, haste: Haste) -> Result<Survey> {
        if haste == Haste::Immediate {
            let hasty = Self { is_hasty: true, known: self.known.clone(), ..Self::default() };
            return hasty.gather(pod, own::running(pod)).await;
        }
        let is_due = self.thorough_at.is_none_or(|at| clock::instant() - at > FULL_TIMEOUT_EVERY);
        if haste == Haste::None || (haste == Haste::Some && is_due) {
            self.silent.clear();
        }
        let survey = self.gather(pod, own::running(pod)).await?;
        if self.silent.is_empty() {
            self.thorough_at = Some(clock::instant());
        }
        self.known = survey.others.iter().filter(|it| it.name.is_some()).cloned().collect();
        let absent = survey.others.iter().filter(|node| node.is_silent());
        self.silent = absent.map(|node| node.endpoint.clone()).collect();
        let views = &survey.sentinels;
        if views.answering() >= views.majority() {
            self.silent.extend(views.silent().map(|(sentinel, _)| sentinel.clone()));
        }
        Ok(survey)
    }

    /// This member is read last, so that its own role is the freshest fact in the survey.
    async fn gather(
        &self,
        pod: &impl ReplicationAccess,
        me: impl Future<Output = Result<Node>>,
    ) -> Result<Survey> {
        let group = &pod.settings().group;
        let (found, unresolved) = match &group.discovery {
            Some(discovery) => discovered::members(pod, discovery).await,
            None => Default::default(),
        };
        let members = group.other_peers().chain(&found);
        let members = members.map(|it| peer::ask(pod, it, self.max_wait(&it.endpoint)));
        let sentinels = group.sentinels.iter().map(|it| &it.endpoint);
        let views = sentinels.map(|at| view_within(pod, at, self.max_wait(at)));
        let views = async {
            match &group.discovery {
                Some(it) => discovered::sentinels(pod, it, |at| self.max_wait(at)).await,
                None => (join_all(views).await, Vec::new()),
            }
        };
        let (mut others, (views, ignored_sentinels)) = join(join_all(members), views).await;
        others.extend(unresolved);
        let mut survey = Survey {
            at: pod.wall_clock(),
            me: me.await?,
            my_place: group.peers.iter().position(|it| group.is_me(it)).unwrap_or(others.len()),
            others,
            sentinels: SentinelViews(views),
            unwritten: Unwritten::default(),
            discovered: group.discovery.is_some(),
            has_lease: group.lease.is_some(),
            has_role_label: pod.settings().agent.role_label.is_some(),
            ignored_sentinels,
            followers: Vec::new(),
        };
        let doubtful = survey.discard_repeated_answers();
        let doubtful = group.peers.iter().filter(|it| doubtful.contains(&it.endpoint));
        doubtful.for_each(|member| pod.hang_up(member));
        self.add_unlisted(pod, &mut survey).await;
        survey.unwritten = read_backlogs(pod, &survey).await?;
        Ok(survey)
    }

    fn max_wait(&self, endpoint: &Endpoint) -> Duration {
        if self.is_hasty || self.silent.contains(endpoint) { SHORT_TIMEOUT } else { TIMEOUT }
    }

    /// Adds the servers that `peers` does not list, or lists under another address.
    async fn add_unlisted(&self, pod: &impl ReplicationAccess, survey: &mut Survey) {
        let ask = async |endpoint: Endpoint| {
            let member =
                Member { shard: None, endpoint, http_port: pod.settings().network.http_port };
            Node { listed: false, ..peer::ask(pod, &member, self.max_wait(&member.endpoint)).await }
        };
        for stranger in join_all(heard_of(survey).into_iter().map(ask)).await {
            let is_same = |node: &&mut Node| match (node.server(), stranger.server()) {
                (Some(known), Some(found)) => known.run_id == found.run_id,
                _ => stranger.is_gated() && node.is(stranger.announced()),
            };
            let known = survey.others.iter_mut().chain([&mut survey.me]).find(is_same);
            match known {
                Some(known) => known.aliases.push(stranger.endpoint),
                None => survey.others.push(stranger),
            }
        }
        if let Some(discovery) = &pod.settings().group.discovery {
            operator::recall_names(survey, &self.known);
            return discovered::identify(pod, discovery, survey).await;
        }
        // An address known only from a state file may be another installation's. Do not dial it.
        let recorded = survey.nodes().filter_map(|node| node.term()?.primary.clone());
        for endpoint in recorded.collect::<Vec<_>>() {
            if survey.find_recorded(&endpoint).is_none() {
                let why =
                    Unreachable::Unknown("was once the primary, and is not in `peers`".into());
                survey
                    .others
                    .push(Node { listed: false, ..Node::new(endpoint, Presence::Silent(why)) });
            }
        }
    }
}

async fn read_backlogs(pod: &impl ReplicationAccess, survey: &Survey) -> Result<Unwritten> {
    let query = gate::followable(survey).map(|primary| rejoin::backlog_query(survey, primary));
    let query = query.unwrap_or_default();

    let mut unwritten = Unwritten::default();
    if let Some(offset) = query.own {
        // A server that cannot be read may have taken writes, and must still step down.
        unwritten.own = pod.unwritten_since(&survey.me.endpoint, offset).await.unwrap_or(false);
    }
    if let Some((primary, offset)) = &query.primary {
        unwritten.primary = pod.unwritten_since(primary, *offset).await?;
    }
    Ok(unwritten)
}

fn heard_of(survey: &Survey) -> Vec<Endpoint> {
    let servers = || survey.nodes().filter_map(Node::server);
    let monitors = || survey.sentinels.monitors();
    let known_to_sentinel = monitors().flat_map(|m| &m.replicas).filter(|replica| !replica.down);
    let attached = || servers().flat_map(|server| &server.replicas).map(|it| &it.endpoint);
    // Replicas outside the group are ignored, unless one may be a member under another address.
    let misnamed = survey.nodes().any(|node| {
        node.server().is_some_and(|server| server.link_up) && !attached().any(|it| node.is(it))
    });
    let named = (monitors().map(|monitor| &monitor.primary))
        .chain(servers().filter(|server| server.link_up).filter_map(|s| s.upstream.as_ref()))
        .chain(known_to_sentinel.map(|replica| &replica.endpoint))
        .chain(attached().filter(|_| misnamed || survey.discovered));
    let mut unknown = Vec::new();
    for endpoint in named.filter(|endpoint| survey.find(endpoint).is_none()) {
        if unknown.len() < MAX_UNLISTED && !unknown.contains(endpoint) {
            unknown.push(endpoint.clone());
        }
    }
    unknown
}

pub async fn view_within(
    pod: &impl SentinelAccess,
    sentinel: &Endpoint,
    max_wait: Duration,
) -> SentinelView {
    let silent =
        |_| SentinelView { sentinel: sentinel.clone(), answer: Answer::Silent(too_slow()) };
    timeout(max_wait, sentinel::observe::view(pod, sentinel)).await.unwrap_or_else(silent)
}

/// What the Sentinels' agents have recorded of the primary's replicas.
async fn ask_followers(pod: &impl ReplicationAccess) -> Vec<Followers> {
    let asked = pod.settings().group.sentinels.iter().map(async |member| {
        let status = timeout(TIMEOUT, pod.agent_status(member)).await.ok()?.ok()?;
        let is_it = status.member.is_some_and(|it| it.endpoint == member.endpoint);
        Some(status.state.filter(|_| is_it)?.sentinel.followers)
    });
    join_all(asked).await.into_iter().flatten().collect()
}

/// Whether each of these Sentinels still names `primary`. It costs one small command apiece.
pub async fn still_named(pod: &impl SentinelAccess, primary: &Endpoint, by: &[Endpoint]) -> bool {
    let answers = timeout(TIMEOUT / 4, join_all(by.iter().map(|it| pod.named_primary(it)))).await;
    answers.is_ok_and(|answers| answers.iter().all(|named| named.as_ref() == Some(primary)))
}
