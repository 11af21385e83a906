//! The writer, and what must hold after every tick and at the end.

use redis_agent::internals::model::state::State;
use redis_agent::internals::model::{Problem, Role};

use crate::world::{Data, Pod, Volume, World};

/// The writes to each shard, and the first promise that was broken.
pub struct Ledger {
    pub shards: Vec<Writes>,
    pub violation: Option<String>,
    /// Under a Lease: the writes that `WAIT 1` confirmed, and that must therefore be served.
    pub confirmed: u128,
    /// A member that alone remembers a later record may be down, so the Lease can mislead.
    pub was_lease_restored: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Writes {
    issued: u32,
    pub acknowledged: u128,
    /// Every member has had these, so no crash excuses the loss of their last copy.
    pub replicated: u128,
    /// The shard's primary has crashed, hung or been cut off, which may lose writes.
    pub has_failed: bool,
    /// A volume was lost, or memory that no volume had a copy of.
    pub has_lost_a_copy: bool,
}

impl Ledger {
    pub fn new(shards: usize) -> Self {
        let shards = vec![Writes::default(); shards];
        Self { shards, violation: None, confirmed: 0, was_lease_restored: false }
    }

    pub fn violate(&mut self, what: String) {
        self.violation.get_or_insert(what);
    }
}

impl World {
    /// One write to each server that a client would take for a primary, and that accepts it.
    pub fn write_everywhere(&mut self) {
        for pod in self.writable() {
            let (server, shard) = (self.server(pod).unwrap(), self.pods[pod].shard);
            let is_chosen = match server.bus {
                Some(_) => self.cluster_ok(pod),
                None if self.setup.has_lease => true,
                None if self.setup.operator.is_some() => self.pods[pod].status.is_labelled,
                None => self.health(pod).is_some_and(|health| health.role == Some(Role::Primary)),
            };
            let writes = &mut self.ledger.shards[shard];
            if is_chosen && writes.issued < u128::BITS {
                let write = 1 << writes.issued;
                (writes.issued, writes.acknowledged) =
                    (writes.issued + 1, writes.acknowledged | write);
                self.write(pod, write);
                if self.setup.has_lease && self.rng.bool() {
                    self.wait_for_one(pod, write);
                }
            }
        }
    }

    /// The servers that would accept a write.
    pub fn writable(&self) -> Vec<usize> {
        let accepts = |pod: &usize| {
            let server = self.server(*pod).unwrap();
            server.loading_until.max(server.paused_until) <= self.now()
                && server.failover.is_none()
                && !self.is_fenced(*pod)
        };
        let primaries =
            self.data_pods().filter(|it| self.is_primary(*it) && self.awake(*it).is_ok());
        primaries.filter(accepts).collect()
    }

    /// `WAIT 1`. The other replicas get the write only with the next tick.
    fn wait_for_one(&mut self, pod: usize, write: u128) {
        let linked =
            self.attached(pod).filter(|(it, server, _)| server.link_up() && self.flows(*it, pod));
        let linked: Vec<_> = linked.map(|it| it.0).collect();
        if let Some(replica) = self.rng.choice(linked) {
            self.catch_up(replica, pod);
            self.ledger.confirmed |= write;
        }
    }

    /// Only one server takes writes, and it holds every write that `WAIT 1` confirmed.
    fn check_lease(&mut self) {
        // A failure while another member is down, has left or has yet to sync may lose any write.
        let is_impaired = |pod: &usize| {
            let Pod { volume, member, .. } = &self.pods[*pod];
            self.server(*pod).is_none()
                || !self.info(*pod).holds_whole_copy(false)
                || volume.state.replication.has_left(&member.endpoint)
                || self.is_troubled_primary(*pod)
        };
        if self.data_pods().filter(is_impaired).count() > 1 {
            self.ledger.confirmed = 0;
        }
        match self.writable()[..] {
            _ if self.ledger.was_lease_restored => {}
            [one, other, ..] => {
                self.ledger.violate(format!("m{one} and m{other} both take writes"))
            }
            [only] if self.ledger.confirmed & !self.held(only).writes != 0 => {
                self.ledger.violate(format!("m{only} takes writes, and lacks a confirmed one"))
            }
            _ => {}
        }
    }

    /// What the pod would serve: its memory, else its files.
    fn held(&self, pod: usize) -> Data {
        self.server(pod).map_or(self.pods[pod].volume.data, |server| server.data)
    }

