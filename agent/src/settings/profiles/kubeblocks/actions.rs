//! The parameters of a lifecycle action, which arrive as variables.

use crate::model::{Endpoint, Member, Request, Settings, Topology};
use crate::settings::machine::Machine;

/// Whether this process is a child of kbagent, the container that runs the operator's actions.
pub fn is_called_by_operator(machine: &Machine) -> bool {
    machine.variable("KB_AGENT_ACTION").is_some()
}

/// Fills in what the command line left out. An error says why there is nothing to do.
pub fn complete(
    machine: &Machine,
    settings: &Settings,
    request: Request,
) -> Result<Request, String> {
    let get = |name: &str| machine.variable(name).map(str::to_owned);
    let group = &settings.group;
    let mut members = group.peers.clone();
    // By the time a pod is told to leave, the lists may have dropped it already.
    if settings.topology != Topology::Sentinel
        && let Some(me) = &group.me
    {
        let leaver = get("KB_LEAVE_MEMBER_POD_FQDN").and_then(|name| name.parse().ok());
        let leaver = leaver
            .map(|host| Member { endpoint: Endpoint::new(host, me.endpoint.port), ..me.clone() });
        for member in leaver.into_iter().chain([me.clone()]) {
            if !members.iter().any(|listed| listed.endpoint == member.endpoint) {
                members.push(member);
            }
        }
    }
    let list: Vec<String> = members.iter().map(Member::entry).collect();
    let list = Some(list.join(",")).filter(|list| !list.is_empty());
    Ok(match request {
        Request::Join { member, peers } => Request::Join {
            member: member.or(get("KB_JOIN_MEMBER_POD_FQDN")),
            peers: peers.or(list),
        },
        Request::Leave { member, shard, peers } => {
            let prefix = format!("{}-", get("CLUSTER_NAME").unwrap_or_default());
            // Never strip the name to nothing: with no shard named, this pod itself would leave.
            let short = |full: String| {
                full.strip_prefix(&prefix).filter(|it| !it.is_empty()).unwrap_or(&full).to_owned()
            };
            let shard = shard.or(get("KB_REMOVE_SHARD_NAME").map(short));
            let member = member.or(get("KB_LEAVE_MEMBER_POD_FQDN"));
            // preTerminate runs when the whole Cluster is deleted, too.
            let is_terminating = get("KB_CLUSTER_COMPONENT_DELETING_LIST").is_some();
            let shard = match get("KB_CLUSTER_COMPONENT_IS_SCALING_IN").as_deref() {
                _ if !is_terminating || shard.is_some() || member.is_some() => shard,
                Some("true") => group.me.as_ref().and_then(|me| me.shard.clone()),
                _ => return Err("nothing to do: the whole Cluster is being deleted".into()),
            };
            Request::Leave { member, shard, peers: peers.or(list) }
        }
        Request::Switchover { to, expect_primary, peers } => {
            // The operator requests a switchover before it updates any pod. Its role label may lag,
            // so the agent checks the server's own role, and does nothing on a replica.
            let to =
                to.or(get("KB_SWITCHOVER_CANDIDATE_FQDN")).or(get("KB_SWITCHOVER_CANDIDATE_NAME"));
            let shard = group.me.as_ref().and_then(|me| me.shard.as_ref());
            if to.is_none() && !group.other_peers().any(|peer| peer.shard.as_ref() == shard) {
                return Err("nothing to do: there is no other pod to hand over to".into());
            }
            Request::Switchover { to, expect_primary, peers: peers.or(list) }
        }
        other => other,
    })
}

/// The words of an accountProvision statement. A password stays one word, whatever it holds.
pub fn account_statement(machine: &Machine) -> Option<Vec<String>> {
    let value = |name: &str| machine.variables.get(name).map_or("", String::as_str);
    // Substitute in one pass, so that the password cannot end up in the name, which is printed.
    let fill = |word: &str| {
        let named = |part: &str| part.replace("${KB_ACCOUNT_NAME}", value("KB_ACCOUNT_NAME"));
        let parts: Vec<_> = word.split("${KB_ACCOUNT_PASSWORD}").map(named).collect();
        parts.join(value("KB_ACCOUNT_PASSWORD"))
    };
    Some(machine.variable("KB_ACCOUNT_STATEMENT")?.split_whitespace().map(fill).collect())
}
