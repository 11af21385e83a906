//! Reads the Lease, and the settings and users with which a server keeps to it.

use anyhow::Result;
use futures_util::future::join_all;
use redis::cmd;
use tokio::time::timeout;

use super::{ReplicationAccess, TIMEOUT};
use crate::client::Link;
use crate::conf::credentials::follower_prefix;
use crate::kubernetes;
use crate::model::overrides::{MAX_LAG, MIN_REPLICAS, PING_PERIOD};
use crate::model::{Endpoint, Fault};
use crate::pod::PodContext;
use crate::pod::access::PodAccess;
use crate::replication::model::lease::{Fence, Lease, Login, OwnServer};
use crate::replication::model::{Node, Server, Survey};

pub trait LeaseAccess: ReplicationAccess {
    async fn read_lease(&self) -> Result<Lease>;
    /// The server's `INFO` is read last, so that its offset is later than every cut that shows.
    async fn own_server(&self) -> Result<OwnServer, Fault>;
}

impl LeaseAccess for PodContext {
    async fn read_lease(&self) -> Result<Lease> {
        let (version, record) = kubernetes::lease::read(&self.settings).await?;
        Ok(Lease { version, record })
    }

    async fn own_server(&self) -> Result<OwnServer, Fault> {
        let link = self.local().await?;
        let FollowerUsers { shared, members } =
            FollowerUsers::read(&link, &follower_prefix(&self.settings)).await?;
        let mut values = Vec::new();
        for name in [MIN_REPLICAS, MAX_LAG, PING_PERIOD] {
            values.extend(link.config_get(name).await?.map(|value| (name, value)));
        }
        let hello = cmd("PUBSUB").arg("NUMSUB").arg("__sentinel__:hello").clone();
        let (_, sentinels): (String, u64) = link.call(&hello).await?;
        Ok(OwnServer {
            fence: fence(|name| values.iter().find(|it| it.0 == name).map(|it| it.1.clone())),
            has_stale_user: members.iter().any(|(_, rules)| Some(rules) != shared.as_ref()),
            admitted: members.into_iter().map(|(member, _)| member).collect(),
            has_sentinels: sentinels > 0,
            server: Server::new(&link.info("default").await?),
        })
    }
}

/// The rules of the group's replication user, and of each member's own.
pub struct FollowerUsers {
    pub shared: Option<String>,
    pub members: Vec<(Endpoint, String)>,
}

impl FollowerUsers {
    pub async fn read(link: &Link, prefix: &str) -> Result<Self, Fault> {
        let lines: Vec<Vec<u8>> = link.call(cmd("ACL").arg("LIST")).await?;
        let lines: Vec<_> = lines.iter().map(|line| String::from_utf8_lossy(line)).collect();
        let users = || lines.iter().filter_map(|line| line.strip_prefix("user ")?.split_once(' '));
        let of_member = |(name, rules): (&str, &str)| {
            Some((name.strip_prefix(prefix)?.parse().ok()?, comparable(rules)))
        };
        let mut members: Vec<_> = users().filter_map(of_member).collect();
        members.sort();
        let shared = users().find(|(name, _)| *name == prefix.trim_end_matches(':'));
        Ok(Self { shared: shared.map(|(_, rules)| comparable(rules)), members })
    }
}

/// Versions add flags of their own to a user that is reset, and passwords come in any order.
fn comparable(rules: &str) -> String {
    let (mut passwords, others): (Vec<_>, Vec<_>) = rules
        .split(' ')
        .filter(|rule| !rule.ends_with("sanitize-payload"))
        .partition(|rule| rule.starts_with('#'));
    passwords.sort_unstable();
    [others, passwords].concat().join(" ")
}

/// What the user's own config asks for.
pub fn configured_fence(pod: &impl PodAccess) -> Fence {
    fence(|name| pod.configured(name))
}

fn fence(value: impl Fn(&str) -> Option<String>) -> Fence {
    let number = |name, default| value(name).and_then(|it| it.parse().ok()).unwrap_or(default);
    let usual = Fence::default();
    Fence {
        min_replicas: number(MIN_REPLICAS, usual.min_replicas),
        max_lag: number(MAX_LAG, usual.max_lag),
        ping_period: number(PING_PERIOD, usual.ping_period),
    }
}

pub async fn logins(pod: &impl PodAccess, survey: &Survey) -> Vec<(Endpoint, Login)> {
    let prefix = follower_prefix(pod.settings());
    let ask = async |node: &Node| {
        let server = Some(&node.endpoint).filter(|_| !survey.is_me(node));
        let user = timeout(TIMEOUT, pod.config_get(server, "masteruser")).await.ok()?.ok()??;
        Some((node.endpoint.clone(), Login::of(&user, &prefix, &node.endpoint)))
    };
    let running = survey.nodes().filter(|node| node.listed && node.server().is_some());
    join_all(running.map(ask)).await.into_iter().flatten().collect()
}
