//! Signs that clients still use an old password.
//!
//! A server does not record which of a user's passwords a login matched. It does tell how old each
//! connection is, and when a login last failed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Value, cmd, from_redis_value};

use crate::client::{Link, stream};
use crate::conf::credentials::{self, DEFAULT_USER};
use crate::model::status::Status;
use crate::model::{Endpoint, Topology};
use crate::pod::PodContext;
use crate::store::clock;

/// An older failure says little about the clients of now.
const RECENT: Duration = Duration::from_secs(600);
/// The sidecar pings the client port, on a connection that is never older than this.
const PORT_CHECK_SECONDS: u64 = 20;
const ADDRESSES_SHOWN: usize = 5;

/// `None` if there is nothing to say, or the server does not answer.
pub async fn describe(pod: &PodContext, status: &Status) -> Option<String> {
    let secrets = &status.secrets;
    let (arrival, rotation) = match pod.settings.topology {
        Topology::Sentinel => {
            (secrets.sentinel_password_arrival, &secrets.sentinel_password_rotation)
        }
        _ => (secrets.password_arrival, &secrets.password_rotation),
    };
    // With a default user from `acl_file`, clients do not use the password that is rotated.
    if status.server.is_none() || credentials::default_is_from_file(&pod.settings) {
        return None;
    }
    let since_arrival = clock::now().since(arrival?.at);
    let link = pod.local().await.ok()?;
    if rotation.is_some() {
        let list = link.text(cmd("CLIENT").arg("LIST")).await.ok()?;
        return Some(of_connections(&older_clients(&list, since_arrival, &members(pod).await)));
    }
    // Before that, the failures may be those of other agents that tried the new password early.
    let since_dropped = since_arrival.checked_sub(pod.settings.auth.password_grace)?;
    let (age, from) = latest_failure(&link).await.filter(|it| it.0 < since_dropped.min(RECENT))?;
    Some(format!(
        "A client at {from} failed to log in {} s ago. It may still use an old password.",
        age.as_secs()
    ))
}

/// The other members, whose agents and servers log in too and change their password themselves.
async fn members(pod: &PodContext) -> Vec<IpAddr> {
    let group = &pod.settings.group;
    let others = group.peers.iter().chain(&group.sentinels).filter(|it| !group.is_me(it));
    let found = join_all(others.map(|member| stream::resolve(&member.endpoint.host))).await;
    found.into_iter().flatten().flatten().collect()
}

/// The address of each application's connection that was opened before the new password came.
fn older_clients(list: &str, since_arrival: Duration, members: &[IpAddr]) -> Vec<IpAddr> {
    let older = |client: &str| {
        // The server rounds both ends of `age` to seconds.
        let age =
            field(client, "age")?.parse().ok().filter(|age| *age > since_arrival.as_secs() + 1)?;
        let is_port_check = field(client, "cmd")? == "ping" && PORT_CHECK_SECONDS > age;
        let ip = address(client).filter(|ip| !members.contains(ip))?;
        (field(client, "user")? == DEFAULT_USER && !is_port_check).then_some(ip)
    };
    list.lines().filter_map(older).collect()
}

fn of_connections(older: &[IpAddr]) -> String {
    let addresses = BTreeSet::from_iter(older);
    let shown: Vec<_> = addresses.iter().take(ADDRESSES_SHOWN).map(ToString::to_string).collect();
    let more = if addresses.len() > shown.len() { " and others" } else { "" };
    let found = match older.len() {
        0 => "No connection to this server is older than the new password.".to_owned(),
        count => format!(
            "Connections to this server that logged in with the old password: {count}, from {}{more}.",
            shown.join(", ")
        ),
    };
    format!("{found} Redis does not record which password newer connections used.")
}

/// How long ago the default user was last refused, and where the client was.
async fn latest_failure(link: &Link) -> Option<(Duration, IpAddr)> {
    let log: Vec<BTreeMap<String, Value>> = link.call(cmd("ACL").arg("LOG")).await.ok()?;
    log.into_iter().find_map(|mut entry| {
        let mut text = |name: &str| from_redis_value::<String>(entry.remove(name)?).ok();
        if text("reason")? != "auth" || text("username")? != DEFAULT_USER {
            return None;
        }
        let age = Duration::try_from_secs_f64(text("age-seconds")?.parse().ok()?).ok()?;
        Some((age, address(&text("client-info")?)?))
    })
}

/// `None` for the agent's own connections, which use the unix socket.
fn address(client: &str) -> Option<IpAddr> {
    field(client, "addr")?.parse::<Endpoint>().ok()?.host.ip()
}

fn field<'a>(client: &'a str, name: &str) -> Option<&'a str> {
    client.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_applications_that_connected_before_the_new_password_count() {
        let list = "\
            id=1 addr=10.0.0.1:1 laddr=10.0.0.9:6379 age=500 cmd=get user=default\n\
            id=2 addr=[fd00::2]:1 age=500 cmd=ping user=default\n\
            id=3 addr=10.0.0.3:1 age=5 cmd=get user=default\n\
            id=4 addr=10.0.0.4:1 age=500 cmd=get user=app\n\
            id=5 addr=10.0.0.5:1 age=500 cmd=info user=default\n\
            id=6 addr=/run/redis.sock:0 age=500 cmd=info user=default\n\
            id=7 addr=127.0.0.1:1 age=14 cmd=ping user=default\n";
        let older = older_clients(list, Duration::from_secs(5), &[[10, 0, 0, 5].into()]);
        assert_eq!(format!("{older:?}"), "[10.0.0.1, fd00::2]");
    }
}
