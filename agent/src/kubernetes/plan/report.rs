//! Which label this pod should have, and which changes are worth an Event.

use std::mem;
use std::time::{Duration, Instant};

use crate::health::plan::Health;
use crate::model::advice::effect_on_clients;
use crate::model::status::Status;
use crate::model::{Cause, Endpoint, Group, Info, Member, Role, StableFor};

/// About as long as a readiness probe takes to give up.
const UNFIT_AFTER: Duration = Duration::from_secs(5);
/// The wait for kube-proxy, and one attempt at `FAILOVER`.
const HANDOVER_TAKES: Duration = Duration::from_secs(4);
/// A new primary has confirmed its role and set its label within this time.
const NEW_PRIMARY_LABELS: Duration = Duration::from_millis(700);
/// A reason that passes sooner is part of a normal start.
const NOT_READY_AFTER: Duration = Duration::from_secs(3);
/// After a switchover the old primary follows the new one within this time.
const OLD_PRIMARY_FOLLOWS_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Default)]
pub struct Reporter {
    unfit: StableFor<bool>,
    label: Option<Role>,
    role: StableFor<Option<Role>>,
    left_service_at: Option<Instant>,
    cause: StableFor<Option<Cause>>,
    told_cause: Option<Cause>,
    told_role: Option<Role>,
    /// The primary that the server last followed, and whether its link was up.
    upstream: Option<(Endpoint, bool)>,
    is_primary: StableFor<bool>,
}

impl Event {
    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message }
    }

    fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message }
    }
}

impl Reporter {
    /// The primary Service ignores readiness, so an unfit primary must lose the label. One that
    /// drains keeps it, as it serves until the handover.
    pub fn label(&mut self, health: &Health, now: Instant) -> Option<Role> {
        let is_unfit = health.not_ready.as_ref().is_some_and(|it| it.cause != Cause::Draining);
        let has_lasted = self.unfit.see(is_unfit, now) >= UNFIT_AFTER;
        // Each change of a label can hold kube-proxy up for a second. So around a switchover, the
        // first change is that of the new primary, which goes straight from `replica` to `primary`.
        let role_lasts = self.role.see(health.role, now);
        let has_handed_over =
            health.role == Some(Role::Replica) && role_lasts >= NEW_PRIMARY_LABELS;
        self.left_service_at.take_if(|at| has_handed_over || now - *at >= HANDOVER_TAKES);
        let is_just_promoted = self.label == Some(Role::Replica)
            && health.role.is_none()
            && health.not_ready.is_none()
            && role_lasts < NEW_PRIMARY_LABELS;
        let is_withheld = is_unfit && (has_lasted || self.label != Some(Role::Primary));
        self.label = match health.role {
            _ if self.left_service_at.is_some() => None,
            _ if is_just_promoted => self.label,
            role => role.filter(|role| *role != Role::Primary || !is_withheld),
        };
        self.label
    }

    /// Withholds the label until the handover is over, or must have failed.
    pub fn leave_service(&mut self, now: Instant) {
        self.left_service_at = Some(now);
    }

    pub fn events(&mut self, health: &Health, info: Option<&Info>, now: Instant) -> Vec<Event> {
        let role = health.role.filter(|role| self.told_role.replace(*role) != Some(*role));
        let role =
            role.map(|it| Event::normal("RoleChanged", format!("the role is now {}", it.as_str())));
        let failover = info.and_then(|info| self.failover(info, now));
        [role, failover, self.readiness(health, now)].into_iter().flatten().collect()
    }

    fn failover(&mut self, info: &Info, now: Instant) -> Option<Event> {
        let has_led_for = self.is_primary.see(info.primary().is_none(), now);
        if let Some(primary) = info.primary() {
            // A takeover first detaches the replica, by pointing it at port 1 of its own host.
            let earlier = self.upstream.take().filter(|_| primary.port == 1);
            let old = earlier.map_or(primary, |it| it.0);
            // A standby follows the relay in its own pod, and a cutover is no failover.
            let is_relay = old.host.ip() == Some(std::net::Ipv4Addr::LOCALHOST.into());
            self.upstream = (!is_relay).then(|| (old, info.link_up()));
            return None;
        }
        let (old, was_linked) = self.upstream.as_ref()?;
        if *was_linked && info.replicas().iter().any(|replica| replica.endpoint == *old) {
            self.upstream = None;
        }
        let is_sure = |(_, was_linked): &mut (_, bool)| {
            !*was_linked || has_led_for >= OLD_PRIMARY_FOLLOWS_WITHIN
        };
        let (old, _) = self.upstream.take_if(is_sure)?;
        Some(Event::warning("Failover", format!("this server took over from {old}, which failed")))
    }

    fn readiness(&mut self, health: &Health, now: Instant) -> Option<Event> {
        let cause = health.not_ready.as_ref().map(|problem| problem.cause.clone());
        let is_passing = self.cause.see(cause.clone(), now) < NOT_READY_AFTER && cause.is_some();
        if is_passing || mem::replace(&mut self.told_cause, cause.clone()) == cause {
            return None;
        }
        Some(match &health.not_ready {
            Some(problem) => {
                let clients = effect_on_clients(&problem.cause).map(|it| format!(". {it}"));
                let message =
                    format!("{}: {problem}{}", problem.cause, clients.unwrap_or_default());
                Event {
                    is_warning: problem.cause != Cause::Draining,
                    ..Event::normal("NotReady", message)
                }
            }
            None => Event::normal("Ready", "the server is ready for clients".into()),
        })
    }
}

