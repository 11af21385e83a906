//! Answers the questions that the agent's surveys ask.

use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use redis_agent::internals::cluster::model::{self, ClusterView, Replies};
use redis_agent::internals::cluster::observe::ClusterAccess;
use redis_agent::internals::conf::credentials::follower_prefix;
use redis_agent::internals::model::cluster::NodeId;
use redis_agent::internals::model::overrides::ELECTION_BAR;
use redis_agent::internals::model::state::State;
use redis_agent::internals::model::status::Status;
use redis_agent::internals::model::status::replication::ReplicationReport;
use redis_agent::internals::model::{
    Endpoint, Fault, FaultKind, Host, Info, LaunchRecord, Member, Permit, Problem, Settings,
    Timestamp, Topology,
};
use redis_agent::internals::pod::access::PodAccess;
use redis_agent::internals::replication::model::Server;
use redis_agent::internals::replication::model::lease::{Lease, OwnServer};
use redis_agent::internals::replication::observe::ReplicationAccess;
use redis_agent::internals::replication::observe::lease::LeaseAccess;
use redis_agent::internals::sentinel::model::Answer;
use redis_agent::internals::sentinel::observe::SentinelAccess;
use tokio::time::sleep;

use crate::agent::Agent;
use crate::world::bus::NODE_TIMEOUT;
use crate::world::network::TIMEOUT;
use crate::world::{TICK, World};

impl Agent {
    /// Runs `command` on the pod that `route` finds, after the time that the network takes.
    pub(super) async fn call<T>(
        &self,
        route: impl Fn(&World) -> Result<usize, FaultKind>,
        command: impl FnOnce(&mut World, usize) -> Result<T, FaultKind>,
    ) -> Result<T, Fault> {
        while self.pod().faults.pod_frozen {
            sleep(Duration::from_millis(TICK)).await;
        }
        let found = route(&self.world());
        self.world().pods[self.me].messages += u64::from(found != Ok(self.me));
        let delay = match found {
            Ok(pod) if pod == self.me => Duration::ZERO,
            Ok(pod) => Duration::from_millis(2 + self.world().pods[pod].faults.delay),
            Err(FaultKind::Silent(_)) => TIMEOUT,
            Err(FaultKind::Unresolved(_)) => {
                Duration::from_millis(self.pod().faults.dns_fails_after.unwrap())
            }
            Err(_) => Duration::from_millis(2),
        };
        let answer = found.and_then(|pod| command(&mut self.world(), pod));
        if !delay.is_zero() {
            sleep(delay).await;
        }
        answer.map_err(|kind| Fault::new("it", kind))
    }

    pub(super) async fn reach_api(&self) -> Result<(), Fault> {
        let delay = 3 + self.pod().faults.delay;
        sleep(Duration::from_millis(delay)).await;
        let route = |world: &World| {
            if world.reaches_api(self.me) { Ok(self.me) } else { Err(FaultKind::Silent(TIMEOUT)) }
        };
        self.call(route, |_, _| Ok(())).await
    }

    pub(super) async fn on_server<T>(
        &self,
        server: Option<&Endpoint>,
        command: impl FnOnce(&mut World, usize) -> Result<T, FaultKind>,
    ) -> Result<T, Fault> {
        let route = |world: &World| match server {
            None => world.awake(self.me),
            Some(server) if self.is_sidecar => world.reach(self.me, server),
            Some(server) => world.dial(self.me, server),
        };
        let command = |world: &mut World, pod| {
            server.filter(|_| self.is_sidecar).inspect(|it| world.keep_link(self.me, it, pod));
            command(world, pod)
        };
        self.call(route, command).await
    }
}

impl PodAccess for Agent {
    type Lock = Rc<()>;

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn wall_clock(&self) -> Timestamp {
        self.world().wall_clock(self.me)
    }

    fn state(&self) -> Result<Arc<State>, Problem> {
        Ok(self.pod().volume.state.clone())
    }

