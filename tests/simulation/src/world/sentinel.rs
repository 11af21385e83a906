//! A Sentinel. Its view of each server is as old as its latest `INFO`, and it does not check the role
//! of the replica that it promotes.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use redis_agent::internals::model::{Endpoint, FaultKind};
use redis_agent::internals::sentinel::model::{Answer, Hello, Instance, Monitor};

use crate::world::{Time, Volume, World};

const DOWN_AFTER: Time = 5000;
const FAILOVER_TIMEOUT: Time = 30_000;
const INFO_PERIOD: Time = 10_000;
const HELLO_PERIOD: Time = 2000;

/// What a Sentinel monitors. It is on the volume, as Sentinel rewrites its file at each change.
#[derive(Clone)]
pub struct Watch {
    pub epoch: u64,
    pub held: bool,
    pub primary: Known,
    pub replicas: Vec<Known>,
    /// The other Sentinels, and when each was last heard.
    pub sentinels: BTreeMap<usize, Time>,
    pub failover: Option<Failover>,
    pub may_fail_over_at: Time,
    hello_at: Time,
}

#[derive(Clone)]
pub struct Known {
    seen: Instance,
    answered_at: Time,
    info_at: Option<Time>,
    role_since: Time,
    link_down_for: Time,
}

#[derive(Clone)]
pub struct Failover {
    epoch: u64,
    began: Time,
    chosen: Option<Endpoint>,
    is_promoted: bool,
}

impl Known {
    fn new(endpoint: Endpoint, says_primary: bool, now: Time) -> Self {
        let seen = Instance {
            endpoint,
            run_id: String::new(),
            down: false,
            disconnected: true,
            says_primary,
            says_hello: false,
            priority: 100,
            follows: None,
            link_up: false,
            offset: 0,
        };
        Self { seen, answered_at: now, info_at: None, role_since: now, link_down_for: 0 }
    }
}

impl Watch {
    pub fn new(primary: Endpoint, now: Time) -> Self {
        let (replicas, sentinels) = Default::default();
        let primary = Known::new(primary, true, now);
        Self {
            epoch: 0,
            held: false,
            primary,
            replicas,
            sentinels,
            failover: None,
            may_fail_over_at: 0,
            hello_at: 0,
        }
    }

    /// Keeps only what the Sentinel's file has. `SENTINEL RESET` also drops the other members.
    pub fn forget(&mut self, members_too: bool, now: Time) {
        self.switch_to(self.primary.seen.endpoint.clone(), now);
        if members_too {
            (self.replicas, self.sentinels) = Default::default();
        }
    }

    /// A hello from the agent.
    pub fn hear(&mut self, hello: &Hello, now: Time) {
        if self.epoch == hello.replaces_epoch && self.failover.is_none() {
            self.epoch += 1;
            self.switch_to(hello.primary.clone(), now);
        }
    }

    pub fn address(&self) -> &Endpoint {
        let promoted =
            self.failover.as_ref().filter(|it| it.is_promoted).and_then(|it| it.chosen.as_ref());
        promoted.unwrap_or(&self.primary.seen.endpoint)
    }

    fn switch_to(&mut self, primary: Endpoint, now: Time) {
        let known = self.replicas.iter().chain([&self.primary]).map(|it| it.seen.endpoint.clone());
        self.replicas =
            known.filter(|it| *it != primary).map(|it| Known::new(it, false, now)).collect();
        (self.primary, self.failover, self.may_fail_over_at) =
            (Known::new(primary, true, now), None, 0);
    }

    fn best_replica(&self, now: Time) -> Option<&Endpoint> {
        let down = self.primary.seen.down;
        let down_for =
            if down { (now - self.primary.answered_at).saturating_sub(DOWN_AFTER) } else { 0 };
        let fit = self.replicas.iter().filter(|it| {
            !it.seen.down
                && !it.seen.disconnected
                && it.seen.priority > 0
                && it
                    .info_at
                    .is_some_and(|at| now - at <= if down { 5000 } else { 3 * INFO_PERIOD })
                && it.link_down_for <= down_for + 10 * DOWN_AFTER
        });
        fit.min_by_key(|it| (it.seen.priority, u64::MAX - it.seen.offset, &it.seen.run_id))
            .map(|it| &it.seen.endpoint)
    }
}

impl World {
    pub fn sentinel_answer(&self, pod: usize) -> Answer {
        let Some(watch) = &self.pods[pod].volume.monitor else { return Answer::NotMonitoring };
        let sentinel = |(other, heard): (&usize, &Time)| Instance {
            run_id: other.to_string(),
            down: self.now() - heard > DOWN_AFTER,
            disconnected: !self.flows(pod, *other),
            says_hello: self.now() - heard < 6000,
            ..Known::new(self.pods[*other].member.endpoint.clone(), false, 0).seen
        };
        let promoted_is_down =
            watch.replicas.iter().any(|it| it.seen.endpoint == *watch.address() && it.seen.down);
        Answer::Monitoring(Box::new(Monitor {
            primary: watch.address().clone(),
            epoch: watch.epoch,
            watched: watch.primary.seen.clone(),
            failover_in_progress: watch.failover.is_some() && !promoted_is_down,
            quorum: 2,
            held: watch.held,
            down_after: Duration::from_millis(DOWN_AFTER),
            failover_timeout: Duration::from_millis(FAILOVER_TIMEOUT),
            replicas: watch.replicas.iter().map(|it| it.seen.clone()).collect(),
            sentinels: watch.sentinels.iter().map(sentinel).collect(),
            addressless_sentinels: 0,
        }))
    }

