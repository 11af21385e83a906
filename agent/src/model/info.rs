//! The `name:value` replies of `INFO` and `CLUSTER INFO`.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::data_files::Position;
use super::{Capability, Endpoint, Flavour, ServerVersion};

/// Keeps the reply whole and indexes it: a probe reads a dozen of some two hundred fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Info {
    text: String,
    fields: Vec<(Range<usize>, Range<usize>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Primary,
    Replica,
    Sentinel,
}

/// A replica as its primary lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedReplica {
    pub endpoint: Endpoint,
    pub online: bool,
    pub offset: u64,
    pub lag_seconds: u64,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Replica => "replica",
            Self::Sentinel => "sentinel",
        }
    }
}

impl Info {
    pub fn parse(text: impl Into<String>) -> Self {
        let text = text.into();
        let mut fields = Vec::with_capacity(text.len() / 24);
        let mut start = 0;
        for line in text.split('\n') {
            let content = line.strip_suffix('\r').unwrap_or(line);
            if let Some(colon) = content.find(':').filter(|_| !content.starts_with('#')) {
                fields.push((start..start + colon, start + colon + 1..start + content.len()));
            }
            start += line.len() + 1;
        }
        Self { text, fields }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields
            .iter()
            .map(|(name, value)| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let bytes = self.text.as_bytes();
        let is_named = |range: &Range<usize>| {
            range.len() == name.len() && &bytes[range.clone()] == name.as_bytes()
        };
        let (_, value) = self.fields.iter().find(|(range, _)| is_named(range))?;
        Some(&self.text[value.clone()])
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// A counter or a size. A missing field counts as 0.
    pub fn count(&self, name: &str) -> u64 {
        self.number(name).unwrap_or(0)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name) == Some(value)
    }

    /// Valkey also reports a frozen `redis_version`, so its own field comes first.
    pub fn version(&self) -> Option<ServerVersion> {
        let (flavour, release) = match self.get("valkey_version") {
            Some(release) => (Flavour::Valkey, release),
            None => (Flavour::Redis, self.get("redis_version")?),
        };
        Some(ServerVersion { flavour, release: release.parse().ok()? })
    }

    /// False if the reply has no version.
    pub fn has(&self, capability: Capability) -> bool {
        self.version().is_some_and(|version| version.has(capability))
    }

    /// `standalone`, `cluster` or `sentinel`.
    pub fn mode(&self) -> Option<&str> {
        self.get("redis_mode").or_else(|| self.get("server_mode"))
    }

    /// Differs at every start of the server.
    pub fn run_id(&self) -> &str {
        self.get("run_id").unwrap_or_default()
    }

    pub fn role(&self) -> Option<Role> {
        match self.get("role") {
            Some("master") => Some(Role::Primary),
            Some("slave") => Some(Role::Replica),
            _ => (self.mode() == Some("sentinel")).then_some(Role::Sentinel),
        }
    }

    /// How many commands it has answered with this error code.
    pub fn errors(&self, code: &str) -> u64 {
        let line = self.get(&format!("errorstat_{code}"));
        line.and_then(|line| part(line, "count")?.parse().ok()).unwrap_or(0)
    }

    pub fn loading(&self) -> bool {
        self.is("loading", "1")
    }

    /// The primary that a replica is told to follow.
    pub fn primary(&self) -> Option<Endpoint> {
        Some(Endpoint::new(self.get("master_host")?.parse().ok()?, self.number("master_port")?))
    }

    pub fn link_up(&self) -> bool {
        self.is("master_link_status", "up")
    }

    /// Whether a full sync is under way. The server may drop its keys at any moment of it.
    pub fn in_full_sync(&self) -> bool {
        self.is("master_sync_in_progress", "1")
    }

    /// Whether the server holds all of its group's data as of some moment, however long ago.
    /// Readiness, the choice of candidates and the start gates all go by this.
    ///
    /// `held_before` says that this run of the server is known to have held a whole copy. `INFO`
    /// alone does not show that for a demoted primary.
    pub fn holds_whole_copy(&self, held_before: bool) -> bool {
        if self.role() != Some(Role::Replica) || self.link_up() {
            return true;
        }
        // A link that has never been up shows -1, or on Redis 6.2.0 and 6.2.1 the Unix time.
        let uptime = self.count("uptime_in_seconds");
        let was_linked = self
            .number::<u64>("master_link_down_since_seconds")
            .is_some_and(|down| down <= uptime.saturating_add(1));
        // A full sync that flushed the keys and then failed leaves no replication offset. The
        // server then reports offset 1.
        let emptied = self.keys() == 0 && self.offset() == 1;
        (held_before || was_linked) && !self.in_full_sync() && !self.loading() && !emptied
    }

    /// How much of the replication stream this server has applied.
    pub fn offset(&self) -> u64 {
        self.number("slave_repl_offset").or_else(|| self.number("master_repl_offset")).unwrap_or(0)
    }

    /// Where this server left its previous replication id, at its latest promotion.
    ///
    /// A replica keeps a backlog from the end of one sync until the next full sync replaces its
    /// data. One that was promoted without a backlog may lack anything, whatever its offset says.
    pub fn fork(&self) -> Option<Position> {
        let id = self.get("master_replid2").filter(|id| id.bytes().any(|byte| byte != b'0'))?;
        let exact = self.is("repl_backlog_active", "1");
        let next = self.number::<u64>("second_repl_offset").filter(|_| exact).unwrap_or(0);
        Some(Position { replication_id: id.to_owned(), offset: next.saturating_sub(1), exact })
    }

    pub fn replicas(&self) -> Vec<AttachedReplica> {
        let attached = |value| {
            Some(AttachedReplica {
                endpoint: Endpoint::new(
                    part(value, "ip")?.parse().ok()?,
                    part(value, "port")?.parse().ok()?,
                ),
                online: part(value, "state")? == "online",
                offset: part(value, "offset")?.parse().ok()?,
                lag_seconds: part(value, "lag")?.parse().ok()?,
            })
        };
        self.numbered("slave").filter_map(attached).collect()
    }

    /// Keys in all databases.
    pub fn keys(&self) -> u64 {
        let counts = self.numbered("db").filter_map(|value| part(value, "keys")?.parse().ok());
        counts.fold(0, u64::saturating_add)
    }

    /// The memory that the keys take, without the buffers that a restarted server would not have.
    pub fn data_memory(&self) -> u64 {
        let buffers = [
            "mem_replication_backlog",
            "mem_clients_slaves",
            "mem_clients_normal",
            "mem_aof_buffer",
        ];
        buffers
            .iter()
            .fold(self.count("used_memory"), |left, it| left.saturating_sub(self.count(it)))
    }

    /// Whether some hash field has a TTL. Only Valkey says so.
    pub fn has_field_ttls(&self) -> bool {
        self.numbered("db").any(|db| part(db, "keys_with_volatile_items").is_some_and(|n| n != "0"))
    }

    /// The values of `prefix0`, `prefix1` and so on.
    fn numbered(&self, prefix: &'static str) -> impl Iterator<Item = &str> {
        self.fields().filter_map(move |(name, value)| {
            name.strip_prefix(prefix)?.parse::<u32>().ok().map(|_| value)
        })
    }
}

/// One part of a value such as `keys=3,expires=0`.
pub fn part<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// A field of one line of `CLIENT LIST`.
pub fn client_field<'a>(client: &'a str, name: &str) -> Option<&'a str> {
    client.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::cluster::seeded;

    #[test]
    fn a_valkey_primary() {
        let info = Info::parse(
            "# Server\r\nredis_version:7.2.4\r\nvalkey_version:9.1.0\r\nserver_mode:standalone\r\n\
             role:master\r\nslave0:ip=fd00::2,port=7000,state=online,offset=41,lag=1\r\n\
             slave_expires_tracked_keys:0\r\nmaster_repl_offset:42\r\n\
             db0:keys=3,expires=1\r\ndb12:keys=4,expires=0\r\n",
        );
        assert_eq!(info.version().unwrap().to_string(), "valkey-9.1.0");
        assert_eq!((info.mode(), info.role()), (Some("standalone"), Some(Role::Primary)));
        assert_eq!((info.offset(), info.keys()), (42, 7));
        let endpoint = "[fd00::2]:7000".parse().unwrap();
        assert_eq!(
            info.replicas(),
            [AttachedReplica { endpoint, online: true, offset: 41, lag_seconds: 1 }]
        );
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn every_field_comes_back_whatever_the_line_ends(
            fields in prop::collection::btree_map("(db|slave)?[a-z0-9_]{1,6}", "[^\r\n]{0,20}", 0..8),
            end in "\r?\n(# [a-z:]{0,5}\r?\n)?",
        ) {
            let info = Info::parse(fields.iter().map(|(name, value)| format!("{name}:{value}{end}")).collect::<String>());
            prop_assert_eq!(info.fields().count(), fields.len());
            for (name, value) in &fields {
                prop_assert_eq!(info.get(name), Some(value.as_str()));
            }
            prop_assert!(info.replicas().is_empty() && info.keys() == 0);
        }
    }
}