    fn anywhere(&self, shard: usize) -> u128 {
        let copies = self.data_pods().flat_map(|pod| {
            let volume = &self.pods[pod].volume;
            volume.set_aside.iter().copied().chain([volume.data, self.held(pod)])
        });
        copies.fold(0, |all, copy| all | copy.of(shard))
    }

    /// The writes that only members which have left still hold. Servers and Sentinels may repoint such a
    /// member, and nothing guards its copy.
    fn only_with_leavers(&self, shard: usize) -> u128 {
        let has_left = |pod: &usize| {
            let Pod { volume, member, .. } = &self.pods[*pod];
            !self.is_primary(*pod)
                && (volume.state.cluster.has_left()
                    || volume.state.replication.has_left(&member.endpoint))
        };
        let held = |all, pod| all | self.held(pod).of(shard) | self.pods[pod].volume.data.of(shard);
        self.shard(shard).filter(has_left).fold(0, held)
            & !self.shard(shard).filter(|pod| !has_left(pod)).fold(0, held)
    }

    /// Kills a server, or with `lose` also empties its volume. What only that copy held is excused.
    pub fn destroy(&mut self, pod: usize, lose: impl FnOnce(&mut Volume)) {
        let (shard, before) = (self.pods[pod].shard, self.held(pod));
        let was_primary = self.is_primary(pod) || self.pods[pod].was_primary;
        self.kill_server(pod);
        lose(&mut self.pods[pod].volume);
        if self.setup.has_lease {
            self.check_lease();
        }
        if !self.pods[pod].is_sentinel {
            let (left, after) = (self.anywhere(shard), self.held(pod));
            let is_new = *self.pods[pod].volume.state == State::default();
            let writes = &mut self.ledger.shards[shard];
            writes.has_failed |= was_primary || writes.acknowledged & !left != 0;
            writes.has_lost_a_copy |= before != after || is_new;
            writes.replicated &= left;
            self.ledger.confirmed &= left;
        }
    }

    pub fn crash(&mut self, pod: usize) {
        self.destroy(pod, |_| {});
    }

    pub fn check_promises(&mut self) {
        for shard in 0..self.setup.shards {
            let everywhere =
                self.shard(shard).fold(u128::MAX, |all, pod| all & self.held(pod).of(shard));
            let (anywhere, is_troubled) =
                (self.anywhere(shard), self.shard(shard).any(|pod| self.is_troubled_primary(pod)));
            let unguarded = self.only_with_leavers(shard);
            let writes = &mut self.ledger.shards[shard];
            writes.replicated = (writes.replicated | everywhere) & !unguarded;
            writes.has_failed |= is_troubled;
            let owed = if writes.has_failed { writes.replicated } else { writes.acknowledged };
            if owed & !anywhere != 0 {
                let lost = (owed & !anywhere).count_ones();
                self.ledger.violate(format!(
                    "the last copy of {lost} writes to shard {shard} was overwritten"
                ));
            }
        }
        if self.setup.has_lease {
            self.check_lease();
        }
        for pod in self.data_pods() {
            self.check_fence(pod);
            if self.server(pod).is_some_and(|it| it.emptied)
                && self.health(pod).is_some_and(|it| it.not_ready.is_none())
            {
                self.ledger.violate(format!("m{pod} is ready although a full sync has emptied it"));
            }
        }
    }

    /// A primary that is cut off pauses writes before Sentinel's `down-after` has passed.
    fn check_fence(&mut self, pod: usize) {
        let (now, Pod { faults, sidecar, isolated_since, .. }) = (self.now(), &self.pods[pod]);
        let is_guarded =
            sidecar.as_ref().and_then(|it| it.assessment.succession.as_ref()).is_some();
        let is_alone = |other| other == pod || (!self.flows(pod, other) && !self.flows(other, pod));
        let is_isolated = is_guarded
            && !faults.blocked.is_empty()
            && !faults.is_frozen()
            && self.is_primary(pod)
            && (0..self.pods.len()).all(is_alone);
        let since = is_isolated.then(|| isolated_since.unwrap_or(now));
        self.pods[pod].isolated_since = since;
        let has_rival = || self.data_pods().any(|other| other != pod && self.is_primary(other));
        if since.is_some_and(|since| now - since > 4000)
            && self.server(pod).is_some_and(|it| it.paused_until <= now)
            && has_rival()
        {
            self.ledger.violate(format!("m{pod} is cut off and replaced, and still takes writes"));
        }
    }

