//! Hands a primary's role to one of its replicas, with `CLUSTER FAILOVER`.
//!
//! The servers pause writes, level their offsets and hold the vote themselves, so the agent can die
//! at any point without losing a write.

pub mod candidate;
mod turn;

use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use self::candidate::{Obstacle, candidate, date_elections_no_later};
use self::turn::Turn;
use super::effect::Effect;
use super::{POLL, member_named, stopped};
use crate::cluster::model::{DEFAULT_FAILOVER_TIMEOUT, Peer, Server, Survey};
use crate::model::cluster::NodeId;
use crate::model::{Cause, Decision, Machine, Outcome, Problem, Tick, Unreachable};

const NEWS_DEADLINE: Duration = Duration::from_secs(10);

/// How long a drain retries after an obstacle that looks permanent, before it gives up.
const SECOND_LOOK: Duration = Duration::from_secs(2);

const SLOW_POLL: Duration = Duration::from_millis(400);

pub struct Switchover<'a> {
    mode: Mode<'a>,
    deadline: Instant,
    /// When something other than a lasting obstacle was last seen.
    hopeful_at: Instant,
    may_close_slots: bool,
    turn: Turn,
    /// Undoes the record of an election that never began.
    undo: Option<Effect>,
    moved: Option<Moved>,
}

#[derive(Clone, Copy)]
enum Mode<'a> {
    /// A person asked, and is refused unless the wait is brief.
    Asked { to: Option<&'a str>, expected: Option<&'a str> },
    /// It waits out every temporary obstacle, and ends soon when there is no candidate. The primary
    /// is this pod's server unless another is given.
    Patient(Option<NodeId>),
}

struct Moved {
    old: NodeId,
    new: NodeId,
    until: Option<Instant>,
}

impl<'a> Switchover<'a> {
    pub fn asked(to: Option<&'a str>, expected: Option<&'a str>, now: Instant) -> Self {
        Self { mode: Mode::Asked { to, expected }, ..Self::patient(None, now + NEWS_DEADLINE, now) }
    }

    pub fn patient(primary: Option<NodeId>, deadline: Instant, now: Instant) -> Self {
        Self {
            mode: Mode::Patient(primary),
            deadline,
            hopeful_at: now,
            may_close_slots: false,
            turn: Turn::default(),
            undo: None,
            moved: None,
        }
    }

    fn attempt(
        &mut self,
        survey: &Survey,
        (peer, primary): (&Peer, &Server),
        to: Option<&str>,
        tick: Tick,
    ) -> Decision<Effect, Outcome> {
        if !primary.me().serves_slots() {
            return Decision::end(nothing_to_hand_over());
        }
        let own = |effect| Some(effect).filter(|_| peer.is_me);
        // The sidecar may be dead, and may have missed an election.
        let (at, epoch, history) = (survey.at, primary.me().epoch, primary.replication_id.clone());
        let mut persisted = peer.persisted().cloned().unwrap_or_default();
        let role = Effect::record("the role", move |persisted| {
            persisted.note_role(Some((epoch, &history)), at);
            date_elections_no_later(persisted, at + DEFAULT_FAILOVER_TIMEOUT);
        });
        let role = own(role.applied_to(&mut persisted));
        let (heir_peer, heir) = match candidate(survey, primary, &persisted, to) {
            Ok(found) => found,
            Err(obstacle) => return self.blocked(obstacle, tick).after(role),
        };
        let is_asked = matches!(self.mode, Mode::Asked { .. });
        let has_time = !tick.should_stop && (is_asked || tick.now + NEWS_DEADLINE < self.deadline);
        if let Some(other) = self.turn.awaited(survey, primary, tick.now).filter(|_| has_time) {
            if is_asked {
                self.deadline = tick.now + NEWS_DEADLINE;
            }
            let note = format!("waiting for {} to finish its own switchover", other.name());
            return Decision::again(POLL).after(role).noting(note);
        }
        let timeout = primary.failover_timeout.max(heir.failover_timeout);
        let lost = Problem::new(
            Cause::ElectionLost,
            format!(
                "{} was not elected, and {} is still the primary",
                heir_peer.name(),
                peer.name()
            ),
            "no write was lost; see the replica's log, and try again",
        );
        // The old primary pauses writes for twice the timeout. After that the outcome is certain.
        let max_wait = 2 * timeout + Duration::from_secs(1);
        self.undo = own(Effect::record("that no election began", move |now| {
            (now.term, now.voted_on_at) = (persisted.term.clone(), persisted.voted_on_at);
        }));
        self.moved = Some(Moved { old: primary.id(), new: heir.id(), until: None });
        let effects = [
            role,
            Some(Effect::CheckNoMigration(peer.at(), primary.version)),
            own(Effect::record("the election", move |it| it.note_election(at + timeout))),
            Some(Effect::AskToStand(heir_peer.at())),
            Some(Effect::AwaitDemotion {
                old: peer.at(),
                version: primary.version,
                max_wait,
                lost,
            }),
        ];
        Decision::at_once()
            .after(effects.into_iter().flatten())
            .noting(format!("handing over to {}", heir_peer.name()))
    }

