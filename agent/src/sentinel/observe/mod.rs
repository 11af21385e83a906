//! Asks Sentinels about a group.

mod survey;

use futures_util::future::{join, join_all};
use redis::{FromRedisValue, Value};

use super::model::{Answer, Fields, Monitor, SentinelView, SentinelViews};
use crate::client::Link;
use crate::model::sentinel::stable_id;
use crate::model::{Endpoint, Fault, FaultKind, Unreachable};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;

pub use self::survey::survey;

pub trait SentinelAccess: PodAccess {
    /// What a Sentinel monitors, and its ID if it tells. Without an address, it is this pod's own.
    async fn ask_sentinel(
        &self,
        sentinel: Option<&Endpoint>,
    ) -> Result<(Answer, Option<String>), Fault>;
    /// The primary that a Sentinel sends clients to.
    async fn named_primary(&self, sentinel: &Endpoint) -> Option<Endpoint>;
}

impl SentinelAccess for PodContext {
    async fn ask_sentinel(
        &self,
        sentinel: Option<&Endpoint>,
    ) -> Result<(Answer, Option<String>), Fault> {
        let link = link(self, sentinel).await?;
        let group = self.settings.group.name.as_deref();
        let (answer, id) =
            join(ask(&link, group), link.text(redis::cmd("SENTINEL").arg("MYID"))).await;
        Ok((answer?, id.ok()))
    }

    async fn named_primary(&self, sentinel: &Endpoint) -> Option<Endpoint> {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(self.settings.group.name.as_deref()?);
        address(self.dialer.sentinel(sentinel).await.ok()?.call(&command).await.ok()?)
    }
}

pub async fn link(pod: &PodContext, sentinel: Option<&Endpoint>) -> Result<Link, Fault> {
    match sentinel {
        Some(endpoint) => pod.dialer.sentinel(endpoint).await,
        None => pod.local().await,
    }
}

/// Asks every listed Sentinel at once.
pub async fn views(pod: &PodContext) -> SentinelViews {
    let asks = pod.settings.group.sentinels.iter().map(|member| view(pod, &member.endpoint));
    SentinelViews(join_all(asks).await)
}

pub async fn view(pod: &impl SentinelAccess, sentinel: &Endpoint) -> SentinelView {
    let listed = || pod.settings().group.sentinels.iter();
    let answer = match pod.ask_sentinel(Some(sentinel)).await {
        Err(fault) => Answer::Silent(fault.into()),
        // One Sentinel that answers for two would count twice towards a majority.
        Ok((answer, id)) => {
            let has_id = |at| id.as_ref().is_some_and(|id| *id == stable_id(pod.settings(), at));
            match listed().map(|it| &it.endpoint).find(|at| *at != sentinel && has_id(at)) {
                None => answer,
                Some(other) => {
                    listed().filter(|it| it.endpoint == *sentinel).for_each(|it| pod.hang_up(it));
                    let why = format!("leads to another Sentinel, {other}");
                    Answer::Silent(Unreachable::Foreign(why))
                }
            }
        }
    };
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

/// Reads the reply to `GET-MASTER-ADDR-BY-NAME`.
fn address(reply: Value) -> Option<Endpoint> {
    let (host, port) = <(String, u16)>::from_redis_value(reply).ok()?;
    Some(Endpoint::new(host.parse().ok()?, port))
}

fn monitor(replies: Vec<Value>) -> Option<Monitor> {
    let [primary, master, replicas, sentinels] = replies.try_into().ok()?;
    Monitor::parse(
        address(primary)?,
        &Fields::from_redis_value(master).ok()?,
        &Vec::from_redis_value(replicas).ok()?,
        &Vec::from_redis_value(sentinels).ok()?,
    )
}
