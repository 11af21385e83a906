//! Asks the members at once.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};

use super::ClusterAccess;
use crate::cluster::model::{OwnConfig, Peer, Scope, Server, Survey};
use crate::model::cluster::{Node, NodeId, Nodes};
use crate::model::overrides::ELECTION_BAR;
use crate::model::status::Status;
use crate::model::status::shared::SharedState;
use crate::model::{Endpoint, Host, Member, Topology, Unreachable};
use crate::pod::discovery;

/// Bounds the memory that handshakes and replies take in a large cluster.
const AT_ONCE: usize = 16;

/// It never fails: a member that does not answer is in it, with the reason.
pub async fn survey(pod: &impl ClusterAccess) -> Survey {
    survey_of(pod, &Scope::Everyone).await
}

pub async fn survey_of(pod: &impl ClusterAccess, scope: &Scope) -> Survey {
    let (own, others) = tokio::join!(read(pod, None), ask_listed(pod, scope));
    let view = own.as_ref().ok().map(|server| server.nodes.clone());
    complete(pod, own, others, view.as_ref(), scope).await
}

/// For the gate. `nodes` is the file, if its addresses may be dialled.
pub async fn survey_before_start(
    pod: &impl ClusterAccess,
    nodes: Option<&Nodes>,
    scope: &Scope,
) -> Survey {
    let listed = ask_listed(pod, scope).await;
    let Survey { mut peers, own, is_partial, .. } =
        complete(pod, Err(Unreachable::NotListening), listed, nodes, scope).await;
    // A survey can take seconds, in which a member that was down may have passed its own gate.
    let is_down = |peer: &&mut Peer| {
        matches!(peer.server, Err(Unreachable::NotListening | Unreachable::NoSuchName))
    };
    let shard = pod.settings().group.me.as_ref().and_then(|me| me.shard.as_deref());
    for peer in peers.iter_mut().filter(|it| !it.is_me && it.shard() == shard).filter(is_down) {
        *peer = ask(pod, peer.member.clone(), peer.listed).await;
    }
    Survey { own, is_partial, ..Survey::new(pod.wall_clock(), peers) }
}

async fn read(pod: &impl ClusterAccess, at: Option<&Endpoint>) -> Result<Server, Unreachable> {
    Ok(Server::new(pod.ask_node(at).await?, at.unwrap_or(&pod.settings().network.announce)))
}

fn is_in(scope: &Scope, pod: &impl ClusterAccess, member: Option<&Member>) -> bool {
    let Scope::Shards(shards) = scope else { return true };
    let own = pod.settings().group.me.as_ref().and_then(|me| me.shard.as_ref());
    let shard = member.and_then(|it| it.shard.as_ref());
    shard.is_some_and(|it| shards.contains(it) || Some(it) == own)
}

async fn ask_listed(pod: &impl ClusterAccess, scope: &Scope) -> Vec<Peer> {
    let (group, port) = (&pod.settings().group, pod.settings().network.port);
    let services = group.discovery.iter().flat_map(|it| &it.peer_services);
    // Without DNS, the nodes are still found at their addresses on the bus.
    let found = discovery::ready_pods(pod, services, port).await.unwrap_or_default();
    let listed = group.other_peers().filter(|it| is_in(scope, pod, Some(it)));
    let asked = listed.cloned().chain(found).map(|member| ask(pod, member, true));
    stream::iter(asked).buffered(AT_ONCE).collect().await
}

async fn ask(pod: &impl ClusterAccess, member: Member, listed: bool) -> Peer {
    let (server, agent) =
        tokio::join!(read(pod, Some(&member.endpoint)), pod.agent_status(&member));
    let agent = agent.ok().map(|status| Status { cluster: None, ..status });
    if is_someone_else(pod, &member, server.as_ref().ok(), agent.as_ref()) {
        return Peer {
            member,
            listed,
            is_me: false,
            server: Err(Unreachable::stranger()),
            agent: None,
        };
    }
    Peer { member, listed, is_me: false, server, agent }
}

/// A stale DNS answer, or a reused IP, leads to another pod.
fn is_someone_else(
    pod: &impl ClusterAccess,
    member: &Member,
    server: Option<&Server>,
    agent: Option<&Status>,
) -> bool {
    let (group, asked) = (&pod.settings().group, &member.endpoint.host);
    let Some(status) = agent else {
        // Where this pod announces its name in `peers`, the others do so too.
        let own = &pod.settings().network.announce.host;
        let announces_names = group.me.as_ref().is_some_and(|me| me.endpoint.host == *own);
        let found = server.and_then(|server| server.me().address.hostname.as_ref());
        return announces_names && found.is_some_and(|found| are_other_names(asked, found));
    };
    status.member.as_ref().is_some_and(|found| are_other_names(asked, &found.endpoint.host))
        || group.name.as_ref().zip(status.group.as_ref()).is_some_and(|(ours, its)| ours != its)
        || discovery::is_foreign(pod, status)
        || status.topology.is_some_and(|topology| topology != Topology::Cluster)
}

fn are_other_names(one: &Host, other: &Host) -> bool {
    matches!((one, other), (Host::Name(a), Host::Name(b)) if !one.answers_to(b) && !other.answers_to(a))
}

