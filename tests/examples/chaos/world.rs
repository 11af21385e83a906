//! One group of pods under test, and the checks around each operation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use redis_agent_tests::*;

use crate::ledger::{Casualty, Ledger, Totals};
use crate::random::Random;

const FIRST_KEYS: usize = 1000;
const PACE: Duration = Duration::from_millis(15);
const PIPELINE_PACE: Duration = Duration::from_millis(100);
/// Sentinel takes up to 36 s to adopt a primary that it was not told of, and cures follow that.
const SETTLE_LIMIT: Duration = Duration::from_secs(150);
/// A failover can still begin this long after the primary is back.
const DETECTORS_LAG: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topology {
    Replication,
    Sentinel,
    Cluster,
    /// With this many members.
    Lease(usize),
}

impl Topology {
    pub const ALL: [(&str, Self); 5] = [
        ("replication", Self::Replication),
        ("sentinel", Self::Sentinel),
        ("cluster", Self::Cluster),
        ("lease-2", Self::Lease(2)),
        ("lease-3", Self::Lease(3)),
    ];
}

pub struct Timeline {
    label: String,
    lines: RefCell<Vec<String>>,
}

pub struct World<'a> {
    pub lab: &'a Lab,
    pub group: Group<'a>,
    pub topology: Topology,
    pub lease: Option<Lease>,
    pub random: Random,
    /// What the Secrets hold now, for a pod that is made later.
    pub ca: Ca,
    pub leaf: Leaf,
    pub password: String,
    /// The pods that scaling has added, and will remove next.
    pub extra: Vec<Pod>,
    is_isolated: bool,
    /// Kubernetes gives the address of a deleted pod to another.
    released: Vec<Ipv4Addr>,
    casualty: Option<Casualty>,
    ledger: Ledger,
    timeline: &'a Timeline,
}

impl Timeline {
    pub fn new(label: String) -> Self {
        Self { label, lines: RefCell::default() }
    }

    /// Stamped in UTC, as the agents' logs are.
    pub fn note(&self, text: impl AsRef<str>) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        let (minutes, seconds) = (now.as_secs() / 60, now.as_secs_f64() % 60.0);
        let clock = format!("{:02}:{:02}:{seconds:06.3}", minutes / 60 % 24, minutes % 60);
        let line = format!("{clock} [{}] {}", self.label, text.as_ref());
        println!("{line}");
        self.lines.borrow_mut().push(line);
    }

    pub fn text(&self) -> String {
        self.lines.borrow().join("\n")
    }
}

impl<'a> World<'a> {
    pub fn start(
        lab: &'a Lab,
        topology: Topology,
        is_isolated: bool,
        timeline: &'a Timeline,
    ) -> Self {
        timeline.note(format!("starting on {} in {}", lab.server, lab.dir().display()));
        let mut world = Self {
            lab,
            group: match topology {
                Topology::Replication => lab.replication(3, 0),
                Topology::Sentinel => lab.replication(3, 3),
                Topology::Cluster => lab.cluster(3, 2),
                Topology::Lease(members) => lab.replication(members, 0),
            },
            lease: None,
            topology,
            random: Random::new(0),
            ca: lab.ca.clone(),
            leaf: lab.leaf.clone(),
            password: PASSWORD.into(),
            extra: Vec::new(),
            is_isolated,
            released: Vec::new(),
            casualty: None,
            ledger: Ledger::default(),
            timeline,
        };
        if let Topology::Lease(_) = topology {
            world.lease = Some(ApiServer::shared().unused_lease(lab, &lab.group(GROUP)));
        }
        world.group.all().for_each(|pod| world.prepare(pod));
        world.group.start();
        world.settle();
        world.group.router().fill("first", FIRST_KEYS);
        world.ledger.keep((0..FIRST_KEYS).map(|number| format!("first:{number}")));
        world
    }

    /// Runs one operation under two or three writers. Then the group must settle, and hold their writes.
    pub fn check(&mut self, operation: fn(&mut World), totals: &mut Totals) {
        let mut writers = vec![
            Writer::start_paced(self.group.router(), PACE),
            Writer::start_confirming(self.group.router(), PACE),
        ];
        if self.random.one_in(5) {
            self.note("under a pipelined writer");
            writers.push(Writer::start_pipelined(self.group.router(), PIPELINE_PACE));
        }
        operation(self);
        self.settle();
        if self.casualty.is_some() && self.topology != Topology::Replication {
            std::thread::sleep(DETECTORS_LAG);
            self.settle();
        }
        writers.iter().for_each(|writer| writer.wait_for_more(10));
        let mut acks: Vec<_> = writers.into_iter().flat_map(|writer| writer.stop().acks).collect();
        acks.sort_by_key(|ack| ack.at);
        let casualty = self.casualty.take();
        match self.ledger.audit(&mut self.group.router(), &acks, casualty.as_ref(), totals) {
            Ok(summary) => self.note(summary),
            Err(loss) => self.fail(loss),
        }
        totals.operations += 1;
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.timeline.note(format!("  {}", text.as_ref()));
    }