    fn blocked(&mut self, obstacle: Obstacle, tick: Tick) -> Decision<Effect, Outcome> {
        let is_patient = matches!(self.mode, Mode::Patient(_));
        match obstacle {
            Obstacle::Brief(why)
                if is_patient || (tick.now + POLL < self.deadline && !tick.should_stop) =>
            {
                self.wait(why, POLL, tick)
            }
            Obstacle::Slow(why) if is_patient => {
                let close = (self.may_close_slots && why.cause == Cause::OpenSlot)
                    .then_some(Effect::CloseOwnSlots);
                self.wait(why, SLOW_POLL, tick).after(close)
            }
            Obstacle::Lasting(why)
                if is_patient
                    && why.cause != Cause::NoCandidate
                    && tick.now < self.hopeful_at + SECOND_LOOK =>
            {
                Decision::again(POLL)
            }
            Obstacle::Brief(why) | Obstacle::Slow(why) | Obstacle::Lasting(why) => {
                Decision::end(Outcome::Refused(why))
            }
        }
    }

    fn wait(&mut self, why: Problem, pause: Duration, tick: Tick) -> Decision<Effect, Outcome> {
        self.hopeful_at = tick.now + pause;
        if tick.should_stop {
            Decision::end(Outcome::Failed(stopped()))
        } else if tick.now + pause >= self.deadline {
            Decision::end(Outcome::Failed(why))
        } else {
            Decision::again(pause).noting(format!("waiting: {}", why.detail))
        }
    }
}

impl Machine for Switchover<'_> {
    type Seen = Survey;
    type Step = Effect;
    type Verdict = Outcome;

    fn decide(&mut self, seen: Result<Survey>, tick: Tick) -> Result<Decision<Effect, Outcome>> {
        let survey = &seen?;
        if let Some(moved) = &mut self.moved {
            return Ok(moved.confirm(survey, tick.now));
        }
        // This action holds the lock, so nothing else would close this server's open slots.
        self.may_close_slots = survey.own.auto_join && survey.me().is_some_and(|me| !me.paused());
        Ok(match self.mode {
            Mode::Patient(primary) => match primary.map_or(survey.own().ok(), |id| survey.node(id))
            {
                Some(node) => self.attempt(survey, node, None, tick),
                None => self.blocked(unheard(survey, primary), tick),
            },
            Mode::Asked { to, expected } => match check_request(survey, to, expected) {
                Ok(None) => self.attempt(survey, survey.own()?, to, tick),
                Ok(Some(outcome)) => Decision::end(outcome),
                Err(problem) => Decision::end(Outcome::Refused(problem)),
            },
        })
    }

    fn recover(
        &mut self,
        effect: &Effect,
        error: Error,
        rest: &mut Decision<Effect, Outcome>,
        tick: Tick,
    ) -> Result<()> {
        let problem = Problem::from_error(&error, Cause::SwitchoverError, "try again");
        match (effect, &problem.cause) {
            (Effect::CloseOwnSlots, Cause::OpenSlot) => {
                *rest = Decision::end(Outcome::Failed(problem))
            }
            // A failure to close slots or to write the state file must not stop the switchover.
            (Effect::CloseOwnSlots | Effect::Record(_), _) => {}
            (_, cause) => {
                self.moved = None;
                let undo = self.undo.take().filter(|_| matches!(effect, Effect::AskToStand(_)));
                *rest = match (cause, self.mode) {
                    (Cause::OpenSlot, _) => self.blocked(Obstacle::Slow(problem), tick),
                    (Cause::CandidateRefused, _) => self.blocked(Obstacle::Brief(problem), tick),
                    (_, Mode::Patient(_)) => self.wait(problem, SLOW_POLL, tick),
                    _ => Decision::end(Outcome::of(Err(error))),
                }
                .after(undo);
            }
        }
        Ok(())
    }
}

