//! Everything that a Sentinel's agent looks at before it changes anything.

use futures_util::future::{join, join_all};

use super::{SentinelAccess, view};
use crate::model::status::Status;
use crate::model::status::shared::SharedState;
use crate::model::{ActionState, Fault, FaultKind, Info, Member, Role};
use crate::pod::discovery;
use crate::sentinel::model::{DataMember, PeerAgent, SentinelPeer, SentinelView, Survey};

pub async fn survey(pod: &impl SentinelAccess) -> anyhow::Result<Survey> {
    let group = &pod.settings().group;
    let (network, service) = (&pod.settings().network, group.discovery.iter());
    let service = service.flat_map(|it| &it.sentinel_service);
    let found = discovery::ready_pods(pod, service, network.port).await?;
    let my_place = group.sentinels.iter().position(|member| group.is_me(member));
    let listed = group.sentinels.iter().enumerate().filter(|(place, _)| Some(*place) != my_place);
    let listed = listed.map(|(place, member)| (member, my_place.is_none_or(|mine| place < mine)));
    let found = found.iter().map(|it| (it, it.endpoint.host.ip() < network.announce_ip));
    let others = listed.chain(found).map(async |(member, goes_first)| {
        // Ask the agent first: it holds its turn until its step ends, so we see one or the other.
        let agent = peer_agent(pod.agent_status(member).await);
        SentinelPeer { agent, view: view(pod, &member.endpoint).await, goes_first }
    });
    let members = group.peers.iter().map(|member| data_member(pod, member));
    let (others, members) = join(join_all(others), join_all(members)).await;

    let (mut members, states): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let primary_state =
        members.iter().zip(states).find_map(|(member, state)| state.filter(|_| member.is_primary));
    if let Some(state) = primary_state {
        members.retain(|member| member.is_primary || !state.replication.has_left(&member.listed));
    }

    let announce = pod.settings().network.announce.clone();
    let sentinel = pod.settings().own_endpoint().clone();
    let (answer, _) = pod.ask_sentinel(None).await?;
    let departed = pod.state()?.sentinel.departed.clone();
    let me = SentinelPeer {
        view: SentinelView { sentinel, answer },
        agent: Some(PeerAgent { announce: Some(announce), departed, ..PeerAgent::default() }),
        goes_first: false,
    };
    let mut survey = Survey { me, others, members, named_primary_answers: Some(false) };
    if let Some(named) = survey.views().latest().map(|monitor| &monitor.primary) {
        survey.named_primary_answers = match survey.member_at(named) {
            Some(member) => Some(member.is_primary),
            None => match pod.info(Some(named), "replication").await {
                Err(fault) if fault.kind == FaultKind::Auth || fault.says("NOAUTH") => None,
                answer => Some(answer.is_ok_and(|info| is_primary(&info))),
            },
        };
    }
    Ok(survey)
}

async fn data_member(
    pod: &impl SentinelAccess,
    member: &Member,
) -> (DataMember, Option<SharedState>) {
    let (status, info) =
        join(pod.agent_status(member), pod.info(Some(&member.endpoint), "replication")).await;
    let group = &pod.settings().group;
    let foreign = status.as_ref().is_ok_and(|status| {
        let is_another = |it: &Member| group.is_another_member(&member.endpoint, &it.endpoint);
        status.group != group.name || status.member.as_ref().is_some_and(is_another)
    });
    if foreign {
        pod.hang_up(member);
    }
    let info = info.ok().filter(|_| !foreign);
    let state = status.as_ref().ok().and_then(|status| status.state.clone());
    let seen = DataMember {
        listed: member.endpoint.clone(),
        is_primary: info.as_ref().is_some_and(is_primary),
        replicas: info.iter().flat_map(Info::replicas).map(|replica| replica.endpoint).collect(),
        agent: if foreign { None } else { peer_agent(status) },
    };
    (seen, state)
}

fn is_primary(info: &Info) -> bool {
    info.role() == Some(Role::Primary)
}

fn peer_agent(status: Result<Status, Fault>) -> Option<PeerAgent> {
    match status {
        Ok(status) => Some(PeerAgent {
            announce: status.announce,
            busy: status.draining
                || status.action.is_some_and(|action| action.state == ActionState::Running)
                || status.sentinel.is_some_and(|report| report.wants_turn),
            hands_over: status.state.as_ref().is_some_and(|it| it.replication.handover.is_some()),
            has_lease: status.state.as_ref().is_some_and(|it| it.replication.lease.is_some()),
            departed: status.state.map(|state| state.sentinel.departed).unwrap_or_default(),
        }),
        Err(fault) => (fault.kind == FaultKind::Closed).then(PeerAgent::default),
    }
}