    pub fn fail(&self, why: String) -> ! {
        self.note(format!("FAILED: {why}"));
        panic!("{why}");
    }

    /// Gives a new pod today's Secrets, and a volume small enough to fill.
    pub fn prepare(&self, pod: &Pod) {
        pod.mount_tls(&self.leaf, &self.ca.pem()).secrets().write("password", &self.password);
        pod.set("password_grace", "10s");
        if let Some(lease) = &self.lease {
            lease.connect(pod.set("lease", lease.name()));
        }
        if self.is_isolated {
            let mut mount = Command::new("mount");
            mount.args(["-t", "tmpfs", "-o", "size=96m", "volume"]).arg(pod.data_dir());
            self.lab.spawn(&mount).finish().assert_ok();
        }
    }

    /// One primary a shard, every replica in sync, every pod ready, and nothing exited unasked.
    pub fn settle(&self) {
        let mut exited = None;
        let settled = try_wait_for("the group to settle", SETTLE_LIMIT, || {
            let is_down = |pod: &&Pod| !parts(pod).iter().all(|part| pod.is_running(*part));
            exited = self.group.all().find(is_down);
            if exited.is_some() {
                Ok(())
            } else {
                self.group.settled()?;
                self.lease.iter().try_for_each(|lease| lease.settled(&self.group))?;
                self.is_idle()
            }
        });
        if let Some(pod) = exited {
            self.fail(format!("a process of {pod:?} exited by itself"));
        }
        settled.unwrap_or_else(|error| self.fail(format!("{error:#}")));
    }

    pub fn some_primary(&mut self) -> Pod {
        let shards: Vec<_> = self.group.shard_names().into_iter().map(String::from).collect();
        self.group.primary_of(&self.random.pick(&shards))
    }

    /// A primary half of the time, since that is where data is lost.
    pub fn some_data_pod(&mut self) -> Pod {
        let primary = self.some_primary();
        if self.random.one_in(2) {
            self.note(format!("on the primary {primary:?}"));
            return primary;
        }
        let replica = self.random.pick(&self.group.others(&primary));
        self.note(format!("on {replica:?}, a replica of {primary:?}"));
        replica
    }

    pub fn some_pod(&mut self) -> Pod {
        if self.group.sentinels.is_empty() || !self.random.one_in(4) {
            return self.some_data_pod();
        }
        let sentinel = self.random.pick(&self.group.sentinels);
        self.note(format!("on {sentinel:?}"));
        sentinel
    }

    pub fn pods_in_any_order(&mut self) -> Vec<Pod> {
        self.random.shuffled(&self.group.all().cloned().collect::<Vec<_>>())
    }

    /// Lets the writers run for a random time.
    pub fn linger(&mut self, below_millis: usize) {
        let span = self.random.millis(below_millis);
        std::thread::sleep(span);
    }

    /// Declares that the server of `pod` is about to fail, once its replicas have caught up.
    pub fn doom(&mut self, pod: &Pod) {
        let replicated_until = Instant::now();
        let info = wait_for("the server's state", || pod.info());
        if &info["role"] != "master" {
            return;
        }
        let offset = info.number("master_repl_offset").unwrap();
        for replica in self.group.others(pod) {
            wait_for("the replicas to catch up", || {
                ensure!(replica.info()?.number("slave_repl_offset")? >= offset, "{replica:?} lags");
                Ok(())
            });
        }
        let addresses = vec![pod.address(), format!("{}:{}", pod.host(), pod.port())];
        self.casualty = Some(Casualty { addresses, replicated_until, resumed_at: None });
    }

    /// Declares that the same process of the doomed server is about to serve again.
    pub fn revive(&mut self, pod: &Pod) {
        let can_pass_over = matches!(self.topology, Topology::Sentinel | Topology::Cluster)
            && self.group.others(pod).len() > 1;
        if let Some(casualty) = self.casualty.as_mut().filter(|_| can_pass_over) {
            casualty.resumed_at = Some(Instant::now());
        }
    }

    /// A stopped pod gets another address, where names follow addresses.
    pub fn readdress(&mut self, pod: &Pod) {
        if self.is_isolated {
            let old = pod.ip();
            if self.released.len() < 2 {
                pod.move_to_new_ip();
            } else {
                pod.move_to(self.released.swap_remove(self.random.below(self.released.len())));
            }
            self.released.push(old);
            self.note(format!("{pod:?} was at {old}"));
        }
    }

    fn is_idle(&self) -> anyhow::Result<()> {
        for pod in self.group.all() {
            let status = pod.status()?;
            ensure!(status["action"]["state"] != "running", "{pod:?} runs {}", status["action"]);
        }
        for sentinel in &self.group.sentinels {
            let monitor: BTreeMap<String, String> =
                sentinel.connect()?.query(&["SENTINEL", "MASTER", GROUP])?;
            ensure!(monitor["flags"] == "master", "{sentinel:?} sees {}", monitor["flags"]);
        }
        Ok(())
    }
}

pub fn parts(pod: &Pod) -> &'static [Part] {
    if pod.is_sentinel() { &[Part::Run] } else { &[Part::Launch, Part::Serve] }
}
