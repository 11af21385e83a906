//! A member that is about to follow another primary, whose full sync will overwrite its files.

use super::returning::{former_primary, reach_in};
use super::{StartContext, has_stray_keys};
use crate::cluster::model::{Peer, Server, Survey};
use crate::cluster::plan::elect::{SAME_AGE_SECONDS, Voters};
use crate::cluster::plan::follow::missing_owner;
use crate::data::plan::lost_writes::{self, Held, Lacks};
use crate::model::cluster::{Node, NodeId};
use crate::model::data_files::{DataFiles, Source};
use crate::model::{Cause, Phase, Problem, Timestamp, Unreachable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Following {
    /// Nothing shows that the files hold more than a crash may lose.
    Safe,
    /// Take the slots back from this primary under this epoch, if no client has written to it.
    /// Otherwise set the files aside, and report the problem.
    TakeBack(NodeId, u64, Problem),
    SetAside(Problem),
    Wait(Problem),
}

pub fn following(survey: &Survey, context: &StartContext) -> Following {
    let shard = survey.me().and_then(Peer::shard);
    let at_stake = context.files.has_usable_keys() && former_primary(survey, context).is_none();
    let Some(shard) = shard.filter(|_| at_stake) else { return Following::Safe };
    if has_stray_keys(survey, context) {
        return Following::SetAside(Problem::new(
            Cause::StrayKeys,
            "the volume held keys and no nodes.conf, and other shards serve every slot",
            "load the files into a spare server if those keys are needed, and then delete them",
        ));
    }
    let Some((peer, primary)) = survey.owner_of(shard) else {
        return missing_owner(survey, shard)
            .map_or(Following::Safe, |owner| unheard_primary(survey, context, owner));
    };
    let (held, lacks) = compare(context, peer, primary);
    let report = || lost_writes::report(lacks, peer.name());
    let epoch = survey.present().map(|(_, server)| server.current_epoch).max().unwrap_or(0);
    // A primary that asked for no votes was promoted by a person.
    let may_take_back = context.may_elect
        && !peer.paused()
        && primary.has_stood
        && context.nodes.is_some_and(|nodes| nodes.me().slots == primary.me().slots)
        && Voters::of(survey, &primary.nodes).have_majority();
    match lost_writes::remedy(&held, lacks, may_take_back) {
        lost_writes::Remedy::Follow => Following::Safe,
        lost_writes::Remedy::TakeRoleBack => {
            Following::TakeBack(primary.id(), epoch.saturating_add(1), report())
        }
        lost_writes::Remedy::SetFilesAside => Following::SetAside(report()),
    }
}

fn compare(context: &StartContext, peer: &Peer, primary: &Server) -> (Held, Lacks) {
    let persisted = context.persisted;
    let was_primary = context.nodes.map_or(persisted.term.is_some(), |it| it.me().serves_slots());
    let reach = primary.fork.as_ref().and_then(|fork| reach_in(context, &fork.replication_id));
    let held = Held {
        offset: reach.as_ref().map_or(0, |it| it.offset),
        exact: reach.as_ref().is_some_and(|it| it.exact),
        was_primary,
        stopped_ahead: was_primary && persisted.left_behind.has_left(primary.id()),
    };
    let fork = primary.fork.as_ref().filter(|it| !it.exact || reach.is_some());
    let was_emptied = was_primary && persisted.held_keys && primary.keys == 0;
    let lacks = match fork {
        Some(_) => lost_writes::lacks(&held, fork),
        None if primary.fork.is_none() && began_with_less(context, peer, primary) => Lacks::Perhaps,
        None if held.stopped_ahead
            || was_emptied
            || loaded_an_older_snapshot(context, peer, primary) =>
        {
            Lacks::Perhaps
        }
        // After a later election or a restart, the point of divergence is unknown. That is normal.
        None => Lacks::Nothing,
    };
    (held, lacks)
}

/// Whether the primary started after these files were written, and with less: with no keys, or as
/// a replica with older files that was then elected before it had synced.
fn began_with_less(context: &StartContext, peer: &Peer, primary: &Server) -> bool {
    let launch = peer.agent.as_ref().and_then(|agent| agent.launch.as_ref());
    let written_at = context.files.written_at;
    let is_less = |files: &DataFiles| {
        !files.has_keys
            || (primary.has_stood && written_at.saturating_sub(files.written_at) > SAME_AGE_SECONDS)
    };
    !context.persisted.keeps_nothing
        && peer.files().is_some_and(is_less)
        && launch.is_some_and(|launch| Timestamp::from_seconds(written_at) < launch.since)
}

/// Decides while the new primary is silent. Once started, the server would follow it on its return.
fn unheard_primary(survey: &Survey, context: &StartContext, owner: &Node) -> Following {
    // Its gate has opened without hearing this member, and its snapshot may be the older one.
    let loads_a_snapshot = |peer: &&Peer| {
        let launch =
            peer.agent.as_ref().filter(|_| peer.launching()).and_then(|it| it.launch.as_ref());
        peer.id() == Some(owner.id)
            && launch.is_some_and(|launch| launch.phase == Phase::Started)
            && peer.files().is_some_and(|files| files.source == Source::Rdb)
            && matches!(peer.server, Err(Unreachable::Loading | Unreachable::NotListening))
    };
    if let Some(peer) =
        survey.peers.iter().find(loads_a_snapshot).filter(|_| !context.accept_data_loss)
    {
        let detail = format!("the primary {} is still loading its data", peer.name());
        return Following::Wait(Problem::new(Cause::PrimaryLoading, detail, "wait for it"));
    }
    let was_primary = context.nodes.is_some_and(|nodes| nodes.me().serves_slots());
    if !(was_primary && context.persisted.left_behind.has_left(owner.id))
        || context.accept_data_loss
    {
        return Following::Safe;
    }
    let name = survey.name_of(owner.id);
    Following::Wait(Problem::new(
        Cause::PrimaryAway,
        format!("{name} was elected without this member's last writes, and does not answer"),
        "bring it back; if it is gone, run `promote --accept-data-loss` here twice: once to start \
         the server, and once to take the slots",
    ))
}

/// Whether the primary has served since its start, from a snapshot that is older than this one.
fn loaded_an_older_snapshot(context: &StartContext, peer: &Peer, primary: &Server) -> bool {
    let is_older = |files: &DataFiles| {
        let loaded = files.position.as_ref().zip(primary.fork.as_ref());
        loaded.is_some_and(|(position, fork)| position == fork)
            && files.written_at < context.files.written_at
    };
    let own = context.files.position.as_ref();
    own.is_some_and(|it| it.replication_id != primary.replication_id)
        && peer.files().is_some_and(is_older)
}
