//! Taking a node out of the cluster.

use super::{Next, Step, ghosts, member_named};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::cluster::{Node, NodeId};
use crate::model::state::slot_moves::SlotState;
use crate::model::{ActionState, Cause, Problem};

/// The IDs under which the cluster knows the member that a user means by `text`. There are none for
/// a member that is already gone, and two for one whose old ID is not yet forgotten.
pub fn ids_named(survey: &Survey, text: &str) -> Vec<NodeId> {
    let mut ids: Vec<_> = survey.named(text).into_iter().filter_map(|peer| peer.id()).collect();
    for node in survey.present().flat_map(|(_, server)| server.nodes.others()) {
        let rostered = survey.roster.get(&node.id).is_some_and(|member| member.answers_to(text));
        let announced = node.address.hostname.as_ref().is_some_and(|name| name.answers_to(text));
        let elsewhere = survey.peers.iter().any(|peer| peer.id() == Some(node.id));
        if text.parse() == Ok(node.id) || ((rostered || announced) && !elsewhere) {
            ids.push(node.id);
        }
    }
    if let ([], [peer]) = (&ids[..], &survey.named(text)[..]) {
        ids.extend(by_elimination(survey, peer));
    }
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Behind a node port, a member that died before the others had it in `peers` has no name. Once all
/// others of its shard answer, it can only be a silent replica there that nobody has a name for.
fn by_elimination(survey: &Survey, dead: &Peer) -> Vec<NodeId> {
    let Some((shard, (_, owner))) = dead.shard().and_then(|it| Some((it, survey.owner_of(it)?)))
    else {
        return Vec::new();
    };
    if survey.members_of(shard).any(|peer| peer.name() != dead.name() && peer.server.is_err()) {
        return Vec::new();
    }
    let replicas = owner.nodes.others().filter(|node| node.primary == Some(owner.id()));
    let is_nameless = |node: &&Node| {
        node.address.hostname.is_none()
            && !survey.roster.contains_key(&node.id)
            && survey.node(node.id).is_none()
    };
    replicas.filter(is_nameless).map(|node| node.id).collect()
}

/// Refuses a node that any node lists with slots, or that is a primary with keys or slots to come.
pub fn check_holds_nothing(survey: &Survey, id: NodeId) -> Result<(), Problem> {
    let name = survey.name_of(id);
    let mut entries = survey.present().filter_map(|(_, server)| server.nodes.get(id));
    if entries.any(|node| node.serves_slots() || !node.open_slots.is_empty()) {
        return Err(Problem::new(
            Cause::HasSlots,
            format!("{name} still has slots"),
            "have a replica take its place, or move them away with `leave --shard`",
        ));
    }
    match survey.node(id) {
        Some((_, server)) if server.me().flags.primary && server.keys > 0 => Err(Problem::new(
            Cause::StrayKeys,
            format!(
                "{name} has no slots, yet holds {} keys that may exist nowhere else",
                server.keys
            ),
            "no client can reach them. Keep a copy of its data files if they may matter, send it \
             FLUSHALL, and run `leave` again",
        )),
        Some((peer, server))
            if server.me().flags.primary && expects_slots(survey, peer.shard()) =>
        {
            Err(Problem::new(
                Cause::ReceivingSlots,
                format!("slots are on their way to {name}"),
                "try again when they have arrived, or take the whole shard out with `leave --shard`",
            ))
        }
        _ => Ok(()),
    }
}

fn expects_slots(survey: &Survey, shard: Option<&str>) -> bool {
    let mut orders = SlotState::default();
    let states = survey.peers.iter().filter_map(|peer| peer.agent.as_ref()?.state.as_ref());
    states.for_each(|state| orders.merge(&state.slots));
    orders.order_open()
        && shard.is_some_and(|shard| !orders.is_leaving(shard) && survey.owner_of(shard).is_none())
}

/// Refuses to remove a replica whose copy may be the last.
pub fn check_is_spare(survey: &Survey, id: NodeId) -> Result<(), Problem> {
    let Some((peer, server)) = survey.node(id).filter(|(_, server)| server.keys > 0) else {
        return Ok(());
    };
    match server.primary().filter(|primary| primary.serves_slots()) {
        Some(primary) if survey.node(primary.id).is_none() => Err(Problem::new(
            Cause::PrimaryAway,
            format!(
                "{} may hold the last copy of its shard, whose primary does not answer",
                peer.name()
            ),
            "bring the primary back, or let this replica be elected first",
        )),
        _ => Ok(()),
    }
}

/// Refuses a replica that its primary may be handing over to. If it were elected and forgotten at
/// once, it would overwrite that primary's later writes when it joined again.
pub fn check_is_no_candidate(survey: &Survey, id: NodeId) -> Result<(), Problem> {
    let primary = survey.node(id).and_then(|(_, server)| survey.node(server.me().primary?));
    let may_hand_over = |peer: &&Peer| {
        let action = peer.agent.as_ref().and_then(|it| it.action.as_ref());
        let is_running = action.is_some_and(|it| {
            it.state == ActionState::Running && ["switchover", "leave"].contains(&&*it.action)
        });
        !peer.is_me && (is_running || peer.draining())
    };
    let primary = primary.filter(|(_, server)| server.me().serves_slots()).map(|(peer, _)| peer);
    primary.filter(may_hand_over).map_or(Ok(()), |peer| {
        let detail = format!("its primary {} may be handing over to it", peer.name());
        Err(Problem::new(Cause::SwitchoverRunning, detail, "run `leave` again when that has ended"))
    })
}

/// What remains to be done, on the nodes that stay, about nodes whose leaving is on record.
pub fn next(survey: &Survey, leaving: &[NodeId]) -> Next {
    if let Some(step) = leaving.iter().find_map(|id| ghosts::forget(survey, *id)) {
        return Next::Take(step);
    }
    let remembering = survey.present().find_map(|(peer, server)| {
        let id = leaving.iter().find(|id| server.nodes.knows(**id))?;
        (peer.is_me || !peer.paused()).then_some((peer, *id))
    });
    match remembering {
        None => Next::Settled,
        Some((peer, id)) => Next::Wait(Problem::new(
            Cause::NotForgotten,
            format!("{} still knows {}", peer.name(), survey.name_of(id)),
            "a node is forgotten once no other follows it; run `join` in its shard",
        )),
    }
}

/// A node without keys starts afresh. One with keys is never reset: it stays a replica that its
/// primary does not know.
pub(super) fn after_leaving(survey: &Survey, server: &Server) -> Next {
    let is_empty = server.keys == 0 && server.me().slots.is_empty();
    match next(survey, &[server.id()]) {
        Next::Settled if is_empty && !server.nodes.alone() => {
            Next::Take(Step::Reset { hard: true })
        }
        Next::Take(step) => Next::Take(step),
        _ => Next::Settled,
    }
}

/// The nodes that a `leave` of this member, or of this pod, takes out.
pub fn leavers(survey: &Survey, member: Option<&str>) -> Result<Vec<NodeId>, Problem> {
    let (_, server) = survey.own()?;
    let Some(name) = member else { return Ok(vec![server.id()]) };
    if survey.named(name).len() > 1 {
        member_named(survey, name)?;
    }
    // A node that has joined nothing would find nothing to remove, and call that success.
    if survey.answering().all(|(_, server)| server.blank())
        && survey.peers.iter().any(|p| p.server.is_err())
    {
        let cure = "run it in a pod that is ready";
        return Err(Problem::new(Cause::NotJoined, "no node of the cluster answers here", cure));
    }
    Ok(ids_named(survey, name))
}
