//! Finds the other pods through headless Services, where no setting lists them.
//!
//! Such a Service names only ready pods, and DNS may be half a minute behind. So a pod that is
//! missing from the answer may well be running.

use super::access::PodAccess;
use crate::model::status::Status;
use crate::model::{Endpoint, Fault, FaultKind, Host, Member};

/// The ready pods of `services` other than this one, by address. A Service with none has no name.
pub async fn ready_pods(
    pod: &impl PodAccess,
    services: impl IntoIterator<Item = &Host>,
    port: u16,
) -> Result<Vec<Member>, Fault> {
    let (network, mut addresses) = (&pod.settings().network, Vec::new());
    for service in services {
        match pod.resolve(service).await {
            Ok(found) => addresses.extend(found),
            Err(FaultKind::NoSuchName) => {}
            Err(fault) => return Err(Fault::new(service.to_string(), fault)),
        }
    }
    addresses.retain(|ip| Some(*ip) != network.announce_ip);
    addresses.sort_unstable();
    addresses.dedup();
    let endpoints = addresses.into_iter().map(|ip| Endpoint::new(Host::Ip(ip), port));
    let http_port = network.http_port;
    Ok(endpoints.map(|endpoint| Member { shard: None, endpoint, http_port }).collect())
}

/// Whether this answer is from a pod of another installation, which has taken over an address.
pub fn is_foreign(pod: &impl PodAccess, status: &Status) -> bool {
    let named = pod.settings().group.discovery.as_ref().zip(status.pod_host.as_ref());
    named.is_some_and(|(discovery, name)| !discovery.includes(name))
}
