//! Takes the agent's steps on the model, with the checks that the real commands make.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use redis_agent::internals::cluster::plan::effect::{Effect, WRITE_PAUSE, Written};
use redis_agent::internals::cluster::plan::electable;
use redis_agent::internals::kubernetes::lease::Conflict;
use redis_agent::internals::model::overrides::{ELECTION_BAR, Hold, MIN_REPLICAS};
use redis_agent::internals::model::state::State;
use redis_agent::internals::model::{Endpoint, FaultKind};
use redis_agent::internals::pod::access::PodAccess;
use redis_agent::internals::pod::drive::Apply;
use redis_agent::internals::replication::model::lease::Login;
use redis_agent::internals::replication::model::{Step, nowhere};
use redis_agent::internals::replication::plan::fence;
use redis_agent::internals::sentinel::plan::Step as SentinelStep;
use redis_agent::internals::store::clock;
use tokio::time::sleep;

use crate::agent::Agent;
use crate::world::sentinel::Watch;
use crate::world::server::Server;
use crate::world::{TICK, Time, World};

const POLL: Duration = Duration::from_millis(TICK / 2);

/// `CONFIG SET`, for the settings that the model has.
pub fn configure(world: &mut World, pod: usize, name: &str, value: &str) {
    match name {
        "replica-priority" => world.at(pod).priority = value.parse().unwrap(),
        MIN_REPLICAS => world.at(pod).fence.min_replicas = value.parse().unwrap(),
        "masteruser" => world.at(pod).login = Login::Locked,
        "repl-diskless-sync-delay" => world.at(pod).holds_syncs = value.len() > 2,
        ELECTION_BAR if world.bus(pod).table.me().flags.no_failover != (value == "yes") => {
            world.note(pod, || format!("has {name} {value}"));
            world.bus(pod).edit().me_mut().flags.no_failover = value == "yes";
        }
        _ => {}
    }
}

impl Agent {
    /// Lets time pass between two steps, and lets the agent die there.
    async fn before_step(&self, is_routine: bool, what: impl FnOnce() -> String) {
        sleep(Duration::from_millis(1)).await;
        if is_routine {
            return;
        }
        let dies_after = self.pod().faults.dies_after.take();
        match dies_after {
            Some((0, whole_pod)) => {
                self.world().note(self.me, || format!("dies before it can {}", what()));
                self.world().kill_sidecar(self.me);
                if whole_pod {
                    self.world().crash(self.me);
                }
                // If this task was among those that died, it ends here.
                tokio::task::yield_now().await;
            }
            left => {
                self.pod().faults.dies_after =
                    left.map(|(steps, whole_pod)| (steps - 1, whole_pod));
                self.world().note(self.me, what);
            }
        }
    }

    fn change_state(&self, change: impl FnOnce(&mut State)) {
        change(Arc::make_mut(&mut self.pod().volume.state));
    }

    /// Runs a command that cannot be refused.
    async fn send(
        &self,
        server: Option<&Endpoint>,
        command: impl FnOnce(&mut World, usize),
    ) -> Result<()> {
        let server = server.filter(|it| *it != self.settings.own_endpoint());
        let command = |world: &mut World, pod| {
            command(world, pod);
            Ok(())
        };
        Ok(self.on_server(server, command).await?)
    }

    async fn nudge(&self, member: &Endpoint) {
        let wake = |world: &mut World, pod: usize| {
            world.pods[pod].sidecar.iter().for_each(|it| it.nudge.notify_one())
        };
        self.send(Some(member), wake).await.ok();
    }

    async fn change_monitor(
        &self,
        sentinel: Option<&Endpoint>,
        change: impl FnOnce(&mut Option<Watch>, Time),
    ) -> Result<()> {
        self.send(sentinel, |world, pod| {
            let now = world.now();
            change(&mut world.pods[pod].volume.monitor, now);
        })
        .await
    }

    async fn monitor_at(&self, sentinel: Option<&Endpoint>, primary: &Endpoint) -> Result<()> {
        self.change_monitor(sentinel, |it, now| {
            it.get_or_insert_with(|| Watch::new(primary.clone(), now)).held = false
        })
        .await
    }

    async fn hold(&self, sentinel: Option<&Endpoint>, held: bool) -> Result<()> {
        self.change_monitor(sentinel, |it, _| it.iter_mut().for_each(|it| it.held = held)).await
    }

    /// Waits until the server is a replica, or `is_over` says that it will not become one.
    async fn await_demotion(
        &self,
        server: Option<&Endpoint>,
        is_over: impl Fn(&Server) -> bool,
    ) -> Result<bool> {
        loop {
            let look = |world: &mut World, pod| {
                Ok((world.at(pod).upstream.is_some(), is_over(world.at(pod))))
            };
            match self.on_server(server, look).await? {
                (false, false) => sleep(POLL).await,
                (is_replica, _) => return Ok(is_replica),
            }
        }
    }
}

