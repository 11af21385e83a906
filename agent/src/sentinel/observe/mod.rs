//! Asks Sentinels about a group.

mod survey;

use futures_util::future::{join, join_all};
use redis::{FromRedisValue, Value};

pub use self::survey::survey;
use super::model::{Answer, Fields, Monitor, SentinelView, SentinelViews};
use crate::client::{Fault, FaultKind, Link};
use crate::model::address::Endpoint;
use crate::model::sentinel::stable_id;
use crate::pod::PodContext;

/// Asks every listed Sentinel at once.
pub async fn views(pod: &PodContext) -> SentinelViews {
    let asks = pod.settings.group.sentinels.iter().map(|member| view(pod, &member.endpoint));
    SentinelViews(join_all(asks).await)
}

pub async fn view(pod: &PodContext, sentinel: &Endpoint) -> SentinelView {
    let group = pod.settings.group.name.as_deref();
    let ask = async {
        let link = pod.dialer.sentinel(sentinel).await?;
        let (answer, id) =
            join(ask(&link, group), link.text(redis::cmd("SENTINEL").arg("MYID"))).await;
        // One Sentinel that answers for two would count twice towards a majority.
        let listed = || pod.settings.group.sentinels.iter();
        let has_id = |at| id.as_ref().is_ok_and(|id| *id == stable_id(&pod.settings, at));
        match listed().map(|it| &it.endpoint).find(|at| *at != sentinel && has_id(at)) {
            Some(other) => {
                listed()
                    .filter(|it| it.endpoint == *sentinel)
                    .for_each(|it| pod.dialer.hang_up(it));
                Ok(Answer::Silent(format!("leads to another Sentinel, {other}")))
            }
            None => answer,
        }
    };
    let answer = ask.await.unwrap_or_else(|fault| Answer::Silent(fault.kind.to_string()));
    SentinelView { sentinel: sentinel.clone(), answer }
}

/// With no `group`, it asks about the first that the Sentinel monitors.
pub async fn ask(link: &Link, group: Option<&str>) -> Result<Answer, Fault> {
    let Some(group) = group_name(link, group).await? else { return Ok(Answer::NotMonitoring) };
    let mut questions = redis::pipe();
    for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "SENTINELS"] {
        questions.cmd("SENTINEL").arg(question).arg(&group);
    }
    match link.pipeline::<Value>(&questions).await?.into_iter().collect() {
        Ok(replies) => match monitor(replies) {
            Some(monitor) => Ok(Answer::Monitoring(Box::new(monitor))),
            None => Err(Fault::new("the Sentinel", FaultKind::Malformed("not a monitor".into()))),
        },
        Err::<_, Fault>(fault) if fault.says("No such") => Ok(Answer::NotMonitoring),
        Err(fault) => Err(fault),
    }
}

/// `group`, else the first in the alphabet that this Sentinel monitors.
pub async fn group_name(link: &Link, group: Option<&str>) -> Result<Option<String>, Fault> {
    if let Some(group) = group {
        return Ok(Some(group.to_owned()));
    }
    let monitors: Vec<Fields> = link.call(redis::cmd("SENTINEL").arg("MASTERS")).await?;
    Ok(monitors.into_iter().filter_map(|mut fields| fields.remove("name")).min())
}

fn monitor(replies: Vec<Value>) -> Option<Monitor> {
    let [address, master, replicas, sentinels] = replies.try_into().ok()?;
    let (host, port) = <(String, u16)>::from_redis_value(address).ok()?;
    Monitor::parse(
        Endpoint::new(host.parse().ok()?, port),
        &Fields::from_redis_value(master).ok()?,
        &Vec::from_redis_value(replicas).ok()?,
        &Vec::from_redis_value(sentinels).ok()?,
    )
}
