//! Asks the Sentinels.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::{TIMEOUT, no_answer};
use crate::model::address::Endpoint;
use crate::pod::PodContext;
use crate::sentinel;
use crate::sentinel::model::{Answer, SentinelView};

pub async fn ask(pod: &PodContext, endpoint: &Endpoint, max_wait: Duration) -> SentinelView {
    let why = match timeout(max_wait, sentinel::observe::view(pod, endpoint)).await {
        Ok(SentinelView { answer: Answer::Silent(why), .. }) => format!("{endpoint} {why}"),
        Ok(view) => return view,
        Err(_) => no_answer(endpoint),
    };
    SentinelView { sentinel: endpoint.clone(), answer: Answer::Silent(why) }
}

/// Whether each of these Sentinels still names `primary`: one small command apiece.
pub async fn still_named(pod: &PodContext, sentinels: &[Endpoint], primary: &Endpoint) -> bool {
    let ask = async |sentinel| {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(pod.settings.group.name.as_deref()?);
        let link = pod.dialer.sentinel(sentinel).await.ok()?;
        let (host, port): (String, u16) = link.call(&command).await.ok()?;
        Some(Endpoint::new(host.parse().ok()?, port))
    };
    let answers = timeout(TIMEOUT / 4, join_all(sentinels.iter().map(ask))).await;
    answers.is_ok_and(|answers| answers.iter().all(|named| named.as_ref() == Some(primary)))
}
