//! Everything that a Sentinel's agent looks at before it changes anything.

use futures_util::future::{join, join_all};

use super::{ask, view};
use crate::client::{Fault, FaultKind};
use crate::model::action::ActionState;
use crate::model::address::Endpoint;
use crate::model::info::{Info, Role};
use crate::model::settings::Member;
use crate::model::state::State;
use crate::model::status::Status;
use crate::pod::PodContext;
use crate::sentinel::model::{DataMember, PeerAgent, SentinelPeer, SentinelView, Survey};

pub async fn survey(pod: &PodContext) -> anyhow::Result<Survey> {
    let group = &pod.settings.group;
    let my_place = group.sentinels.iter().position(|member| group.is_me(member));
    let others = group.sentinels.iter().enumerate().filter(|(place, _)| Some(*place) != my_place);
    let others = others.map(async |(place, member)| {
        // An agent gives up its turn after its step, so this order shows the one or the other.
        let agent = says(pod.dialer.agent_status(member).await);
        let goes_first = my_place.is_none_or(|mine| place < mine);
        SentinelPeer { agent, view: view(pod, &member.endpoint).await, goes_first }
    });
    let members = group.peers.iter().map(|member| data_member(pod, member));
    let (others, members) = join(join_all(others), join_all(members)).await;

    let (mut members, states): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let primarys =
        members.iter().zip(states).find_map(|(member, state)| state.filter(|_| member.is_primary));
    if let Some(state) = primarys {
        members.retain(|member| member.is_primary || !state.replication.has_left(&member.listed));
    }

    let announce = pod.settings.network.announce.clone();
    let sentinel = group.me.as_ref().map_or(&announce, |me| &me.endpoint).clone();
    let answer = ask(&pod.local().await?, group.name.as_deref()).await?;
    let departed = pod.state.read()?.sentinel.departed;
    let me = SentinelPeer {
        view: SentinelView { sentinel, answer },
        agent: Some(PeerAgent { announce: Some(announce), departed, ..PeerAgent::default() }),
        goes_first: false,
    };
    let mut survey = Survey { me, others, members, named_primary_answers: Some(false) };
    if let Some(named) = survey.views().latest().map(|monitor| &monitor.primary) {
        survey.named_primary_answers = match survey.member_at(named) {
            Some(member) => Some(member.is_primary),
            None => match replication(pod, named).await {
                Err(fault) if fault.kind == FaultKind::Auth || fault.says("NOAUTH") => None,
                answer => Some(answer.is_ok_and(|info| is_primary(&info))),
            },
        };
    }
    Ok(survey)
}

async fn data_member(pod: &PodContext, member: &Member) -> (DataMember, Option<State>) {
    let (status, info) =
        join(pod.dialer.agent_status(member), replication(pod, &member.endpoint)).await;
    let group = &pod.settings.group;
    let foreign = status.as_ref().is_ok_and(|status| {
        let is_another = |it: &Member| group.is_another_member(&member.endpoint, &it.endpoint);
        status.group != group.name || status.member.as_ref().is_some_and(is_another)
    });
    if foreign {
        pod.dialer.hang_up(member);
    }
    let info = info.ok().filter(|_| !foreign);
    let state = status.as_ref().ok().and_then(|status| status.state.clone());
    let seen = DataMember {
        listed: member.endpoint.clone(),
        is_primary: info.as_ref().is_some_and(is_primary),
        replicas: info.iter().flat_map(Info::replicas).map(|replica| replica.endpoint).collect(),
        agent: if foreign { None } else { says(status) },
    };
    (seen, state)
}

async fn replication(pod: &PodContext, endpoint: &Endpoint) -> Result<Info, Fault> {
    pod.dialer.peer(endpoint).await?.info("replication").await
}

fn is_primary(info: &Info) -> bool {
    info.role() == Some(Role::Primary)
}

fn says(status: Result<Status, Fault>) -> Option<PeerAgent> {
    match status {
        Ok(status) => Some(PeerAgent {
            announce: status.announce,
            busy: status.draining
                || status.action.is_some_and(|action| action.state == ActionState::Running)
                || status.sentinel.is_some_and(|report| report.wants_turn),
            hands_over: status.state.as_ref().is_some_and(|it| it.replication.handover.is_some()),
            departed: status.state.map(|state| state.sentinel.departed).unwrap_or_default(),
        }),
        Err(fault) => (fault.kind == FaultKind::Closed).then(PeerAgent::default),
    }
}
