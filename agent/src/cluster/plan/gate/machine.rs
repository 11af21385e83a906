//! One pass of a cluster node's start gate.
//!
//! A returning primary can take its slots back from a replica that was elected without its writes.
//! It starts under a higher epoch, which makes the other node its replica again.
//!
//! Invariant: writes to that other node are paused from before the proof that it has taken none
//! until it has stepped down.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};

use super::{
    Following, GateDecision, Identity, StartContext, correction, entry, following, new_file,
    replicas_behind,
};
use crate::cluster::model::nodes_file::{self, Correction};
use crate::cluster::model::{Peer, Survey};
use crate::cluster::plan::effect::{Effect, Written, describe};
use crate::cluster::plan::{Election, Step, overrides};
use crate::model::cluster::{NodeId, Nodes, Place};
use crate::model::data_files::DataFiles;
use crate::model::state::cluster::TakingBack;
use crate::model::{Cause, Decision, Machine, Permit, Problem, ServerVersion, Tick, Verdict};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Gate {
    first_pass: Option<Instant>,
    asked_to_stand: Option<Instant>,
}

/// The node that wants to start.
pub struct Starting {
    /// Its nodes.conf, as text and parsed.
    pub file: Option<(String, Nodes)>,
    pub files: DataFiles,
    pub place: Option<Place>,
    pub version: ServerVersion,
    pub tls: bool,
    /// It is used only if the node needs a new identity.
    pub new_id: NodeId,
}

pub struct Pass<'a> {
    gate: &'a mut Gate,
    node: Starting,
    /// A client has written to the primary that replaced this node.
    is_written: bool,
}

impl Gate {
    /// Also gives the record that must precede the survey. The other gates read it.
    pub fn begin(
        &mut self,
        node: Starting,
        keeps_nothing: bool,
        now: Instant,
    ) -> (Pass<'_>, Effect) {
        self.first_pass.get_or_insert(now);
        let (id, place) = (node.file.as_ref().map(|(_, nodes)| nodes.me().id), node.place);
        let record = Effect::record("where the node starts", move |persisted| {
            persisted.keeps_nothing = keeps_nothing;
            id.inspect(|id| persisted.run_as(*id));
            persisted.starting_at = place.filter(|_| id.is_some());
        });
        (Pass { gate: self, node, is_written: false }, record)
    }

    fn elect(
        &mut self,
        survey: &Survey,
        replica: NodeId,
        how: Election,
        now: Instant,
    ) -> Result<Decision<Effect, Verdict>> {
        let ((peer, _), step) =
            (survey.node(replica).context("the replica no longer answers")?, Step::Elect(how));
        let wait = Decision::end(Verdict::Wait(Problem::new(
            Cause::ElectingReplica,
            format!("{} may have a better copy than this primary's volume", peer.name()),
            "this node starts as its replica once it has been elected",
        )));
        if self.asked_to_stand.is_some_and(|asked| now - asked < ASK_AGAIN_AFTER) {
            return Ok(wait);
        }
        if self.asked_to_stand.replace(now).is_none() {
            tracing::info!("{}", describe(survey, peer, &step));
        }
        Ok(wait.after(Effect::take(survey, peer, &step)))
    }
}

