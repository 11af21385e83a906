//! What each Sentinel says about one group, and what they agree on.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::model::sentinel::{Followers, QUORUM_HOLD};
use crate::model::{Endpoint, Unreachable};

/// The name and value pairs in which Sentinel describes one server.
pub type Fields = BTreeMap<String, String>;

/// One entry for each Sentinel that was asked, in the order of the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SentinelViews(pub Vec<SentinelView>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentinelView {
    pub sentinel: Endpoint,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// No usable answer. It is evidence of nothing.
    Silent(Unreachable),
    NotMonitoring,
    Monitoring(Box<Monitor>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consensus {
    /// A majority of the listed Sentinels name it, and none that answers knows of a later one.
    Primary {
        endpoint: Endpoint,
        epoch: u64,
    },
    /// A majority answer that they monitor nothing, and none that answers monitors the group.
    NothingMonitored,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    /// Where clients are sent. Late in a failover it is already the promoted replica.
    pub primary: Endpoint,
    /// Rises with each failover.
    pub epoch: u64,
    /// The monitored server. Until a failover ends it is the old primary.
    pub watched: Instance,
    /// False once the promoted replica is down, as that failover cannot go on.
    pub failover_in_progress: bool,
    /// Without `QUORUM_HOLD`.
    pub quorum: u16,
    pub held: bool,
    pub down_after: Duration,
    pub failover_timeout: Duration,
    pub replicas: Vec<Instance>,
    /// The other Sentinels.
    pub sentinels: Vec<Instance>,
    /// Entries whose address Sentinel has blanked. They still count in elections.
    pub addressless_sentinels: usize,
}

/// A server or a Sentinel, as a Sentinel last saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub endpoint: Endpoint,
    /// A server's run id, empty until its first INFO; or a Sentinel's id.
    pub run_id: String,
    pub down: bool,
    pub disconnected: bool,
    /// Whether its latest INFO said that it is a primary.
    pub says_primary: bool,
    /// For a Sentinel: it has sent a hello message in the last few seconds.
    pub says_hello: bool,
    /// This field and the following ones apply only to a replica.
    pub priority: u32,
    pub follows: Option<Endpoint>,
    pub link_up: bool,
    pub offset: u64,
}

impl Instance {
    pub fn parse(fields: &Fields) -> Option<Self> {
        let is = |name: &str, value: &str| fields.get(name).is_some_and(|found| found == value);
        Some(Self {
            endpoint: endpoint(fields, "ip", "port")?,
            run_id: fields.get("runid").cloned().unwrap_or_default(),
            down: has_flag(fields, "s_down") || has_flag(fields, "o_down"),
            disconnected: has_flag(fields, "disconnected"),
            says_primary: is("role-reported", "master") || is("role-reported", "primary"),
            says_hello: value::<u64>(fields, "last-hello-message").is_some_and(|ms| ms < 6000),
            priority: value(fields, "slave-priority").unwrap_or(0),
            follows: endpoint(fields, "master-host", "master-port"),
            link_up: is("master-link-status", "ok"),
            offset: value(fields, "slave-repl-offset").unwrap_or(0),
        })
    }

    /// Whether Sentinel is connected to it and has heard from it.
    pub fn is_up(&self) -> bool {
        !self.down && !self.disconnected && !self.run_id.is_empty()
    }
}

impl Monitor {
    /// From the replies to `GET-MASTER-ADDR-BY-NAME`, `MASTER`, `REPLICAS` and `SENTINELS`.
    pub fn parse(
        primary: Endpoint,
        master: &Fields,
        replicas: &[Fields],
        sentinels: &[Fields],
    ) -> Option<Self> {
        let addressed: Vec<_> = sentinels.iter().filter_map(Instance::parse).collect();
        let quorum: u16 = value(master, "quorum")?;
        let mut monitor = Self {
            primary,
            epoch: value(master, "config-epoch")?,
            watched: Instance::parse(master)?,
            failover_in_progress: has_flag(master, "failover_in_progress"),
            quorum: quorum % QUORUM_HOLD,
            held: quorum >= QUORUM_HOLD,
            down_after: millis(master, "down-after-milliseconds"),
            failover_timeout: millis(master, "failover-timeout"),
            replicas: replicas.iter().filter_map(Instance::parse).collect(),
            addressless_sentinels: sentinels.len() - addressed.len(),
            sentinels: addressed,
        };
        monitor.failover_in_progress &= !monitor.promoted().is_some_and(|replica| replica.down);
        Some(monitor)
    }

