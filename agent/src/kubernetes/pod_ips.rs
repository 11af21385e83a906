//! Asks the API server where the other members are, as cluster DNS keeps an old address for 30 s.
//!
//! Only a sidecar that has just started asks. When all pods move, each of them has one that does.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Once;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use hyper::{Method, StatusCode};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::api::{Account, refused_with};
use super::plan::objects::Pod;
use crate::client::stream::{self, Resolver};
use crate::model::Host;
use crate::pod::PodContext;

const ASKS_FOR: Duration = Duration::from_secs(120);
/// DNS is asked after this, so an API server that is away costs little.
const API_TIMEOUT: Duration = Duration::from_millis(500);
/// A member's server and agent are dialled together, and share one answer.
const ANSWER_HOLDS: Duration = Duration::from_secs(1);

struct PodIps {
    account: Account,
    until: Instant,
    answers: HashMap<String, Mutex<Answer>>,
}

#[derive(Default)]
struct Answer {
    ip: Option<IpAddr>,
    at: Option<Instant>,
}

/// A member of a new cluster does not ask, because no name can lead to an old address yet.
pub fn use_for_peers(pod: PodContext) {
    if !pod.settings.agent.pod_lookup || !pod.state.peek().is_ok_and(|state| state.cluster.formed) {
        return;
    }
    let names = pod.settings.group.other_peers().filter_map(|peer| match &peer.endpoint.host {
        Host::Name(name) => Some((name.clone(), Mutex::default())),
        Host::Ip(_) => None,
    });
    stream::resolve_first_with(PodIps {
        account: Account::of(&pod.settings),
        until: Instant::now() + ASKS_FOR,
        answers: names.collect(),
    });
}

#[async_trait]
impl Resolver for PodIps {
    async fn resolve(&self, name: &str) -> Option<IpAddr> {
        let answer = self.answers.get(name).filter(|_| Instant::now() < self.until)?;
        let mut answer = answer.lock().await;
        if answer.at.is_none_or(|at| at.elapsed() > ANSWER_HOLDS) {
            let ip = timeout(API_TIMEOUT, self.ask(name.split('.').next()?)).await.ok().flatten();
            *answer = Answer { ip, at: Some(Instant::now()) };
        }
        answer.ip
    }
}

impl PodIps {
    async fn ask(&self, pod: &str) -> Option<IpAddr> {
        static WARNING: Once = Once::new();
        match self.account.call::<Pod>(Method::GET, &format!("pods/{pod}"), Value::Null).await {
            Ok(found) => found.status.pod_ip.parse().ok(),
            Err(error) if refused_with(&error) == Some(StatusCode::NOT_FOUND) => None,
            Err(error) => {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "cannot look up the pod {pod}, so DNS is used: {error:#}; `pod_lookup` needs \
                         the RBAC permission `get` on the members' pods"
                    )
                });
                None
            }
        }
    }
}