impl Moved {
    /// Waits until all nodes know the new primary, so the old one can redirect clients until then.
    fn confirm(&mut self, survey: &Survey, now: Instant) -> Decision<Effect, Outcome> {
        let (at, is_first) = (survey.at, self.until.is_none());
        let demoted = (is_first && survey.me().and_then(Peer::id) == Some(self.old))
            .then(|| Effect::record("the demotion", move |it| it.note_role(None, at)));
        let knows = |server: &Server| {
            let serves = |id| server.nodes.get(id).map(|node| node.serves_slots());
            serves(self.new) != Some(false) && serves(self.old) != Some(true)
        };
        let all_know = survey.present().all(|(_, server)| knows(server));
        let elected = survey.node(self.new).is_some_and(|(_, server)| server.me().serves_slots());
        let (name, out_of_time) =
            (survey.name_of(self.new), now >= *self.until.get_or_insert(now + NEWS_DEADLINE));
        let decision = if elected && (out_of_time || all_know) {
            Decision::end(Outcome::Done(format!("{name} is now the primary")))
        } else if out_of_time {
            let detail =
                format!("the old primary stepped down, but {name} does not confirm its role");
            Decision::end(Outcome::Failed(Problem::new(
                Cause::Unconfirmed,
                detail,
                "see `status` in its pod",
            )))
        } else {
            Decision::again(POLL)
        };
        decision.after(demoted)
    }
}

/// The outcome of a request that needs no switchover.
fn check_request(
    survey: &Survey,
    to: Option<&str>,
    expected: Option<&str>,
) -> Result<Option<Outcome>, Problem> {
    let (_, server) = survey.own()?;
    expected.map_or(Ok(()), |name| check_expectation(survey, server, name))?;
    let names_me = |name| member_named(survey, name).is_ok_and(|peer| peer.is_me);
    if server.me().flags.primary && to.is_some_and(names_me) {
        return Ok(Some(Outcome::Done("nothing to do: this node is already the primary".into())));
    }
    Ok(to.zip(server.me().primary).map(|(to, primary)| asked_of_a_replica(survey, primary, to)))
}

fn unheard(survey: &Survey, primary: Option<NodeId>) -> Obstacle {
    let problem =
        Problem::new(Cause::ServerAbsent, "the primary does not answer", "see `status` in its pod");
    match survey.me().map(|me| &me.server) {
        Some(Err(Unreachable::Unknown(_))) if primary.is_none() => Obstacle::Brief(problem),
        _ => Obstacle::Lasting(problem),
    }
}

pub fn nothing_to_hand_over() -> Outcome {
    Outcome::Done("nothing to do: this node is not a primary with slots".into())
}

/// Only the primary's own agent can keep a switchover and a slot move apart.
fn asked_of_a_replica(survey: &Survey, primary: NodeId, to: &str) -> Outcome {
    let name = survey.name_of(primary);
    match member_named(survey, to) {
        Ok(target) if target.id() == Some(primary) => {
            Outcome::Done(format!("nothing to do: {name} is already the primary"))
        }
        Ok(_) => Outcome::Refused(Problem::new(
            Cause::NotPrimary,
            format!("this node is a replica of {name}"),
            "run the command in that primary's pod",
        )),
        Err(problem) => Outcome::Refused(problem),
    }
}

fn check_expectation(survey: &Survey, server: &Server, expected: &str) -> Result<(), Problem> {
    let primary = server.me().primary.unwrap_or(server.id());
    if member_named(survey, expected)?.id() == Some(primary) {
        return Ok(());
    }
    Err(Problem::new(
        Cause::StalePrimary,
        format!("this shard's primary is {}, not {expected}", survey.name_of(primary)),
        "look again, and repeat the request if it is still wanted",
    ))
}