impl Machine for Pass<'_> {
    type Seen = (Survey, Option<Permit>);
    type Step = Effect;
    type Verdict = Verdict;

    fn decide(
        &mut self,
        seen: Result<Self::Seen>,
        Tick { now, .. }: Tick,
    ) -> Result<Decision<Effect, Verdict>> {
        let (survey, permit) = &seen?;
        let me = survey.me().context("this pod is missing from the survey")?;
        let persisted = me.persisted().context("the state file cannot be read")?;
        // An earlier start raised the epoch and got no further. Clients may have written since.
        if let (Some(earlier), Some((text, nodes))) = (&persisted.taking_back, &mut self.node.file)
            && survey.present().any(|(_, it)| it.nodes.owners().any(|it| it.id == earlier.from))
        {
            *text = nodes_file::with_own_epoch(text, earlier.old_epoch);
            *nodes = text.parse()?;
            let undo = Effect::record("the end of the take-back", |persisted| {
                persisted.taking_back = None
            });
            return Ok(Decision::at_once().after([Effect::WriteNodesFile(text.clone()), undo]));
        }
        let context = StartContext {
            nodes: self.node.file.as_ref().map(|(_, nodes)| nodes),
            files: &self.node.files,
            persisted,
            place: self.node.place,
            may_elect: (survey.own.auto_join || survey.own.discovers) && !me.paused(),
            accept_data_loss: permit.is_some_and(|permit| permit.accept_data_loss),
            waited: now - self.gate.first_pass.unwrap_or(now),
        };
        let (identity, hold_syncs) = match entry(survey, &context) {
            GateDecision::Start { identity, hold_syncs } => (identity, hold_syncs),
            GateDecision::Elect(replica, how) => return self.gate.elect(survey, replica, how, now),
            GateDecision::Wait(problem) => return Ok(Decision::end(Verdict::Wait(problem))),
        };
        let mut effects = Vec::new();
        let (new_epoch, set_aside) = match following(survey, &context) {
            // An election that this gate called has already found the other copy to be as good.
            _ if self.gate.asked_to_stand.is_some() => (None, None),
            Following::Safe => (None, None),
            Following::Wait(problem) => return Ok(Decision::end(Verdict::Wait(problem))),
            Following::TakeBack(from, epoch, _) if !self.is_written => {
                effects =
                    take_back(survey, from, context.nodes.map_or(0, |nodes| nodes.me().epoch))?;
                (Some(epoch), None)
            }
            Following::TakeBack(_, _, why) | Following::SetAside(why) => (None, Some(why)),
        };
        let behind = Vec::from_iter(replicas_behind(survey, &context));
        if context.may_elect && !behind.is_empty() {
            effects.extend(bar(survey, &behind));
        }
        let text = self.node.file_for(survey, identity, context.may_elect, new_epoch);
        effects.extend(text.map(Effect::WriteNodesFile));
        effects.push(Effect::record("the overrides of this start", move |persisted| {
            (persisted.overrides.election_barred, persisted.overrides.syncs_held) =
                (true, hold_syncs);
        }));
        let lines = overrides::lines(self.node.version, hold_syncs);
        Ok(Decision::end(Verdict::start(set_aside, lines)).after(effects))
    }

    fn recover(
        &mut self,
        effect: &Effect,
        error: Error,
        rest: &mut Decision<Effect, Verdict>,
        _: Tick,
    ) -> Result<()> {
        match effect {
            Effect::PauseIfUnwritten(_) if error.is::<Written>() => {
                (self.is_written, *rest) = (true, Decision::at_once())
            }
            // Ignore the failure. Other agents bar an unreachable replica from the record.
            Effect::Configure { .. } => {}
            _ => return Err(error),
        }
        Ok(())
    }
}

impl Starting {
    /// The nodes.conf to start with, if it is not the one on the volume.
    fn file_for(
        &self,
        survey: &Survey,
        identity: Identity,
        may_correct: bool,
        epoch: Option<u64>,
    ) -> Option<String> {
        let Some((old, nodes)) = &self.file else {
            let text = new_file(survey, identity, self.place, self.tls, self.new_id)?;
            tracing::warn!("nodes.conf is missing, so it is made again from what the others know");
            return Some(text);
        };
        let cloned = self.files.cloned;
        let text = nodes_file::corrected(old, self.tls, |node| match may_correct || cloned {
            true => correction(survey, nodes, node, cloned),
            false => Correction::Keep,
        });
        Some(epoch.map(|it| nodes_file::with_own_epoch(&text, it)).unwrap_or(text))
            .filter(|it| it != old)
    }
}

fn take_back(survey: &Survey, from: NodeId, old_epoch: u64) -> Result<Vec<Effect>> {
    let (peer, server) = survey.node(from).context("the primary no longer answers")?;
    tracing::warn!(
        "{} was elected without this member's last writes; this member starts as the primary again \
         unless a client has written there since",
        peer.name()
    );
    let member = peer.member.clone();
    let record = Effect::record("the take-back", move |persisted| {
        persisted.roster.insert(from, member.clone());
        persisted.taking_back = Some(TakingBack { from, old_epoch, unknown: Default::default() });
    });
    // The servers still call this node failed, and would soon elect one of its replicas again.
    let mates = survey.members_of(peer.shard().unwrap_or_default()).filter(|mate| !mate.is_me);
    let bars = bar(survey, &mates.filter_map(Peer::id).collect::<Vec<_>>());
    Ok([Effect::PauseIfUnwritten(server.via.clone()), record].into_iter().chain(bars).collect())
}

fn bar(survey: &Survey, replicas: &[NodeId]) -> Vec<Effect> {
    let bars = replicas.iter().filter_map(|id| Effect::bar(survey, *id));
    [Effect::record_left_behind(survey, replicas)].into_iter().chain(bars).collect()
}
