//! What a pass of the reconciler writes to the state file.

use super::effect::Effect;
use super::reconciler::Local;
use super::{electable, power_loss};
use crate::cluster::model::{Server, Survey};

pub(super) fn note(Local { at, info, view, draining, .. }: &Local) -> Effect {
    let (me, at, keys) = (view.nodes.me().clone(), *at, info.keys());
    // After a planned stop, the AOF has every write, and no replica can have more.
    let in_step = if *draining { Vec::new() } else { electable::in_step(info) };
    let written = (view.nodes.replicas_of(me.id).count() > in_step.len()).then(|| info.offset());
    let history = info.get("master_replid").unwrap_or_default().to_owned();
    Effect::record("the running node", move |persisted| {
        persisted.note(&me, &history, keys, in_step.clone(), at);
        if let (Some(term), Some(written)) = (&mut persisted.term, written) {
            term.written = written;
        }
    })
}

pub(super) fn remember(survey: &Survey, server: &Server, fit: bool, founded: bool) -> Effect {
    let (keep, keeps_nothing) = (survey.merger(), survey.own.keeps_nothing);
    let (run_id, has_left) = (server.run_id.clone(), survey.departures.has_left(server.id()));
    let (follows, known) = (power_loss::followers(survey, server), server.nodes.clone());
    Effect::record("what the others know", move |persisted| {
        keep(persisted);
        persisted.followers.extend(follows.keys());
        persisted.followers.retain(|id| known.knows(*id) && follows.get(id) != Some(&false));
        persisted.keeps_nothing = keeps_nothing;
        if fit {
            (persisted.formed, persisted.founded) = (true, persisted.founded || founded);
            persisted.admitted_run.clone_from(&run_id);
        } else if has_left {
            persisted.admitted_run.clear();
            persisted.overrides.election_barred = true;
        }
    })
}
