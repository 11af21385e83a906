//! Judges this member's role and fitness, and describes the group.

use super::leader::{leader, primaries, term_under, two_primaries};
use super::rejoin::check_follow;
use super::switchover::adoption;
use super::{fence, lease, operator};
use crate::model::status::replication::{MemberReport, MemberState, ReplicationReport};
use crate::model::{Cause, Problem, Role, RoleAssessment};
use crate::replication::model::{Node, Presence, SentinelConsensus, Survey};

/// `owned` is false if an operator owns the topology. Without Sentinel, the server's role counts.
pub fn judge(survey: &Survey, owned: bool) -> RoleAssessment {
    let me = &survey.me;
    let agreed = leader(survey);
    let unwatched = matches!(
        survey.consensus(),
        SentinelConsensus::NoSentinels | SentinelConsensus::Unmonitored
    );
    let operators_word = !owned && (unwatched || survey.discovered);
    // A survey is not atomic, so during a failover it may show both servers as primaries.
    let in_change =
        survey.sentinels.failover_in_progress() || survey.foreign_switchovers().next().is_some();
    let is_agreed = agreed.as_ref().is_ok_and(|primary| survey.is_me(primary));
    let mut assessment = RoleAssessment {
        run_id: me.server().map(|server| server.run_id.clone()).unwrap_or_default(),
        replication: Some(report(survey, agreed.as_ref().ok().copied())),
        awaits_operator: operator::awaits_primary(survey),
        succession: fence::succession(survey),
        ..RoleAssessment::default()
    };
    if !me.is_primary() {
        assessment.confirmed_role = Some(Role::Replica);
    } else if operators_word
        || (is_agreed && (survey.lease().is_none() || lease::report::confirms(survey)))
        || fence::is_irreplaceable(survey)
        || adoption::is_taking_over(survey)
    {
        assessment.confirmed_role = Some(Role::Primary);
    } else if let (true, Ok(primary)) = (owned && !in_change && !is_agreed, &agreed) {
        let detail =
            format!("this server acts as a primary, but the group's is {}", primary.endpoint);
        assessment.unfit = Some(Problem { detail, ..two_primaries([me, primary]) });
    }
    if survey.has_left(me) {
        let cure = "delete the pod, or run `join`";
        assessment.unfit = Some(Problem::new(Cause::Left, "this member has left its group", cure));
    } else if !operators_word || survey.discovered {
        assessment.troubles = troubles(survey, agreed);
    }
    if me.replica().is_some_and(|server| !server.synced) && !assessment.awaits_operator {
        assessment.unfit = assessment.unfit.or_else(|| operator::ordered_start(survey));
    }
    assessment.troubles.extend(survey.has_lease.then(|| lease::report::obstacle(survey)).flatten());
    assessment.troubles.extend(survey.ignored_sentinels.first().map(|why| {
        Problem::new(
            Cause::SentinelSilent,
            format!("a switchover cannot tell the Sentinels, as {why}"),
            "give this pod their password, by `sentinel_password_variable`",
        )
    }));
    assessment
}

fn troubles(survey: &Survey, agreed: Result<&Node, Problem>) -> Vec<Problem> {
    let me = &survey.me;
    let primary = match agreed {
        Ok(primary) => primary,
        Err(problem) => return vec![problem],
    };
    let mut troubles = Vec::new();
    if primaries(survey).count() > 1 {
        troubles.push(two_primaries(primaries(survey)));
    }
    if survey.is_me(primary) {
        let away = survey.members().filter(|node| *node != me && !node.is_linked_to(me));
        let away = super::names(away);
        if !away.is_empty() {
            let cure = "see `status` there; run `leave --member` for one that is gone for good";
            troubles.push(Problem::new(
                Cause::ReplicaMissing,
                format!("these members are not replicating: {away}"),
                cure,
            ));
        }
    } else if !me.follows(primary) {
        troubles.extend(check_follow(survey, me, primary).err());
    }
    troubles
}

fn report(survey: &Survey, primary: Option<&Node>) -> ReplicationReport {
    let views = &survey.sentinels;
    let handover = survey.my_switchover().or(survey.foreign_switchovers().next().map(|(_, it)| it));
    ReplicationReport {
        surveyed_at: survey.at,
        primary: primary.map(|node| node.endpoint.clone()),
        epoch: match primary {
            Some(primary) => term_under(survey, primary).epoch,
            None => survey.me.term().map_or(0, |term| term.epoch),
        },
        priority: survey.me.agent.as_ref().and_then(|agent| agent.priority),
        members: survey.nodes().map(|node| describe(survey, node)).collect(),
        sentinels_listed: views.0.len(),
        sentinels_answering: views.answering(),
        sentinels_agreeing: (views.monitors())
            .filter(|monitor| primary.is_some_and(|node| node.is(&monitor.primary)))
            .count(),
        lease: lease::report::report(survey),
        handover_to: handover.and_then(|handover| handover.to.clone()),
    }
}

fn describe(survey: &Survey, node: &Node) -> MemberReport {
    let server = node.server();
    let state = match &node.presence {
        _ if survey.has_left(node) => MemberState::Left,
        Presence::Silent(_) => MemberState::Silent,
        Presence::Gated => MemberState::Gated,
        Presence::Running(server) if server.is_primary() => MemberState::Primary,
        Presence::Running(server) if server.link_up => MemberState::Replica,
        Presence::Running(server) if server.syncing || server.loading => MemberState::Syncing,
        Presence::Running(_) => MemberState::Unlinked,
    };
    let remarks = [
        (!node.listed, "not in `peers`"),
        (server.is_some() && node.agent.is_none(), "no agent answers"),
        (server.is_some_and(|server| server.priority == Some(0)), "priority 0"),
        (node.is_switching(), "handing over"),
        (node.is_paused(), "paused"),
        (node.is_draining(), "draining"),
    ];
    let mut notes: Vec<_> =
        remarks.iter().filter(|(holds, _)| *holds).map(|(_, it)| it.to_string()).collect();
    notes.extend(node.silence());
    MemberReport {
        endpoint: Some(node.endpoint.clone()),
        state,
        version: node.version,
        follows: server.and_then(|server| server.upstream.clone()),
        offset: server.map(|server| server.offset),
        keys: server.map(|server| server.keys),
        notes,
    }
}
