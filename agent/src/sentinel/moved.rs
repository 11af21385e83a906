//! Finds members that a Redis 6.2 Sentinel has lost. It resolves a name only once, so it reports a
//! pod that returns on a new IP as down until the Sentinel restarts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::model::Monitor;
use crate::client::stream;
use crate::model::{Capability, Endpoint, FaultKind, Info};
use crate::pod::PodContext;

/// A Sentinel that has the right address finds a member within a second or two.
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Moved(BTreeMap<Endpoint, Sighting>);

/// A member that is down for the Sentinel, and answers the agent.
struct Sighting {
    addresses: Vec<IpAddr>,
    since: Instant,
    /// The Sentinel's run id at that time. If it has restarted since, another restart won't help.
    run_id: String,
}

impl Moved {
    pub async fn needs_restart(&mut self, pod: &PodContext, info: &Info, own: &Monitor) -> bool {
        if info.version().is_none_or(|version| version.has(Capability::SentinelFollowsNames)) {
            return false;
        }
        let known = own.replicas.iter().chain(&own.sentinels).chain([&own.watched]);
        let lost = known.filter(|member| member.down && member.endpoint.host.ip().is_none());
        let lost: Vec<&Endpoint> = lost.map(|member| &member.endpoint).collect();
        self.0.retain(|endpoint, _| lost.contains(&endpoint));
        let mut due = false;
        for endpoint in lost {
            let Some(addresses) = answers_at(pod, endpoint).await else { continue };
            let same = self.0.remove(endpoint).filter(|earlier| earlier.addresses == addresses);
            let run_id = info.run_id().to_owned();
            let sighting = same.unwrap_or(Sighting { addresses, since: Instant::now(), run_id });
            due |= sighting.run_id == info.run_id() && sighting.since.elapsed() >= TIME_TO_NOTICE;
            self.0.insert(endpoint.clone(), sighting);
        }
        due
    }
}

async fn answers_at(pod: &PodContext, endpoint: &Endpoint) -> Option<Vec<IpAddr>> {
    let addresses = stream::resolve(&endpoint.host).await.ok()?;
    let ping =
        async { pod.dialer.log_in(endpoint, "default", &[]).await?.run(&redis::cmd("PING")).await };
    let answers =
        ping.await.err().is_none_or(|fault| matches!(fault.kind, FaultKind::Reply { .. }));
    answers.then_some(addresses)
}
