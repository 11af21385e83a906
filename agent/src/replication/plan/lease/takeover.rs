//! Carries a takeover out: claim the record, stop the followers, wait out the fence, promote.

use std::time::{Duration, Instant};

use super::choice::{Choice, choose, has_stopped};
use super::gate::term_as_chosen;
use super::look::Look;
use super::{copy_name, has_chosen, holder};
use crate::model::state::lease::LeaseRecord;
use crate::model::{StableFor, Unreachable};
use crate::replication::model::lease::Login;
use crate::replication::model::{Node, Presence, Server, Step, Survey};

/// A takeover that was called off has stopped the followers, and they need time to connect again.
const AFTER_A_FALSE_ALARM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Takeover {
    /// Since when this replica's offset has not moved.
    pub offset: StableFor<u64>,
    /// Since when no primary has run.
    pub leaderless: StableFor<()>,
    pub claim_seen_at: Option<Instant>,
    /// Since when these runs of the followers have been stopped, under this revision of the record.
    stopped: StableFor<(u64, Vec<String>)>,
    /// The previous look ended by stopping every follower.
    pub has_stopped_all: bool,
}

impl Takeover {
    /// A primary runs.
    pub fn end(&mut self) {
        self.leaderless.end();
        self.stopped.end();
    }

    /// The next steps while no primary runs. Only the member that would win takes any.
    pub fn next(
        &mut self,
        look: &Look,
        survey: &Survey,
        record: Option<&LeaseRecord>,
    ) -> Vec<Step> {
        let (me, now) = (&survey.me, look.now);
        let has_stopped_all = std::mem::take(&mut self.has_stopped_all);
        if let Some(record) = record.filter(|record| has_chosen(survey, record, me)) {
            return promote(survey, record);
        }
        let is_starting = |record: &LeaseRecord| {
            holder(survey, record)
                .is_some_and(|it| it.agent.is_some() && has_chosen(survey, record, it))
        };
        let choice = choose(survey, record).ok().filter(|_| !record.is_some_and(is_starting));
        let Some(Choice { winner, to_stop, wait }) = choice.filter(|it| !it.winner.is_draining())
        else {
            self.stopped.end();
            return Vec::new();
        };
        let is_claimed = record.is_some_and(|it| it.claimed_by.is_some());
        if !survey.is_me(winner) || !(is_claimed || self.has_given_up(look, survey, record)) {
            self.stopped.end();
            return Vec::new();
        }
        let is_running = |node: &&&Node| {
            look.view.login(&node.endpoint) != Some(Login::Locked)
                || node.server().is_some_and(|it| it.link_up || it.syncing)
        };
        let lock =
            |node: &&Node| Step::SetLogin { server: node.endpoint.clone(), login: Login::Locked };
        let claim = record.filter(|_| !is_claimed && !to_stop.is_empty());
        let claim = claim.map(|it| {
            look.write(LeaseRecord { claimed_by: Some(me.endpoint.clone()), ..it.clone() })
        });
        let steps: Vec<_> =
            claim.into_iter().chain(to_stop.iter().filter(is_running).map(lock)).collect();
        if !steps.is_empty() {
            self.stopped.end();
            self.has_stopped_all = true;
            return steps;
        }
        let key = (
            record.map_or(0, |it| it.revision),
            to_stop.iter().map(|it| copy_name(it)).collect::<Vec<_>>(),
        );
        if has_stopped_all {
            self.stopped.see(key.clone(), look.began);
        }
        if self.stopped.see(key, now) < wait {
            return Vec::new();
        }
        let epoch = survey.nodes().map(Node::epoch).chain(survey.lease().map(|it| it.epoch)).max();
        let chosen = LeaseRecord::new(
            me.endpoint.clone(),
            epoch.unwrap_or(0).saturating_add(1),
            copy_name(me),
        );
        let promotion = promote(survey, &chosen);
        [look.write(chosen)].into_iter().chain(promotion).collect()
    }

    /// Whether the recorded primary is known to be down, or has been silent for long enough.
    fn has_given_up(&self, look: &Look, survey: &Survey, record: Option<&LeaseRecord>) -> bool {
        let (now, down_after) = (look.now, look.local.down_after());
        let Some(holder) = record.and_then(|it| holder(survey, it)) else { return true };
        let is_heard = |node: &Node| {
            node.is_linked_to(holder) && node.server().is_some_and(Server::hears_primary)
        };
        let unheard_for = match survey.me.replica() {
            Some(server) if server.link_up && holder.server().is_none() => {
                self.offset.of(&server.offset, now)
            }
            _ => self.leaderless.of(&(), now),
        };
        has_stopped(holder)
            || (unheard_for >= Some(down_after)
                && (holder.server().is_some() || !survey.others.iter().any(is_heard))
                && self.claim_seen_at.is_none_or(|at| now - at > AFTER_A_FALSE_ALARM))
    }
}

/// Only a sidecar that reaches the Lease can unlock followers that were stopped. Without one, a
/// primary that answers again would stay fenced, so the takeover goes on as if it were silent.
pub fn give_up_on_helpless_holder(survey: &mut Survey, record: &LeaseRecord) {
    let is_helpless = |node: &&mut Node| {
        node.is(&record.primary)
            && node.is_primary()
            && node.lease().is_none_or(|it| it.fault.is_some())
    };
    if let Some(holder) =
        survey.others.iter_mut().find(is_helpless).filter(|_| record.claimed_by.is_some())
    {
        holder.presence = Presence::Silent(Unreachable::Unknown("cannot reach the Lease".into()));
    }
}

/// A gate opens by itself once it finds the record.
fn promote(survey: &Survey, record: &LeaseRecord) -> Vec<Step> {
    let server = survey.me.endpoint.clone();
    let steps = [Step::Record(term_as_chosen(survey, record)), Step::Promote { server }];
    steps.into_iter().filter(|_| survey.me.server().is_some()).collect()
}