    pub fn primary_is_down(&self) -> bool {
        self.promoted().unwrap_or(&self.watched).down
    }

    /// The new primary, late in a failover that this Sentinel leads.
    fn promoted(&self) -> Option<&Instance> {
        self.replica(&self.primary).filter(|_| self.watched.endpoint != self.primary)
    }

    pub fn replica(&self, endpoint: &Endpoint) -> Option<&Instance> {
        self.replicas.iter().find(|replica| replica.endpoint == *endpoint)
    }

    /// `None` while it does not reach the primary, and so cannot tell who misses writes.
    pub fn followers(&self) -> Option<Followers> {
        let follows =
            |it: &&Instance| it.is_up() && it.link_up && it.follows.as_ref() == Some(&self.primary);
        let mut replicas: Vec<_> =
            self.replicas.iter().filter(follows).map(|it| it.endpoint.clone()).collect();
        replicas.sort();
        let is_serving = self.watched.is_up() && self.watched.says_primary;
        (is_serving && !self.failover_in_progress).then(|| Followers {
            primary: Some(self.primary.clone()),
            epoch: self.epoch,
            replicas,
        })
    }

    /// How many Sentinels it counts in an election, itself included.
    pub fn voters(&self) -> usize {
        1 + self.sentinels.len() + self.addressless_sentinels
    }
}

impl Answer {
    pub fn monitor(&self) -> Option<&Monitor> {
        match self {
            Self::Monitoring(monitor) => Some(monitor),
            _ => None,
        }
    }
}

impl SentinelView {
    pub fn monitor(&self) -> Option<&Monitor> {
        self.answer.monitor()
    }
}

impl SentinelViews {
    pub fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }

    pub fn consensus(&self) -> Consensus {
        let Some(latest) = self.latest() else {
            let idle = self.0.iter().filter(|view| view.answer == Answer::NotMonitoring).count();
            return if idle >= self.majority() {
                Consensus::NothingMonitored
            } else {
                Consensus::Unknown
            };
        };
        let naming = |primary: &Endpoint| self.monitors().filter(|m| m.primary == *primary).count();
        self.monitors()
            .find(|m| m.epoch == latest.epoch && naming(&m.primary) >= self.majority())
            .map_or(Consensus::Unknown, |m| Consensus::Primary {
                endpoint: m.primary.clone(),
                epoch: m.epoch,
            })
    }

    pub fn monitors(&self) -> impl Iterator<Item = &Monitor> {
        self.0.iter().filter_map(SentinelView::monitor)
    }

    /// The view with the highest epoch, which the others adopt once they hear of it.
    pub fn latest(&self) -> Option<&Monitor> {
        self.monitors().max_by_key(|monitor| monitor.epoch)
    }

    /// Whether a quorum of them find their primary down.
    pub fn could_fail_over(&self) -> bool {
        let find_it_down = self.monitors().filter(|monitor| monitor.watched.down).count();
        self.monitors().any(|monitor| find_it_down >= monitor.quorum.into())
    }

    pub fn failover_in_progress(&self) -> bool {
        self.monitors().any(|monitor| monitor.failover_in_progress)
    }

    pub fn answering(&self) -> usize {
        self.0.len() - self.silent().count()
    }

    /// The Sentinels that gave no answer, each with the reason.
    pub fn silent(&self) -> impl Iterator<Item = (&Endpoint, String)> {
        self.0.iter().filter_map(|view| match &view.answer {
            Answer::Silent(why) => Some((&view.sentinel, format!("{} {why}", view.sentinel))),
            _ => None,
        })
    }
}

fn value<T: FromStr>(fields: &Fields, name: &str) -> Option<T> {
    fields.get(name)?.parse().ok()
}

fn millis(fields: &Fields, name: &str) -> Duration {
    Duration::from_millis(value(fields, name).unwrap_or(0))
}

fn endpoint(fields: &Fields, host: &str, port: &str) -> Option<Endpoint> {
    Some(Endpoint::new(value(fields, host)?, value(fields, port).filter(|port| *port > 0)?))
}

fn has_flag(fields: &Fields, flag: &str) -> bool {
    fields.get("flags").is_some_and(|flags| flags.split(',').any(|found| found == flag))
}