    /// `SENTINEL FAILOVER`, which asks for no votes.
    pub fn force_failover(&mut self, pod: usize) -> Result<(), FaultKind> {
        let now = self.now();
        let Volume { monitor: Some(watch), sentinel_epoch, .. } = &mut self.pods[pod].volume else {
            return Err(FaultKind::reply("ERR No such master with that name"));
        };
        if watch.failover.is_none() {
            watch
                .best_replica(now)
                .ok_or(FaultKind::reply("NOGOODSLAVE No suitable replica to promote"))?;
            *sentinel_epoch += 1;
            watch.failover = Some(Failover {
                epoch: *sentinel_epoch,
                began: now,
                chosen: None,
                is_promoted: false,
            });
            watch.may_fail_over_at = now + 2 * FAILOVER_TIMEOUT;
        }
        Ok(())
    }

    pub fn sentinel_tick(&mut self, pod: usize) {
        let Some(mut watch) = self.pods[pod].volume.monitor.take() else { return };
        let now = self.now();
        let is_urgent = watch.failover.is_some() || (watch.primary.seen.down && !watch.held);
        for listed in self.look(pod, &mut watch.primary, false) {
            if watch.replicas.iter().all(|known| known.seen.endpoint != listed) {
                watch.replicas.push(Known::new(listed, false, now));
            }
        }
        let Known { seen, role_since, .. } = &mut watch.primary;
        seen.down |= !seen.says_primary && now - *role_since > DOWN_AFTER + 2 * INFO_PERIOD;
        for replica in &mut watch.replicas {
            self.look(pod, replica, is_urgent || replica.link_down_for > 0);
        }
        if now >= watch.hello_at {
            watch.hello_at = now + HELLO_PERIOD;
            self.say_hello(pod, &watch);
        }
        watch
            .sentinels
            .iter_mut()
            .filter(|(other, _)| self.flows(pod, **other))
            .for_each(|(_, heard)| *heard = now);
        match watch.failover.take() {
            Some(failover) => self.carry_on(pod, &mut watch, failover),
            None if watch.primary.seen.down => self.stand(pod, &mut watch),
            None => self.correct_replicas(pod, &mut watch),
        }
        self.pods[pod].volume.monitor = Some(watch);
    }

    /// An open connection outlasts a failure of DNS, and a name that has moved on.
    fn connection(&self, pod: usize, known: &Known) -> Result<usize, FaultKind> {
        let kept = self
            .data_pods()
            .find(|it| self.server(*it).is_some_and(|server| server.run_id == known.seen.run_id));
        kept.filter(|it| !known.seen.disconnected && self.flows(pod, *it))
            .map_or_else(|| self.dial(pod, &known.seen.endpoint), Ok)
    }

    /// A ping, and `INFO` when that is due. Returns the replicas that the server lists.
    fn look(&self, pod: usize, known: &mut Known, is_urgent: bool) -> Vec<Endpoint> {
        let (now, found) = (self.now(), self.connection(pod, known));
        let was_disconnected = mem::replace(&mut known.seen.disconnected, found.is_err());
        // A pause of writes holds back the hello, and all that follows it on that connection.
        let is_held_back =
            |at: &usize| !was_disconnected && self.server(*at).unwrap().paused_until > now;
        let found = found.ok().filter(|at| !is_held_back(at));
        known.answered_at = if found.is_some() { now } else { known.answered_at };
        known.seen.down = now - known.answered_at > DOWN_AFTER;
        let Some(at) = found else { return Vec::new() };
        let (server, period) =
            (self.server(at).unwrap(), if is_urgent { 1000 } else { INFO_PERIOD });
        if !was_disconnected
            && server.run_id == known.seen.run_id
            && known.info_at.is_some_and(|it| now - it < period)
        {
            return Vec::new();
        }
        if known.seen.says_primary != server.upstream.is_none()
            || (server.upstream.is_some() && known.seen.follows != server.upstream)
        {
            known.role_since = now;
        }
        (known.info_at, known.seen.says_primary) = (Some(now), server.upstream.is_none());
        known.seen.run_id.clone_from(&server.run_id);
        known.link_down_for =
            server.down_since.filter(|_| !server.link_up()).map_or(0, |since| now - since);
        if server.upstream.is_some() {
            (known.seen.priority, known.seen.link_up) = (server.priority, server.link_up());
            (known.seen.offset, known.seen.follows) =
                (if server.has_place { server.offset } else { 1 }, server.upstream.clone());
        }
        self.attached(at).map(|(replica, ..)| self.pods[replica].member.endpoint.clone()).collect()
    }

