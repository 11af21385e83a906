//! Puts the answers together.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{join, join_all};

use super::{TIMEOUT, own, peer, sentinels};
use crate::data::backlog;
use crate::model::address::Endpoint;
use crate::model::launch::LaunchRecord;
use crate::model::settings::Member;
use crate::pod::PodContext;
use crate::replication::model::{Node, Presence, Survey, Unwritten};
use crate::replication::plan::{gate, rejoin};
use crate::sentinel::model::SentinelViews;
use crate::store::clock;

const SHORT_TIMEOUT: Duration = Duration::from_millis(250);
const FULL_TIMEOUT_EVERY: Duration = Duration::from_secs(5);
const MAX_UNLISTED: usize = 16;

/// For a series of surveys. It waits only briefly for what was silent just before, so that a dead
/// node does not hold up every step of a switchover.
#[derive(Default)]
pub struct Surveyor {
    silent: Vec<Endpoint>,
    /// The end of the latest survey that waited in full for everyone.
    thorough_at: Option<Instant>,
}

pub async fn survey(pod: &PodContext) -> Result<Survey> {
    Surveyor::default().survey(pod).await
}

pub async fn survey_at_gate(pod: &PodContext, record: &LaunchRecord) -> Result<Survey> {
    Surveyor::default().gather(pod, async { own::gated(pod, Some(record)) }).await
}

impl Surveyor {
    /// From a member whose server runs.
    pub async fn survey(&mut self, pod: &PodContext) -> Result<Survey> {
        if self.thorough_at.is_none_or(|at| at.elapsed() > FULL_TIMEOUT_EVERY) {
            self.silent.clear();
        }
        self.survey_fast(pod).await
    }

    /// Never goes back to waiting in full: for the moments in which there is no primary to write to.
    pub async fn survey_fast(&mut self, pod: &PodContext) -> Result<Survey> {
        let survey = self.gather(pod, own::running(pod)).await?;
        if self.silent.is_empty() {
            self.thorough_at = Some(Instant::now());
        }
        let absent =
            survey.others.iter().filter(|node| matches!(node.presence, Presence::Silent(_)));
        self.silent = absent.map(|node| node.endpoint.clone()).collect();
        let views = &survey.sentinels;
        if views.0.len() - views.silent().count() >= views.majority() {
            self.silent.extend(views.silent().map(|(sentinel, _)| sentinel.clone()));
        }
        Ok(survey)
    }

    /// This member is read last: what it does next depends most on its own role.
    async fn gather(
        &self,
        pod: &PodContext,
        me: impl Future<Output = Result<Node>>,
    ) -> Result<Survey> {
        let group = &pod.settings.group;
        let members = group.other_peers().map(|it| peer::ask(pod, it, self.max_wait(&it.endpoint)));
        let views = (group.sentinels.iter())
            .map(|it| sentinels::ask(pod, &it.endpoint, self.max_wait(&it.endpoint)));
        let (others, views) = join(join_all(members), join_all(views)).await;
        let my_place = group.peers.iter().position(|it| group.is_me(it)).unwrap_or(others.len());
        let sentinels = SentinelViews(views);
        let (at, me, unwritten) = (clock::now(), me.await?, Unwritten::default());
        let mut survey = Survey { at, me, my_place, others, sentinels, unwritten };
        let doubtful = survey.discard_repeated_answers();
        let doubtful = group.peers.iter().filter(|it| doubtful.contains(&it.endpoint));
        doubtful.for_each(|member| pod.dialer.hang_up(member));
        self.add_unlisted(pod, &mut survey).await;
        survey.unwritten = read_backlogs(pod, &survey).await?;
        Ok(survey)
    }

    fn max_wait(&self, endpoint: &Endpoint) -> Duration {
        if self.silent.contains(endpoint) { SHORT_TIMEOUT } else { TIMEOUT }
    }

    /// Adds the servers that `peers` does not list, or lists under another address.
    async fn add_unlisted(&self, pod: &PodContext, survey: &mut Survey) {
        let ask = async |endpoint: Endpoint| {
            let member =
                Member { shard: None, endpoint, http_port: pod.settings.network.http_port };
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
        // An address that only a volume remembers may be another installation's: it is not dialled.
        let recorded = survey.nodes().filter_map(|node| node.term()?.primary.clone());
        for endpoint in recorded.collect::<Vec<_>>() {
            if survey.find_recorded(&endpoint).is_none() {
                let why = format!("{endpoint}, once the primary, is not in `peers`");
                survey.others.push(peer::unanswered(endpoint, why));
            }
        }
    }
}

async fn read_backlogs(pod: &PodContext, survey: &Survey) -> Result<Unwritten> {
    let query = gate::followable(survey).map(|primary| rejoin::backlog_query(survey, primary));
    let query = query.unwrap_or_default();
    let read = async |server: &Endpoint, offset| {
        let info = pod.dialer.peer(server).await?.info("default").await?;
        backlog::unwritten_since(pod, server, &info, offset).await
    };
    let mut unwritten = Unwritten::default();
    if let Some(offset) = query.own {
        // A server that cannot be read may have taken writes, and must still step down.
        unwritten.own = read(&survey.me.endpoint, offset).await.unwrap_or(false);
    }
    if let Some((primary, offset)) = &query.primary {
        unwritten.primary = read(primary, *offset).await?;
    }
    Ok(unwritten)
}

fn heard_of(survey: &Survey) -> Vec<Endpoint> {
    let servers = || survey.nodes().filter_map(Node::server);
    let monitors = || survey.sentinels.monitors();
    let known_to_sentinel = monitors().flat_map(|m| &m.replicas).filter(|replica| !replica.down);
    let attached = || servers().flat_map(|server| &server.replicas).map(|it| &it.endpoint);
    // Outside replicas are none of the group's business, unless one is a member by another name.
    let misnamed = survey.nodes().any(|node| {
        node.server().is_some_and(|server| server.link_up) && !attached().any(|it| node.is(it))
    });
    let named = (monitors().map(|monitor| &monitor.primary))
        .chain(servers().filter(|server| server.link_up).filter_map(|s| s.upstream.as_ref()))
        .chain(known_to_sentinel.map(|replica| &replica.endpoint))
        .chain(attached().filter(|_| misnamed));
    let mut unknown = Vec::new();
    for endpoint in named.filter(|endpoint| survey.find(endpoint).is_none()) {
        if unknown.len() < MAX_UNLISTED && !unknown.contains(endpoint) {
            unknown.push(endpoint.clone());
        }
    }
    unknown
}
