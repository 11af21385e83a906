//! The group as one table: what each member's agent says, and what this pod sees of it.

use crate::cli::print::{WIDTH, table, wrapped};
use crate::model::status::cluster::NodeHealth;
use crate::model::status::replication::MemberState;
use crate::model::status::{MemberSummary, Status};
use crate::model::{Endpoint, Host, Role, ServerVersion};

/// A table that is too wide loses columns from the right.
const HEADER: [&str; 8] =
    ["MEMBER", "SHARD", "ROLE", "READY", "KEYS", "LAG", "VERSION", "CERT EXPIRES"];
const ALWAYS_SHOWN: usize = 4;

pub struct Members(Vec<Row>);

#[derive(Default)]
struct Row {
    address: String,
    is_own: bool,
    shard: Option<String>,
    role: Option<Role>,
    ready: Option<bool>,
    keys: Option<u64>,
    lag: Option<u64>,
    version: Option<ServerVersion>,
    expiry: Option<String>,
    notes: Vec<String>,
}

impl Members {
    pub fn new(status: &Status, agents: &[MemberSummary]) -> Self {
        let mut members = Self(agents.iter().map(|agent| Row::new(agent, agents)).collect());
        members.add_replication(status);
        members.add_cluster(status);
        let own = status.member.as_ref().map(|me| me.endpoint.to_string());
        members.0.iter_mut().for_each(|row| row.is_own |= Some(&row.address) == own.as_ref());
        members
    }