    /// Whether it is a primary that those who elect its successor may take for dead.
    fn is_troubled_primary(&self, pod: usize) -> bool {
        let judges = if self.setup.sentinels > 0 {
            self.data_pods().end..self.pods.len()
        } else {
            self.data_pods()
        };
        let cannot_reach = |judge: &usize| {
            self.pods[*judge].faults.blocked.contains(&pod)
                || self.pods[*judge].faults.dns_fails_after.is_some()
        };
        let faults = &self.pods[pod].faults;
        self.is_primary(pod)
            && (faults.is_frozen()
                || faults.stale_ip.is_some()
                || judges.filter(cannot_reach).count() > usize::from(!self.setup.has_lease))
    }

    /// What keeps a shard from being whole, with everything running and no override left.
    pub fn unsettled(&self, shard: usize) -> Option<String> {
        let primaries: Vec<_> = self.shard(shard).filter(|pod| self.is_primary(*pod)).collect();
        let [primary] = primaries[..] else {
            return Some(format!("shard {shard} has {} primaries", primaries.len()));
        };
        let fault_of = |pod: usize| {
            let (server, health) = (self.server(pod)?, self.health(pod)?);
            let state = &self.pods[pod].volume.state;
            let in_place = match pod == primary {
                true => health.role == Some(Role::Primary) && server.paused_until <= self.now(),
                false => {
                    server.link_up()
                        && server.link.as_ref()?.source == primary
                        && server.priority == 100
                }
            };
            let faults = [
                (!in_place || health.not_ready.is_some(), "is not in its place"),
                (
                    self.table(pod).is_some_and(|it| it.nodes.len() != self.pods.len()),
                    "does not know exactly the other nodes",
                ),
                (
                    self.table(pod).is_some_and(|it| it.me().flags.no_failover),
                    "is barred from elections",
                ),
                (
                    server.holds_syncs || state.replication.handover.is_some(),
                    "has a change left unfinished",
                ),
            ];
            Some(faults.into_iter().find_map(|(holds, what)| holds.then_some(what)))
        };
        let watches_it = |pod: usize| {
            let watch = self.pods[pod]
                .volume
                .monitor
                .as_ref()
                .filter(|it| !it.held && it.failover.is_none())?;
            (*watch.address() == self.pods[primary].member.endpoint
                && (watch.replicas.len() + 1 == self.setup.members
                    || self.setup.operator.is_some()))
            .then_some(())
        };
        let of_member =
            |pod| Some(format!("m{pod} {}", fault_of(pod).unwrap_or(Some("is not in its place"))?));
        let misled = (self.data_pods().end..self.pods.len()).any(|pod| watches_it(pod).is_none());
        let is_protected = self.api.lease.record.as_ref().is_some_and(|record| {
            record.protected
                && record.primary == self.pods[primary].member.endpoint
                && record.followers.iter().filter(|it| it.synced).count() + 1 == self.setup.members
        });
        self.shard(shard)
            .find_map(of_member)
            .or((self.setup.has_lease && !is_protected).then(|| "the Lease lacks a member".into()))
            .or(misled.then(|| "a Sentinel does not watch the whole group".into()))
    }

    /// After planned changes alone, the primary serves every write and nothing was set aside.
    pub fn check_nothing_was_lost(&mut self) {
        for pod in self.data_pods().filter(|pod| self.is_primary(*pod)).collect::<Vec<_>>() {
            let (shard, writes) = (self.pods[pod].shard, self.ledger.shards[self.pods[pod].shard]);
            let lacking = (writes.acknowledged & !self.held(pod).of(shard)).count_ones();
            if lacking > 0 && !writes.has_failed {
                self.ledger.violate(format!(
                    "no primary failed, and yet m{pod} lacks {lacking} acknowledged writes"
                ));
            }
        }
    }

    /// The causes that the pods give for not serving.
    pub fn causes(&self) -> Vec<(usize, Problem)> {
        let of = |pod: usize| {
            let gate =
                self.pods[pod].run_dir.as_ref().and_then(|it| it.launch.as_ref()?.problem.clone());
            let troubles =
                self.pods[pod].sidecar.iter().flat_map(|it| it.assessment.troubles.clone());
            gate.into_iter()
                .chain(self.health(pod).and_then(|it| it.not_ready))
                .chain(troubles)
                .map(move |it| (pod, it))
        };
        (0..self.pods.len()).flat_map(of).collect()
    }
}