impl Apply<Step> for Agent {
    async fn apply(&self, step: &Step) -> Result<()> {
        let is_routine = matches!(
            step,
            Step::RecordWritten(_)
                | Step::RecordSwitchover(None)
                | Step::RecordFollowing(_)
                | Step::Fence(true)
                | Step::Nudge(_)
        );
        self.before_step(is_routine, || step.to_string()).await;
        let refused = |why| Err(FaultKind::reply(why));
        match step {
            Step::KeepFiles { .. } => {
                let pod = &mut *self.pod();
                let server = pod.server.as_ref().context("the server has stopped")?;
                pod.volume.set_aside.push(if server.emptied {
                    pod.volume.data
                } else {
                    server.data
                });
            }
            Step::SetPriority { server, run_id, priority } => {
                self.send(Some(server), |world, pod| {
                    world.pods[pod]
                        .server
                        .iter_mut()
                        .filter(|it| it.run_id == *run_id)
                        .for_each(|it| it.priority = *priority);
                })
                .await?
            }
            Step::Follow { server, primary } | Step::Demote { server, primary } => {
                self.send(Some(server), |world, pod| {
                    if matches!(step, Step::Demote { .. }) || !world.is_primary(pod) {
                        world.replicate_from(pod, Some(primary.clone()));
                    }
                })
                .await?
            }
            Step::Promote { server } => {
                self.send(Some(server), |world, pod| world.replicate_from(pod, None)).await?
            }
            Step::TakeRole { from, to, unwritten_since } => {
                self.on_server(Some(from), |world, pod| {
                    let Server { offset, data, .. } = *world.at(pod);
                    if !world.is_primary(pod)
                        || !unwritten_since.map_or(data.writes == 0, |it| it == offset)
                    {
                        return refused("ERR a client has written meanwhile");
                    }
                    world.replicate_from(pod, Some(to.clone()));
                    Ok(())
                })
                .await?
            }
            Step::FailOver { from, listed_as, .. } => {
                let from = Some(from).filter(|it| *it != self.settings.own_endpoint());
                self.on_server(from, |world, pod| {
                    let is_target = |other: usize| world.pods[other].member.endpoint == *listed_as;
                    let target = world
                        .attached(pod)
                        .find(|(it, server, _)| is_target(*it) && server.link_up());
                    let Some((target, ..)) = target.filter(|_| world.is_primary(pod)) else {
                        return refused("ERR FAILOVER target is not online");
                    };
                    world.at(pod).failover = Some((target, world.now() + 1600));
                    Ok(())
                })
                .await?;
                anyhow::ensure!(
                    self.await_demotion(from, |it| it.failover.is_none()).await?,
                    "the target did not take over"
                );
            }
            Step::Fence(is_on) => {
                let length = if *is_on { fence::PAUSE.as_millis() as Time } else { 0 };
                self.send(None, |world, pod| world.at(pod).paused_until = world.now() + length)
                    .await?
            }
            Step::WriteLease { version, record } => {
                self.reach_api().await?;
                anyhow::ensure!(self.world().api.lease.version == *version, Conflict);
                self.world().api.put(record.clone());
                anyhow::ensure!(!self.world().api.loses_answers, "the answer was lost");
            }
            Step::SetFence(fence) => {
                self.send(None, |world, pod| world.at(pod).fence = *fence).await?
            }
            Step::Admit(members) => {
                self.send(None, |world, pod| {
                    let is_cut = |it: &usize| {
                        let member = &world.pods[*it].member.endpoint;
                        world.server(pod).unwrap().admitted.contains(member)
                            && !members.contains(member)
                    };
                    for other in world.data_pods().filter(is_cut).collect::<Vec<_>>() {
                        world.at(pod).acked_at.remove(&other);
                        let link = world.pods[other].server.iter_mut().flat_map(|it| &mut it.link);
                        // The replica finds the link closed as soon as the network lets it.
                        link.filter(|it| it.source == pod)
                            .for_each(|it| it.source_run.1 = u32::MAX);
                    }
                    world.at(pod).admitted.clone_from(members);
                })
                .await?
            }
            Step::SetLogin { server, login } => {
                self.send(Some(server), |world, pod| {
                    world.at(pod).login = *login;
                    if *login == Login::Locked && !world.is_primary(pod) {
                        world.replicate_from(pod, Some(nowhere(server)));
                    }
                })
                .await?
            }
            Step::Nudge(member) => self.nudge(member).await,
            Step::AbortFailover { server } => {
                self.send(Some(server), |world, pod| world.at(pod).failover = None).await?
            }
            Step::Announce { sentinel, hello } => {
                self.send(Some(sentinel), |world, pod| {
                    let (now, volume) = (world.now(), &mut world.pods[pod].volume);
                    if let Some(watch) = &mut volume.monitor {
                        watch.hear(hello, now);
                        volume.sentinel_epoch = volume.sentinel_epoch.max(watch.epoch);
                    }
                })
                .await?
            }
            Step::AskFailover { sentinel, epoch } => {
                self.on_server(Some(sentinel), |world, pod| match &world.pods[pod].volume.monitor {
                    Some(watch) if watch.epoch != *epoch => Ok(()),
                    _ => world.force_failover(pod),
                })
                .await?
            }
            Step::SetHold { sentinel, held, .. } => self.hold(Some(sentinel), *held).await?,
            Step::Forget { sentinel } => {
                self.change_monitor(Some(sentinel), |it, _| *it = None).await?
            }
            Step::Register { sentinel, primary } => {
                self.monitor_at(Some(sentinel), primary).await?
            }
            Step::Repoint { sentinel, primary } => {
                self.change_monitor(Some(sentinel), |it, now| {
                    *it = Some(Watch::new(primary.clone(), now))
                })
                .await?
            }
            _ => {}
        }
        self.change_state(|state| step.record(&mut state.replication));
        Ok(())
    }
}