async fn complete(
    pod: &impl ClusterAccess,
    own: Result<Server, Unreachable>,
    mut peers: Vec<Peer>,
    view: Option<&Nodes>,
    scope: &Scope,
) -> Survey {
    let (group, is_partial) = (&pod.settings().group, *scope != Scope::Everyone);
    let mut asked = group.peers.iter().filter(|it| is_in(scope, pod, Some(it)));
    let position = asked.position(|member| group.is_me(member));
    peers.insert(position.unwrap_or(peers.len()), me(pod, own, position.is_some()));
    let own = OwnConfig {
        auto_join: group.auto_join,
        discovers: group.discovery.is_some(),
        min_shards: group.min_shards.into(),
        keeps_nothing: pod.keeps_nothing(),
        spreads_primaries: group.spread_primaries && group.auto_join,
        bars_election: bars_election(pod),
    };
    let first = Survey { own, is_partial, ..Survey::new(pod.wall_clock(), peers) };
    // A pooled connection would still lead to the wrong pod after DNS is corrected.
    for peer in
        first.peers.iter().filter(|peer| matches!(peer.server, Err(Unreachable::Foreign(_))))
    {
        pod.hang_up(&peer.member);
    }
    let fallback = first.present().map(|(_, server)| &server.nodes).find(|nodes| !nodes.alone());
    let known =
        view.filter(|nodes| !nodes.alone()).or(fallback).into_iter().flat_map(Nodes::others);
    let own_id = view.map(|nodes| nodes.me().id);
    // Its own agent has answered for such a node, and its old address would only time out.
    let is_stopped = |id: NodeId| {
        first.peers.iter().filter(|peer| peer.id() == Some(id)).any(|peer| {
            matches!(peer.server, Err(Unreachable::NotListening))
                && peer.agent.as_ref().is_some_and(|agent| agent.server.is_none())
        })
    };
    let unheard = known
        .filter(|node| is_in(scope, pod, first.roster.get(&node.id)))
        .filter(|node| first.node(node.id).is_none() && Some(node.id) != own_id)
        .filter(|node| !is_stopped(node.id));
    let asked = unheard.filter_map(|node| Some((node.id, second_address(pod, &first, node)?)));
    let seen = &first;
    let asked = asked.map(|(id, member)| async move { (id, seek(pod, seen, id, member).await) });
    let found: Vec<_> = stream::iter(asked).buffered(AT_ONCE).collect().await;
    if found.is_empty() {
        return first;
    }
    let Survey { mut peers, roster, .. } = first;
    for (id, peer) in found {
        add(&mut peers, id, peer, roster.get(&id));
    }
    Survey { own, is_partial, ..Survey::new(pod.wall_clock(), peers) }
}

pub fn bars_election(pod: &impl ClusterAccess) -> bool {
    pod.configured(ELECTION_BAR).is_some_and(|it| it.eq_ignore_ascii_case("yes"))
}

/// Where to look for a node that the list lacks, or whose name leads nowhere.
fn second_address(pod: &impl ClusterAccess, survey: &Survey, node: &Node) -> Option<Member> {
    let rostered = survey.roster.get(&node.id);
    let is_listed = |member: &Member| survey.peers.iter().any(|p| *p.name() == member.endpoint);
    let by_name =
        rostered.filter(|member| member.endpoint.host.ip().is_none() && !is_listed(member));
    let on_the_bus = || {
        let endpoint = node.address.endpoint().filter(|_| node.healthy())?;
        let http_port =
            rostered.map_or(pod.settings().network.http_port, |member| member.http_port);
        Some(Member { shard: None, endpoint, http_port }).filter(|member| !is_listed(member))
    };
    on_the_bus().or(by_name.cloned())
}

/// An announced address, such as a node port, may lead to the server and not to its agent.
async fn seek(pod: &impl ClusterAccess, survey: &Survey, id: NodeId, member: Member) -> Peer {
    let found = ask(pod, member, false).await;
    let is_unasked = |rostered: &&Member| {
        survey.peers.iter().chain([&found]).all(|peer| *peer.name() != rostered.endpoint)
    };
    let lacks_agent = found.agent.is_none() && found.id() == Some(id);
    let Some(rostered) = survey.roster.get(&id).filter(|it| lacks_agent && is_unasked(it)) else {
        return found;
    };
    let is_its_own =
        |status: &Status| status.state.as_ref().is_some_and(|it| it.cluster.node == Some(id));
    Peer { agent: pod.agent_status(rostered).await.ok().filter(is_its_own), ..found }
}

fn add(peers: &mut Vec<Peer>, id: NodeId, mut found: Peer, rostered: Option<&Member>) {
    // Its agent may know that its server is down, or has been reset.
    let by_name = rostered == Some(&found.member);
    if found.id() != Some(id) && !by_name {
        return;
    }
    let own_word = found.agent.as_ref().and_then(|agent| agent.member.as_ref());
    if let Some(member) = own_word.or(rostered) {
        found.member = member.clone();
    }
    match peers.iter_mut().find(|peer| peer.name() == found.name()) {
        Some(listed) if listed.server.is_err() && !listed.is_me => {
            *listed = Peer { listed: listed.listed, member: listed.member.clone(), ..found };
        }
        Some(_) if found.server.is_err() => {}
        _ => peers.push(found),
    }
}

fn me(pod: &impl ClusterAccess, server: Result<Server, Unreachable>, listed: bool) -> Peer {
    let network = &pod.settings().network;
    let unnamed =
        || Member { shard: None, endpoint: network.announce.clone(), http_port: network.http_port };
    let state = pod.state().ok().map(Arc::unwrap_or_clone);
    let agent = Status {
        paused: state.as_ref().and_then(|state| state.pause_at(pod.wall_clock()).cloned()),
        draining: pod.is_draining(),
        placement: pod.settings().group.placement.clone(),
        launch: pod.launch_record(),
        state: state.map(SharedState::from),
        ..Status::default()
    };
    let member = pod.settings().group.me.clone().unwrap_or_else(unnamed);
    Peer { member, listed, is_me: true, server, agent: Some(agent) }
}