    fn row(&mut self, address: String) -> &mut Row {
        let place = self.0.iter().position(|row| row.address == address).unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push(Row { address, ..Row::default() });
        }
        &mut self.0[place]
    }

    fn add_replication(&mut self, status: &Status) {
        let Some(report) = &status.replication else { return };
        let primary = report.members.iter().find(|it| it.endpoint == report.primary);
        for member in &report.members {
            let Some(endpoint) = &member.endpoint else { continue };
            let row = self.row(endpoint.to_string());
            let (role, note) = match member.state {
                MemberState::Primary => (Some(Role::Primary), None),
                MemberState::Replica => (Some(Role::Replica), None),
                MemberState::Syncing => (Some(Role::Replica), Some("syncing")),
                MemberState::Unlinked => (Some(Role::Replica), Some("replication link down")),
                MemberState::Gated => (None, Some("waiting at the start gate")),
                MemberState::Left => (None, Some("has left the group")),
                MemberState::Silent => (None, Some("server silent")),
            };
            let offsets = primary.and_then(|it| it.offset).zip(member.offset);
            let offsets = offsets.filter(|_| member.state == MemberState::Replica);
            row.lag = row.lag.or(offsets.map(|(ahead, own)| ahead.saturating_sub(own)));
            (row.role, row.keys) = (row.role.or(role), row.keys.or(member.keys));
            row.version = row.version.or(member.version);
            let stray = member.follows.as_ref().filter(|it| Some(*it) != report.primary.as_ref());
            let notes = note.map(String::from).into_iter().chain(member.notes.iter().cloned());
            row.add_notes(notes.chain(stray.map(|it| format!("follows {it}"))));
        }
    }

    fn add_cluster(&mut self, status: &Status) {
        let Some(report) = &status.cluster else { return };
        let mut seen = Vec::new();
        for (shard, node) in
            report.shards.iter().flat_map(|it| it.nodes.iter().map(move |n| (it, n)))
        {
            // A member that lost its volume is known under two IDs for a while.
            let id = node.id.as_ref().map_or("?", |id| id.short());
            let is_second = seen.contains(&&node.member);
            seen.push(&node.member);
            let row = self.row(if is_second { format!("node {id}") } else { node.member.clone() });
            row.shard.get_or_insert_with(|| shard.label());
            row.role = row.role.or(node.role);
            row.is_own |= node.id == report.node;
            if node.health != NodeHealth::Ok {
                row.add_notes([format!("the cluster sees node {id} as {}", node.health.as_str())]);
            }
        }
    }

    /// Replaces each member's address with its pod's name, unless two members share that name.
    pub fn shorten(&self, text: &str) -> String {
        let names: Vec<_> = self.0.iter().filter_map(|row| Some((row, row.pod_name()?))).collect();
        let is_unique = |name: &String| names.iter().filter(|it| it.1 == *name).count() == 1;
        let unique = names.iter().filter(|(_, name)| is_unique(name));
        unique.fold(text.to_owned(), |text, (row, name)| {
            // Another port, such as the agent's, stays. So does a bare name, as in a certificate.
            let host = row.address.rsplit_once(':').map_or(&*row.address, |(host, _)| host);
            text.replace(&row.address, name).replace(&format!("{host}:"), &format!("{name}:"))
        })
    }

    pub fn table(&self) -> Option<String> {
        let cells: Vec<_> =
            self.0.iter().map(|row| row.cells(self.shorten(&row.address))).collect();
        let is_used = |column: &usize| cells.iter().any(|row| row[*column].is_some());
        let mut columns: Vec<usize> = (0..HEADER.len()).filter(is_used).collect();
        loop {
            let header = columns.iter().map(|&column| HEADER[column].to_owned()).collect();
            let row = |row: &[Option<String>; 8]| -> Vec<String> {
                columns.iter().map(|&it| row[it].clone().unwrap_or_else(|| "-".into())).collect()
            };
            let text =
                table(&[header].into_iter().chain(cells.iter().map(row)).collect::<Vec<_>>());
            let fits = text.lines().all(|line| line.chars().count() <= WIDTH);
            if fits || *columns.last()? < ALWAYS_SHOWN {
                return (!cells.is_empty()).then(|| self.with_notes(&text));
            }
            columns.pop();
        }
    }

    fn with_notes(&self, table: &str) -> String {
        let notes = self.0.iter().map(|row| self.shorten(&row.notes.join("; ")));
        let lines = table.lines().zip([String::new()].into_iter().chain(notes));
        let lines = lines.map(|(line, notes)| match notes.is_empty() {
            true => line.to_owned(),
            false => format!("{line}\n{}", wrapped("    ", &notes)),
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

impl Row {
    fn new(agent: &MemberSummary, all: &[MemberSummary]) -> Self {
        let server = agent.server.as_ref();
        let notes = [
            agent.unreachable.clone(),
            agent.not_ready.as_ref().map(|why| format!("not ready: {}", why.cause)),
            agent.paused.then(|| "paused".into()),
        ];
        Self {
            address: agent.address.to_string(),
            is_own: false,
            shard: agent.shard.clone(),
            role: agent.role,
            ready: agent.unreachable.is_none().then_some(agent.not_ready.is_none()),
            keys: server.filter(|it| it.role != Some(Role::Sentinel)).map(|it| it.keys),
            lag: agent.lag_among(all),
            version: server.and_then(|it| it.version),
            expiry: agent.certificate_expiry.map(|at| at.to_string().chars().take(10).collect()),
            notes: notes.into_iter().flatten().collect(),
        }
    }

    fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            // The pod's own survey may repeat what the member's agent said.
            self.notes.retain(|earlier| !note.contains(earlier));
            self.notes.push(note);
        }
    }

    fn pod_name(&self) -> Option<String> {
        match Endpoint::parse_or_port(&self.address, 1).ok()?.host {
            Host::Name(name) => name.split('.').next().map(String::from),
            Host::Ip(_) => None,
        }
    }

    fn cells(&self, name: String) -> [Option<String>; 8] {
        [
            Some(if self.is_own { format!("{name} (this pod)") } else { name }),
            self.shard.clone(),
            Some(self.role.map_or("unknown", Role::as_str).into()),
            self.ready.map(|ready| if ready { "yes" } else { "no" }.into()),
            self.keys.map(|keys| keys.to_string()),
            self.lag.map(|bytes| format!("{bytes} B")),
            self.version.map(|version| version.to_string()),
            self.expiry.clone(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Member;
    use crate::model::state::cluster::Roster;
    use crate::model::status::ServerSummary;
    use crate::model::status::cluster::ClusterReport;

    fn member(host: &str) -> Member {
        let endpoint = format!("{host}:6379").parse().unwrap();
        Member { shard: Some("shard-0".into()), endpoint, http_port: 9121 }
    }

    fn ready(member: &Member) -> MemberSummary {
        let version = Some("redis-8.8.0".parse().unwrap());
        let server = Some(ServerSummary { keys: 12, version, ..ServerSummary::default() });
        MemberSummary::new(
            member,
            Ok(Status { role: Some(Role::Primary), server, ..Status::default() }),
        )
    }

    #[test]
    fn a_member_has_one_row_and_a_node_that_is_not_listed_gets_its_own() {
        let [a, b, c] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        let view = format!(
            "{a} 10.0.0.1:6379@16379 myself,master - 0 0 1 connected 0-16383\n\
             {b} 10.0.0.2:6379@16379 slave,fail {a} 0 0 1 disconnected\n\
             {c} 10.0.0.3:6379@16379 master - 0 0 2 connected\n"
        );
        let [first, second] = ["c-0.c.shop.svc", "c-1.c.shop.svc"].map(member);
        let roster = Roster::from([
            (a.parse().unwrap(), first.clone()),
            (b.parse().unwrap(), second.clone()),
        ]);
        let cluster = Some(ClusterReport::new(&view.parse().unwrap(), true, &roster));
        let down = MemberSummary::new(&second, Err(format!("{} is down", second.endpoint)));
        let members =
            Members::new(&Status { cluster, ..Status::default() }, &[ready(&first), down]);
        assert_eq!(
            members.table().unwrap(),
            "\
MEMBER          SHARD     ROLE     READY  KEYS  VERSION
c-0 (this pod)  shard-0   primary  yes    12    redis-8.8.0
c-1             shard-0   replica  -      -     -
    c-1 is down; the cluster sees node bbbbbbbb as failed
10.0.0.3        cccccccc  primary  -      -     -"
        );
    }

    #[test]
    fn names_that_clash_stay_long_and_push_out_the_last_columns() {
        let hosts = ["east", "west"].map(|zone| format!("c-0.{}.{zone}", "x".repeat(50)));
        let agents = hosts.each_ref().map(|host| ready(&member(host)));
        let table = Members::new(&Status::default(), &agents).table().unwrap();
        assert!(hosts.iter().all(|host| table.contains(host)), "{table}");
        assert!(table.lines().next().unwrap().ends_with("READY  KEYS"), "{table}");
    }
}