impl Apply<SentinelStep> for Agent {
    async fn apply(&self, step: &SentinelStep) -> Result<()> {
        let is_routine = matches!(step, SentinelStep::RecordFollowers(_));
        self.before_step(is_routine, || format!("{step:?}")).await;
        let reset = |it: &mut Option<Watch>, now| it.iter_mut().for_each(|it| it.forget(true, now));
        match step {
            SentinelStep::Monitor(primary) => self.monitor_at(None, primary).await,
            SentinelStep::Register { sentinel, primary } => {
                self.monitor_at(Some(sentinel), primary).await
            }
            SentinelStep::Remove => self.change_monitor(None, |it, _| *it = None).await,
            SentinelStep::Tune => self.hold(None, false).await,
            SentinelStep::Hold(_) => self.hold(None, true).await,
            SentinelStep::Reset => self.change_monitor(None, reset).await,
            SentinelStep::Forget(sentinel) => self.change_monitor(sentinel.as_ref(), reset).await,
            SentinelStep::Dismiss(sentinel) => {
                let run_id = self.info(sentinel.as_ref(), "server").await?.run_id().to_owned();
                self.change_state(|state| state.sentinel.record_departed(&run_id));
                self.change_monitor(sentinel.as_ref(), |it, _| *it = None).await
            }
            SentinelStep::RecordFollowers(followers) => {
                self.change_state(|state| state.sentinel.followers = followers.clone());
                Ok(())
            }
            SentinelStep::Restart => {
                panic!("the model changes no certificate, so no Sentinel should restart")
            }
        }
    }
}

impl Apply<Effect> for Agent {
    async fn apply(&self, effect: &Effect) -> Result<()> {
        let is_routine =
            matches!(effect, Effect::Record(_) | Effect::Configure { .. } | Effect::BarOwnElection);
        self.before_step(is_routine, || match effect {
            Effect::Take { what, .. } => what.clone(),
            other => format!("{other:?}").chars().take(60).take_while(|it| *it != '(').collect(),
        })
        .await;
        let pause = |world: &mut World, pod| {
            world.at(pod).paused_until = world.now() + WRITE_PAUSE.as_millis() as Time
        };
        match effect {
            Effect::Take { on, step, .. } => {
                self.on_server(on.as_ref(), |world, pod| world.obey(pod, step)).await?
            }
            Effect::Configure { on, name, value } => {
                self.send(on.as_ref(), |world, pod| configure(world, pod, name, value)).await?
            }
            Effect::BarOwnElection => {
                self.send(None, |world, pod| configure(world, pod, ELECTION_BAR, "yes")).await?
            }
            Effect::GiveBack(Hold::Election, _)
                if electable::lacks_copy(&self.info(None, "default").await?) =>
            {
                return Ok(());
            }
            Effect::GiveBack(hold, version) => {
                for setting in hold.settings(*version) {
                    self.send(None, |world, pod| {
                        configure(world, pod, setting.name, (setting.default)(*version).unwrap())
                    })
                    .await?;
                }
            }
            Effect::PauseWrites(at) => self.send(at.as_ref(), pause).await?,
            Effect::PauseIfUnwritten(at) => {
                let check = |world: &mut World, pod| {
                    let Server { previous, offset, has_backlog, data, .. } = world.at(pod);
                    let is_unwritten = previous.as_ref().is_some_and(|(_, end)| {
                        if *has_backlog { end == offset } else { data.writes == 0 }
                    });
                    Ok(is_unwritten.then(|| pause(world, pod)))
                };
                self.on_server(Some(at), check).await?.ok_or(Written)?
            }
            Effect::Unpause(at) => {
                self.send(at.as_ref(), |world, pod| world.at(pod).paused_until = 0).await?
            }
            Effect::WriteNodesFile(text) => self.pod().volume.nodes_file = Some(text.clone()),
            Effect::AskToStand(at) => {
                self.send(at.as_ref(), |world, pod| {
                    world.bus(pod).manual_until = world.now() + 5000
                })
                .await?
            }
            Effect::AwaitDemotion { old, max_wait, lost, .. } => {
                let deadline = clock::instant() + *max_wait;
                anyhow::ensure!(
                    self.await_demotion(old.as_ref(), |_| clock::instant() > deadline).await?,
                    lost.clone()
                );
            }
            Effect::Nudge(member) => self.nudge(&member.endpoint).await,
            Effect::Record(_) | Effect::CheckNoMigration(..) | Effect::CloseOwnSlots => {}
        }
        self.change_state(|state| drop(effect.clone().applied_to(&mut state.cluster)));
        Ok(())
    }
}
