//! The parts of a survey that differ where the pods find each other through headless Services.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{ReplicationAccess, too_slow};
use crate::model::{
    Discovery, Endpoint, Fault, FaultKind, Host, Member, Settings, Topology, Unreachable,
};
use crate::pod::discovery::ready_pods;
use crate::replication::model::{Node, Presence, Survey};
use crate::replication::plan::operator;
use crate::sentinel::model::{Answer, SentinelView};

/// How many pods may be absent between the ordinals of those that are found.
const MAX_GAP: usize = 8;

/// The ready members. A failed lookup stands for a member that is silent, so nobody is elected.
pub async fn members(
    pod: &impl ReplicationAccess,
    discovery: &Discovery,
) -> (Vec<Member>, Vec<Node>) {
    let port = pod.settings().network.port;
    match ready_pods(pod, &discovery.peer_services, port).await {
        Ok(members) => (members, Vec::new()),
        Err(fault) => {
            let services = discovery.peer_services.iter().map(|it| Endpoint::new(it.clone(), port));
            let silent = |it| Node::new(it, Presence::Silent(fault.clone().into()));
            (Vec::new(), services.map(silent).collect())
        }
    }
}

/// The Sentinels that monitor something or may do so, and why any other is left out. Their
/// operator may give them another password, which must not keep the group from starting.
pub async fn sentinels(
    pod: &impl ReplicationAccess,
    discovery: &Discovery,
    max_wait: impl Fn(&Endpoint) -> Duration,
) -> (Vec<SentinelView>, Vec<String>) {
    let port = Settings::defaults(Topology::Sentinel).network.port;
    let found = match ready_pods(pod, &discovery.sentinel_service, port).await {
        Ok(found) => found,
        Err(fault) => return (Vec::new(), vec![fault.to_string()]),
    };
    let ask = async |Member { endpoint: sentinel, .. }| {
        let answer = match timeout(max_wait(&sentinel), pod.ask_sentinel(Some(&sentinel))).await {
            // The stock image monitors 0.0.0.0 until the operator has registered the primary.
            Ok(Ok((answer, _))) => Some(answer).filter(|answer| {
                let named = answer.monitor().map(|it| &it.primary.host);
                named.is_some_and(|host| host.ip().is_none_or(|ip| !ip.is_unspecified()))
            }),
            Ok(Err(Fault { kind: FaultKind::Closed, .. })) => None,
            Ok(Err(Fault { kind: FaultKind::Silent(_), .. })) | Err(_) => {
                Some(Answer::Silent(too_slow()))
            }
            Ok(Err(fault)) => return Err(fault.to_string()),
        };
        Ok(answer.map(|answer| SentinelView { sentinel, answer }))
    };
    let (mut views, mut ignored) = (Vec::new(), Vec::new());
    for answer in join_all(found.into_iter().map(ask)).await {
        views.extend(answer.map_err(|why| ignored.push(why)).ok().flatten());
    }
    (views, ignored)
}

/// Settles who is a member, by what name, and in which order.
pub async fn identify(pod: &impl ReplicationAccess, discovery: &Discovery, survey: &mut Survey) {
    survey
        .others
        .retain(|node| !matches!(node.presence, Presence::Silent(Unreachable::Foreign(_))));
    // DNS lacks a pod that is not ready, or has only just become so.
    survey.others.iter_mut().for_each(|node| node.listed |= node.name.is_some());
    // A pod with no agent, or with an older one, does not say its name.
    let nameless = |node: &Node| node.listed && node.name.is_none() && node.server().is_some();
    for name in (0..).map_while(|it| discovery.sibling(it)).take(survey.others.len() + MAX_GAP) {
        if !survey.others.iter().any(nameless) {
            break;
        }
        let name = Endpoint::new(name, survey.me.endpoint.port);
        if survey.find(&name).is_none()
            && let Ok(addresses) = pod.resolve(&name.host).await
        {
            let is_there = |node: &&mut Node| {
                nameless(node) && addresses.iter().any(|ip| node.endpoint.host == Host::Ip(*ip))
            };
            survey.others.iter_mut().filter(is_there).for_each(|it| it.name = Some(name.clone()));
        }
    }
    let absent = operator::absent_members(survey);
    survey.others.extend(absent);
    survey.others.sort_by_key(Node::ordinal);
    survey.my_place = survey.others.partition_point(|node| node.ordinal() < survey.me.ordinal());
}