/// Whether the agent with this status is waiting for `primary` to leave its Service.
pub fn asks_to_leave_service(status: &Status, primary: &Endpoint) -> bool {
    status.state.iter().flat_map(|state| &state.replication.handover).any(|record| {
        record.from.as_ref() == Some(primary)
            && record.left_service.is_some()
            && record.sent.is_none()
    })
}

/// The other pods of this shard. Only names beside this pod's own are sure to be pods here.
pub fn sibling_pods(group: &Group, own_pod: &str) -> Vec<String> {
    let split = |member: &Member| {
        let host = member.endpoint.host.to_string();
        let (pod, domain) = host.split_once('.').unwrap_or((&host, ""));
        (pod.to_owned(), (domain.to_owned(), member.shard.clone()))
    };
    let own = group.me.as_ref().map(split).filter(|(pod, _)| pod == own_pod);
    let others = group.other_peers().map(split);
    others.filter(|(_, at)| own.as_ref().is_some_and(|own| own.1 == *at)).map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Problem;

    fn health(cause: &str) -> Health {
        let not_ready = (!cause.is_empty()).then(|| Problem::new(cause.into(), "", ""));
        Health { dead: None, not_started: None, not_ready, role: Some(Role::Primary), epoch: None }
    }

    #[test]
    fn a_primary_that_has_left_its_service_returns_unless_it_hands_over() {
        let (primary, start) = (health(""), Instant::now());
        let replica = Health { role: Some(Role::Replica), ..health("") };
        let mut reporter = Reporter::default();
        reporter.leave_service(start);
        assert_eq!(reporter.label(&primary, start + HANDOVER_TAKES / 2), None);
        assert_eq!(reporter.label(&primary, start + HANDOVER_TAKES), Some(Role::Primary));

        reporter.leave_service(start);
        assert_eq!(reporter.label(&replica, start), None);
        assert_eq!(reporter.label(&replica, start + NEW_PRIMARY_LABELS), Some(Role::Replica));
    }

    #[test]
    fn a_promoted_replica_keeps_its_label_only_for_a_moment_and_only_while_it_serves() {
        let start = Instant::now();
        for (cause, after, label) in [
            ("", Duration::ZERO, Some(Role::Replica)),
            ("", NEW_PRIMARY_LABELS, None),
            ("server_down", Duration::ZERO, None),
        ] {
            let mut reporter = Reporter::default();
            reporter.label(&Health { role: Some(Role::Replica), ..health("") }, start);
            let unknown = Health { role: None, ..health(cause) };
            reporter.label(&unknown, start);
            assert_eq!(reporter.label(&unknown, start + after), label, "{cause} {after:?}");
        }
    }

    #[test]
    fn a_primary_keeps_its_label_through_a_drain_or_a_blip_only() {
        let (mut reporter, start) = (Reporter::default(), Instant::now());
        for (second, cause, is_labelled) in [
            (0, "anonymous_access", false),
            (1, "", true),
            (2, "too_many_clients", true),
            (8, "too_many_clients", false),
            (9, "", true),
            (10, "draining", true),
            (60, "draining", true),
        ] {
            let label = reporter.label(&health(cause), start + Duration::from_secs(second));
            assert_eq!(label.is_some(), is_labelled, "at {second} s");
        }
    }

    #[test]
    fn a_promotion_is_a_failover_unless_the_old_primary_follows() {
        let follower = "slave0:ip=old,port=1,state=online,offset=1,lag=0";
        for (link, later, is_failover) in
            [("up", follower, false), ("up", "", true), ("down", follower, true)]
        {
            let replica = format!(
                "master_host:old
master_port:1
master_link_status:{link}"
            );
            let (mut reporter, start) = (Reporter::default(), Instant::now());
            let infos = [(0, &*replica), (1, ""), (2, later), (9, later), (10, "")];
            let events = infos.into_iter().flat_map(|(second, text)| {
                let now = start + Duration::from_secs(second);
                reporter.events(&health(""), Some(&Info::parse(text)), now)
            });
            let failovers = events.filter(|it| it.reason == "Failover").count();
            assert_eq!(failovers, usize::from(is_failover), "{link} {later}");
        }
    }

    #[test]
    fn a_failover_names_the_primary_from_before_the_replica_was_detached() {
        let (mut reporter, now) = (Reporter::default(), Instant::now());
        let infos = ["master_host:old\nmaster_port:6379", "master_host:me\nmaster_port:1", ""];
        let event = infos.into_iter().find_map(|it| reporter.failover(&Info::parse(it), now));
        assert_eq!(event.unwrap().message, "this server took over from old:6379, which failed");
    }

    #[test]
    fn siblings_share_the_shard_and_the_domain() {
        let peers = [("a", "p-0.x"), ("a", "p-1.x"), ("b", "q-0.x"), ("a", "p-2.elsewhere")].map(
            |(shard, host)| Member {
                shard: Some(shard.into()),
                endpoint: format!("{host}:1").parse().unwrap(),
                http_port: 2,
            },
        );
        let group = Group { me: Some(peers[0].clone()), peers: peers.into(), ..Group::default() };
        assert_eq!(sibling_pods(&group, "p-0"), ["p-1"]);
        assert!(sibling_pods(&group, "another").is_empty());
    }
}