    fn launch_record(&self) -> Option<LaunchRecord> {
        self.run_dir().launch.clone()
    }

    fn permit(&self) -> Option<Permit> {
        None
    }

    fn is_draining(&self) -> bool {
        self.run_dir().draining
    }

    fn configured(&self, _: &str) -> Option<String> {
        None
    }

    fn keeps_nothing(&self) -> bool {
        false
    }

    fn try_lock_action(&self) -> io::Result<Option<Rc<()>>> {
        let lock = &self.run_dir().action_lock;
        Ok((Rc::strong_count(lock) == 1).then(|| lock.clone()))
    }

    async fn info(&self, server: Option<&Endpoint>, _: &str) -> Result<Info, Fault> {
        self.on_server(server, |world, pod| Ok(world.info(pod))).await
    }

    async fn config_get(
        &self,
        server: Option<&Endpoint>,
        name: &str,
    ) -> Result<Option<String>, Fault> {
        let get = |world: &mut World, pod: usize| {
            let is_barred = world.table(pod).is_some_and(|it| it.me().flags.no_failover);
            Ok(Some(match name {
                "replica-announce-ip" => world.pods[pod].member.endpoint.host.to_string(),
                "replica-announce-port" => "6379".into(),
                "masteruser" => {
                    let (prefix, member) =
                        (follower_prefix(&self.settings), world.pods[pod].member.clone());
                    world.at(pod).login.user(&prefix, &member.endpoint)
                }
                ELECTION_BAR => (if is_barred { "yes" } else { "no" }).into(),
                _ => panic!("the model has no setting {name}"),
            }))
        };
        self.on_server(server, get).await
    }

    async fn agent_status(&self, member: &Member) -> Result<Status, Fault> {
        let route = |world: &World| match world.route(self.me, &member.endpoint.host)? {
            pod if world.pods[pod].sidecar.is_none() => Err(FaultKind::Closed),
            pod if world.pods[pod].faults.pod_frozen => Err(FaultKind::Silent(TIMEOUT)),
            pod => Ok(pod),
        };
        self.call(route, |world, pod| Ok(status(world, pod))).await
    }

    async fn resolve(&self, name: &Host) -> Result<Vec<IpAddr>, FaultKind> {
        let fails_after = self.pod().faults.dns_fails_after;
        sleep(Duration::from_millis(fails_after.unwrap_or(1))).await;
        match fails_after {
            Some(_) => Err(FaultKind::Unresolved("no DNS answer".into())),
            None => self.world().look_up(name),
        }
    }

    fn hang_up(&self, _: &Member) {}
}

fn status(world: &World, index: usize) -> Status {
    let pod = &world.pods[index];
    let (sidecar, run_dir) = (pod.sidecar.as_ref().unwrap(), pod.run_dir.as_ref().unwrap());
    let assessment = Some(&sidecar.assessment)
        .filter(|it| pod.server.as_ref().is_some_and(|server| server.run_id == it.run_id));
    // A peer reads the role only to see whether a switchover has ended.
    let role = (world.is_primary(index) && world.setup.topology == Topology::Replication)
        .then(|| world.health(index)?.role);
    Status {
        topology: Some(pod.settings.topology),
        group: pod.settings.group.name.clone(),
        member: pod.settings.group.me.clone(),
        pod_host: pod.settings.group.discovery.as_ref().map(|it| it.own_name.clone()),
        announce: Some(pod.member.endpoint.clone()),
        placement: pod.settings.group.placement.clone(),
        ready: pod.settings.group.placement.node.is_some()
            && world.health(index).is_some_and(|it| it.not_ready.is_none()),
        peers_digest: world.digest.clone(),
        role: role.flatten(),
        draining: run_dir.draining,
        launch: run_dir.launch.clone(),
        launch_running: !pod.container.is_empty(),
        state: Some(State::clone(&pod.volume.state).into()),
        replication: assessment.and_then(|it| {
            Some(ReplicationReport {
                priority: it.replication.as_ref()?.priority,
                ..Default::default()
            })
        }),
        sentinel: assessment.and_then(|it| it.sentinel.clone()),
        action: sidecar.action.as_ref().map(|(record, _)| record.clone()),
        ..Status::default()
    }
}

