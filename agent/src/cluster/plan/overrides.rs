//! When a node sets, keeps and ends the overrides of `model::overrides`, and a write pause.

use anyhow::{Context, Result};

use super::effect::Effect;
use super::{electable, gate};
use crate::cluster::model::{Peer, Server, Survey};
use crate::model::overrides::{ELECTION_BAR, Hold};
use crate::model::{Directive, ServerVersion};

/// The lines that a node starts with. A replica that is elected before its first sync would wipe
/// the primary when that returns.
pub fn lines(version: ServerVersion, hold_syncs: bool) -> Vec<Directive> {
    let syncs = Hold::Syncs.settings(version).filter(|_| hold_syncs);
    let settings = Hold::Election.settings(version).chain(syncs);
    settings.map(|setting| Directive::set(setting.name, setting.value)).collect()
}

/// Sets active overrides again, which undoes a manual `CONFIG SET`, and ends the others.
pub fn review(survey: &Survey, me: &Peer, server: &Server, fit: bool) -> Result<Vec<Effect>> {
    let held = me.persisted().map(|persisted| persisted.overrides.clone()).unwrap_or_default();
    let version = server.version.context("the server does not tell its version")?;
    let mut effects = Vec::new();
    if electable::must_be_barred(survey, me, server, fit)
        || (server.me().flags.replica && !server.whole)
    {
        effects.push(Effect::BarOwnElection);
    } else if held.election_barred || is_barred_by_a_past_leave(survey, server) {
        effects.push(Effect::GiveBack(Hold::Election, version));
    }
    if held.syncs_held && gate::may_release_syncs(survey, server) {
        tracing::info!("serving full syncs again, as no replica mistakes this node for another");
        effects.push(Effect::GiveBack(Hold::Syncs, version));
    } else if held.syncs_held {
        effects.extend(Hold::Syncs.settings(version).map(|it| Effect::Configure {
            on: None,
            name: it.name,
            value: it.value,
        }));
    }
    for (peer, replica) in bars_to_lift(survey, server) {
        if !electable::would_depose_its_primary(survey, peer, replica) {
            effects.push(Effect::Configure { on: peer.at(), name: ELECTION_BAR, value: "no" });
        }
    }
    effects.extend(finish_take_back(survey, me, server));
    Ok(effects)
}

/// The replicas of `primary` whose own agents will not lift their bars.
pub fn bars_to_lift<'a>(survey: &'a Survey, primary: &Server) -> Vec<(&'a Peer, &'a Server)> {
    if survey.own.bars_election { Vec::new() } else { electable::still_barred(survey, primary) }
}

/// Ends the pause that the gate began, once only one of the two claims the slots.
fn finish_take_back(survey: &Survey, me: &Peer, server: &Server) -> Vec<Effect> {
    let Some(record) = me.persisted().and_then(|it| it.taking_back.as_ref()) else {
        return Vec::new();
    };
    let done = Effect::record("the end of the take-back", |persisted| persisted.taking_back = None);
    match survey.node(record.from) {
        Some((peer, other)) if other.me().serves_slots() && server.me().serves_slots() => {
            vec![Effect::PauseWrites(peer.at())]
        }
        Some((peer, _)) => vec![Effect::Unpause(peer.at()), done],
        None => vec![done],
    }
}

/// `leave` sets the bar from outside. If the node is elected at that moment or joins again at once,
/// its own agent never sees it as having left, and so never takes the bar over.
fn is_barred_by_a_past_leave(survey: &Survey, server: &Server) -> bool {
    let (me, departures) = (server.me(), &survey.departures);
    let is_back = departures.left_at(me.id).is_some() && !departures.has_left(me.id);
    me.flags.no_failover
        && is_back
        && (me.serves_slots() || server.link_up)
        && !survey.own.bars_election
}
