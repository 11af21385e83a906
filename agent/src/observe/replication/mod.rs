//! Asks every member's server and agent, and every Sentinel, all at once.

mod node;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join, join_all};

use self::node::{ask_member, ask_server, bare};
use super::Pod;
use crate::model::address::{Endpoint, Host};
use crate::model::launch::LaunchRecord;
use crate::model::replication::{Agent, DEFAULT_PRIORITY, Node, Presence, Server, Survey};
use crate::model::sentinel::{Answer, SentinelView, SentinelViews};
use crate::server::start_record;
use crate::store::clock;
use crate::store::run_dir::Mark;

/// Well under Sentinel's `down-after`, so that a cut-off primary knows before it is replaced.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_UNLISTED: usize = 16;

/// From a member whose server runs.
pub async fn survey(pod: &Pod) -> Result<Survey> {
    let (others, sentinels) = ask_group(pod).await;
    // Read last: what this member does next depends most on its own role.
    let info = pod.local().await?.info("default").await?;
    let mut me = own_node(pod, pod.run_dir.launch_record().as_ref())?;
    (me.presence, me.version) = (Presence::Running(Server::new(&info)), info.version());
    Ok(complete(pod, me, others, sentinels).await)
}

pub async fn survey_at_gate(pod: &Pod, record: &LaunchRecord) -> Result<Survey> {
    let (others, sentinels) = ask_group(pod).await;
    Ok(complete(pod, own_node(pod, Some(record))?, others, sentinels).await)
}

pub fn own_endpoint(pod: &Pod) -> &Endpoint {
    pod.wanted.group.me.as_ref().map_or(&pod.wanted.network.announce, |me| &me.endpoint)
}

/// Whether each of these Sentinels still names `primary`: one small command apiece.
pub async fn still_named(pod: &Pod, sentinels: &[Endpoint], primary: &Endpoint) -> bool {
    let ask = async |sentinel| {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(pod.wanted.group.name.as_deref()?);
        let link = pod.dialer.sentinel(sentinel).await.ok()?.with_deadline(PATIENCE / 2);
        let (host, port): (String, u16) = link.call(&command).await.ok()?;
        Some(Endpoint::new(host.parse().ok()?, port))
    };
    let answers = tokio::time::timeout(PATIENCE / 2, join_all(sentinels.iter().map(ask))).await;
    answers.is_ok_and(|answers| answers.iter().all(|named| named.as_ref() == Some(primary)))
}

/// Its presence is that of a member at its gate.
fn own_node(pod: &Pod, record: Option<&LaunchRecord>) -> Result<Node> {
    let (network, state) = (&pod.wanted.network, pod.state.read()?);
    let configured = start_record::value(&pod.run_dir, "replica-priority");
    let agent = Agent {
        paused: state.pause_at(clock::now()).is_some(),
        memory: state.replication,
        files: record.and_then(|record| record.data.clone()).unwrap_or_default(),
        announce: Some(network.announce.clone()),
        draining: pod.run_dir.has(Mark::Draining),
        says_primary: false,
        priority: record
            .map(|_| configured.and_then(|it| it.parse().ok()).unwrap_or(DEFAULT_PRIORITY)),
    };
    let by_ip = network.announce_ip.map(|ip| Endpoint::new(Host::Ip(ip), network.announce.port));
    Ok(Node {
        endpoint: own_endpoint(pod).clone(),
        aliases: by_ip.into_iter().collect(),
        listed: true,
        presence: Presence::Gated,
        version: record.and_then(|record| record.version),
        agent: Some(agent),
    })
}

async fn ask_group(pod: &Pod) -> (Vec<Node>, SentinelViews) {
    let group = &pod.wanted.group;
    let members = join_all(group.other_peers().map(|member| ask_member(pod, member)));
    let sentinels = join_all(group.sentinels.iter().map(|it| ask_sentinel(pod, &it.endpoint)));
    let (members, sentinels) = join(members, sentinels).await;
    (members, SentinelViews(sentinels))
}

async fn ask_sentinel(pod: &Pod, sentinel: &Endpoint) -> SentinelView {
    let view = tokio::time::timeout(PATIENCE, super::sentinel::view(pod, sentinel)).await;
    view.unwrap_or_else(|_| SentinelView {
        sentinel: sentinel.clone(),
        answer: Answer::Silent(node::no_answer(sentinel)),
    })
}

/// Adds the servers that `peers` does not list, or lists under another address.
async fn complete(pod: &Pod, me: Node, others: Vec<Node>, sentinels: SentinelViews) -> Survey {
    let group = &pod.wanted.group;
    let my_place = group.peers.iter().position(|member| group.is_me(member));
    let my_place = my_place.unwrap_or(others.len());
    let mut survey = Survey { at: clock::now(), me, my_place, others, sentinels };
    let heard_of = heard_of(&survey);
    for stranger in join_all(heard_of.iter().map(|endpoint| ask_server(pod, endpoint))).await {
        let is_same = |node: &&mut Node| {
            node.server().zip(stranger.server()).is_some_and(|(a, b)| a.run_id == b.run_id)
        };
        let known = survey.others.iter_mut().chain([&mut survey.me]).find(is_same);
        match known {
            Some(known) => known.aliases.push(stranger.endpoint),
            None => survey.others.push(stranger),
        }
    }
    // An address that only a volume remembers may be another installation's, so it is not dialled.
    let recorded = survey.nodes().filter_map(|node| node.term()?.primary.clone());
    for endpoint in recorded.collect::<Vec<_>>() {
        if survey.find_recorded(&endpoint).is_none() {
            let why = format!("{endpoint}, once the primary, is not in `peers`");
            survey.others.push(bare(endpoint, Presence::Silent(why)));
        }
    }
    survey
}

fn heard_of(survey: &Survey) -> Vec<Endpoint> {
    let servers = || survey.nodes().filter_map(Node::server);
    let monitors = || survey.sentinels.monitors();
    let known_to_sentinel = monitors().flat_map(|m| &m.replicas).filter(|replica| !replica.down);
    let named = (monitors().map(|monitor| &monitor.primary))
        .chain(servers().filter(|server| server.link_up).filter_map(|s| s.upstream.as_ref()))
        .chain(known_to_sentinel.map(|replica| &replica.endpoint))
        .chain(servers().flat_map(|server| &server.replicas).map(|replica| &replica.endpoint));
    let mut unknown = Vec::new();
    for endpoint in named.filter(|endpoint| survey.find(endpoint).is_none()) {
        if unknown.len() < MAX_UNLISTED && !unknown.contains(endpoint) {
            unknown.push(endpoint.clone());
        }
    }
    unknown
}