impl SentinelAccess for Agent {
    async fn ask_sentinel(
        &self,
        sentinel: Option<&Endpoint>,
    ) -> Result<(Answer, Option<String>), Fault> {
        self.on_server(sentinel, |world, pod| Ok((world.sentinel_answer(pod), None))).await
    }

    async fn named_primary(&self, sentinel: &Endpoint) -> Option<Endpoint> {
        let named = |world: &mut World, pod: usize| {
            Ok(world.pods[pod].volume.monitor.as_ref().map(|it| it.address().clone()))
        };
        self.on_server(Some(sentinel), named).await.ok()?
    }
}

impl ReplicationAccess for Agent {
    async fn unwritten_since(&self, server: &Endpoint, offset: u64) -> Result<bool, Fault> {
        self.on_server(Some(server), |world, pod| Ok(world.at(pod).offset == offset)).await
    }
}

impl LeaseAccess for Agent {
    async fn read_lease(&self) -> anyhow::Result<Lease> {
        self.reach_api().await?;
        Ok(self.world().api.lease.clone())
    }

    async fn own_server(&self) -> Result<OwnServer, Fault> {
        let read = |world: &mut World, pod: usize| {
            let server = Server::new(&world.info(pod));
            let (fence, admitted) = (world.at(pod).fence, world.at(pod).admitted.clone());
            Ok(OwnServer { server, fence, admitted, has_stale_user: false, has_sentinels: false })
        };
        self.on_server(None, read).await
    }
}

impl ClusterAccess for Agent {
    async fn own_view(&self) -> Result<ClusterView, Fault> {
        self.on_server(None, |world, pod| Ok(view(world, pod))).await
    }

    async fn ask_node(&self, server: Option<&Endpoint>) -> Result<Replies, Fault> {
        let ask = |world: &mut World, pod: usize| {
            if world.at(pod).loading_until > world.now() {
                return Err(FaultKind::reply("LOADING"));
            }
            let (info, view, ip) = (world.info(pod), view(world, pod), Some(world.pods[pod].ip));
            Ok(Replies {
                info,
                view,
                ip,
                node_timeout: Some(NODE_TIMEOUT as u32),
                failover_timeout: None,
                ban: None,
            })
        };
        self.on_server(server, ask).await
    }

    async fn bar_if_it_answers(&self, id: NodeId, at: &Endpoint) -> bool {
        let mut world = self.world();
        let Ok(pod) = world.dial(self.me, at) else { return false };
        if world.bus(pod).table.id == id {
            super::steps::configure(&mut world, pod, ELECTION_BAR, "yes");
        }
        true
    }

    async fn announce_switchover(&self, _: &model::Peer, _: &model::Server) -> impl Sized {}
}

fn view(world: &World, pod: usize) -> ClusterView {
    let bus = world.server(pod).unwrap().bus.as_ref().unwrap();
    let state = format!(
        "cluster_state:{}\ncluster_current_epoch:{}\n{}{}",
        if world.cluster_ok(pod) { "ok" } else { "fail" },
        bus.table.current_epoch,
        if bus.stood_at.is_some() { "cluster_stats_messages_auth-req_sent:1\n" } else { "" },
        if bus.has_seen_a_failure { "cluster_stats_messages_fail_received:1\n" } else { "" },
    );
    let awaits_a_primary =
        bus.table.nodes.values().any(|it| {
            it.serves_slots() && !it.connected && !it.flags.suspected && !it.flags.failed
        });
    ClusterView { nodes: bus.table.view(), state: Info::parse(state), awaits_a_primary }
}