    /// A hello goes to the known Sentinels, and through the servers to any that watch them too.
    fn say_hello(&mut self, pod: usize, watch: &Watch) {
        let (now, own_epoch) = (self.now(), self.pods[pod].volume.sentinel_epoch);
        let connected = |watch: &Watch| {
            let known =
                watch.replicas.iter().chain([&watch.primary]).filter(|it| !it.seen.disconnected);
            known.map(|it| it.seen.run_id.clone()).collect::<Vec<_>>()
        };
        let channels = connected(watch);
        for other in self.data_pods().end..self.pods.len() {
            let (is_awake, is_direct) = (
                self.awake(other).is_ok(),
                watch.sentinels.contains_key(&other) && self.flows(pod, other),
            );
            let Volume { monitor: Some(theirs), sentinel_epoch, .. } = &mut self.pods[other].volume
            else {
                continue;
            };
            if !is_awake || !(is_direct || connected(theirs).iter().any(|it| channels.contains(it)))
            {
                continue;
            }
            theirs.sentinels.entry(pod).or_insert(now);
            *sentinel_epoch = own_epoch.max(*sentinel_epoch);
            if watch.epoch > theirs.epoch {
                theirs.epoch = watch.epoch;
                if theirs.primary.seen.endpoint != *watch.address() {
                    theirs.switch_to(watch.address().clone(), now);
                }
            }
        }
    }

    fn stand(&mut self, pod: usize, watch: &mut Watch) {
        let now = self.now();
        let reached: Vec<_> =
            watch.sentinels.keys().copied().filter(|other| self.flows(pod, *other)).collect();
        let same_primary = |other: &usize| {
            self.pods[*other]
                .volume
                .monitor
                .as_ref()
                .filter(|it| it.primary.seen.endpoint == watch.primary.seen.endpoint)
        };
        let agreed = reached.iter().filter_map(same_primary).any(|it| it.primary.seen.down);
        let voters: Vec<_> =
            reached.iter().copied().filter(|it| same_primary(it).is_some()).collect();
        if watch.held || !agreed || now < watch.may_fail_over_at || self.rng.bool() {
            return;
        }
        self.pods[pod].volume.sentinel_epoch += 1;
        let (epoch, mut votes) = (self.pods[pod].volume.sentinel_epoch, 1);
        watch.may_fail_over_at = now + 2 * FAILOVER_TIMEOUT;
        for voter in voters {
            let Volume { monitor: Some(theirs), sentinel_epoch, .. } = &mut self.pods[voter].volume
            else {
                continue;
            };
            if *sentinel_epoch < epoch {
                (*sentinel_epoch, theirs.may_fail_over_at) = (epoch, now + 2 * FAILOVER_TIMEOUT);
                votes += 1;
            }
        }
        if votes >= 2 {
            watch.failover = Some(Failover { epoch, began: now, chosen: None, is_promoted: false });
        }
    }

    fn carry_on(&mut self, pod: usize, watch: &mut Watch, mut failover: Failover) {
        let now = self.now();
        let Some(chosen) = failover.chosen.clone().or(watch.best_replica(now).cloned()) else {
            return self.note(pod, || "finds no replica to promote".into());
        };
        let known = watch.replicas.iter().find(|it| it.seen.endpoint == chosen).unwrap();
        if failover.chosen.replace(chosen.clone()).is_none() {
            self.note(pod, || format!("promotes {chosen} in epoch {}", failover.epoch));
            if let Ok(server) = self.connection(pod, known) {
                self.replicate_from(server, None);
            }
        } else if failover.is_promoted {
            for replica in watch.replicas.iter().filter(|it| it.seen.endpoint != chosen) {
                if let Ok(server) = self.connection(pod, replica) {
                    self.replicate_from(server, Some(chosen.clone()));
                }
            }
            return watch.switch_to(chosen, now);
        } else if known.seen.says_primary && known.info_at > Some(failover.began) {
            (failover.is_promoted, watch.epoch, watch.hello_at) = (true, failover.epoch, now);
        }
        watch.failover = Some(failover).filter(|it| now - it.began < FAILOVER_TIMEOUT);
    }

    /// Points a second primary, or a replica of another server, at the monitored primary.
    fn correct_replicas(&mut self, pod: usize, watch: &mut Watch) {
        let (now, primary) = (self.now(), &watch.primary.seen);
        for known in watch.replicas.iter_mut().filter(|it| it.info_at == Some(now)) {
            let grace = if known.seen.says_primary { 4 * HELLO_PERIOD } else { FAILOVER_TIMEOUT };
            let strays =
                known.seen.says_primary || known.seen.follows.as_ref() != Some(&primary.endpoint);
            if strays
                && now - known.role_since > grace
                && primary.says_primary
                && !primary.disconnected
                && let Ok(server) = self.connection(pod, known)
            {
                self.note(pod, || format!("repoints {}", known.seen.endpoint));
                self.replicate_from(server, Some(primary.endpoint.clone()));
            }
        }
    }
}
