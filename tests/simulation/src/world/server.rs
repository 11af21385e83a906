//! A data server: its replication, its files and its `INFO`, as Redis 7 and later have them.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::mem;

use redis_agent::internals::model::data_files::{DataFiles, Position, Source};
use redis_agent::internals::model::{Endpoint, Info};
use redis_agent::internals::replication::model::lease::{Fence, Login};

use crate::world::bus::Bus;
use crate::world::{Data, Pod, Time, Volume, World};

/// How far each write moves the offset.
const WRITE_BYTES: u64 = 10;
const REPL_TIMEOUT: Time = 60_000;

#[derive(Default)]
pub struct Server {
    pub run_id: String,
    pub started: Time,
    pub loading_until: Time,
    pub data: Data,
    pub id: String,
    pub offset: u64,
    /// The id before the latest promotion, and the offset at which it ended.
    pub previous: Option<(String, u64)>,
    pub has_backlog: bool,
    /// It can ask for a partial resync.
    pub has_place: bool,
    /// Its next sync is a full one, because its primary's backlog has moved on.
    pub overrun: bool,
    pub upstream: Option<Endpoint>,
    pub link: Option<Link>,
    pub down_since: Option<Time>,
    pub retry_at: Time,
    /// It rises whenever the server closes the links of its replicas.
    pub generation: u32,
    /// A full sync has dropped its keys, and has not brought new ones.
    pub emptied: bool,
    pub priority: u32,
    pub holds_syncs: bool,
    pub paused_until: Time,
    /// The target of a `FAILOVER`, and when that is given up.
    pub failover: Option<(usize, Time)>,
    pub bus: Option<Bus>,
    pub fence: Fence,
    pub login: Login,
    /// The members whose own replication users it has.
    pub admitted: Vec<Endpoint>,
    /// When each replica last acknowledged, by pod.
    pub acked_at: BTreeMap<usize, Time>,
}

pub struct Link {
    pub source: usize,
    pub source_run: (Time, u32),
    pub heard: Time,
    /// When the full sync ends, if one is running.
    pub syncing_until: Option<Time>,
}

impl Server {
    pub fn link_up(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.syncing_until.is_none())
    }

    pub fn drop_link(&mut self, now: Time) {
        if self.link.take().is_some_and(|link| link.syncing_until.is_none()) {
            self.down_since = Some(now);
        }
    }
}

impl World {
    pub fn start_server(&mut self, pod: usize, upstream: Option<Endpoint>) {
        let (now, run_id, id) = (self.now(), self.new_id(), self.new_id());
        let Volume { data, ref files, .. } = self.pods[pod].volume;
        let loading_until = now + if data.writes == 0 { 0 } else { self.setup.load_time };
        let mut server = Server {
            run_id,
            id,
            started: now,
            loading_until,
            data,
            priority: 100,
            upstream,
            ..Server::default()
        };
        match files.position.clone() {
            Some(at) if server.upstream.is_some() => {
                (server.id, server.offset, server.has_place) = (at.replication_id, at.offset, true)
            }
            Some(at) => {
                (server.previous, server.offset, server.has_backlog) =
                    (Some((at.replication_id, at.offset)), at.offset, true)
            }
            // Each command of an AOF counts as one byte.
            None if self.setup.append_only => server.offset = data.writes.count_ones().into(),
            None => {}
        }
        self.pods[pod].server = Some(server);
    }

    /// Writes the server's data to its volume.
    pub fn save(&mut self, pod: usize) {
        let (written_at, append_only, stamp) =
            (self.wall_clock(pod).seconds(), self.setup.append_only, self.rng.u64(..));
        let Pod { server: Some(server), volume, .. } = &mut self.pods[pod] else { return };
        let has_position = !append_only
            && if server.upstream.is_some() { server.has_place } else { server.has_backlog };
        volume.data = server.data;
        volume.files = DataFiles {
            source: if append_only { Source::Aof } else { Source::Rdb },
            has_keys: server.data.writes != 0,
            position: has_position.then(|| Position {
                replication_id: server.id.clone(),
                offset: server.offset,
                exact: true,
            }),
            fingerprint: stamp.to_string(),
            written_at,
            ..DataFiles::default()
        };
    }

    pub fn write(&mut self, pod: usize, write: u128) {
        let shard = self.pods[pod].shard;
        let server = self.at(pod);
        server.data = Data { shard, writes: server.data.of(shard) | write };
        server.offset += if server.has_backlog { WRITE_BYTES } else { 1 };
        if self.setup.append_only {
            self.save(pod);
        }
    }

    /// `REPLICAOF`, and with no address `REPLICAOF NO ONE`.
    pub fn replicate_from(&mut self, pod: usize, upstream: Option<Endpoint>) {
        if self.at(pod).upstream == upstream {
            return;
        }
        self.note(pod, || {
            upstream.as_ref().map_or("is a primary".into(), |it| format!("follows {it}"))
        });
        let (now, id) = (self.now(), self.new_id());
        let server = self.at(pod);
        server.drop_link(now);
        if upstream.is_none() {
            server.previous = Some((mem::replace(&mut server.id, id), server.offset));
            (server.down_since, server.emptied) = (None, false);
            server.generation += 1;
            server.acked_at.clear();
        }
        server.has_place |= server.upstream.is_none();
        (server.upstream, server.retry_at, server.failover) = (upstream, now, None);
    }

    /// The replicas that the server lists.
    pub fn attached(&self, pod: usize) -> impl Iterator<Item = (usize, &Server, &Link)> {
        let run = self.server(pod).map(|server| (server.started, server.generation));
        self.data_pods().filter_map(move |other| {
            let server = self.server(other)?;
            let link =
                server.link.as_ref().filter(|it| it.source == pod && Some(it.source_run) == run)?;
            (self.now() - link.heard < REPL_TIMEOUT).then_some((other, server, link))
        })
    }

    pub fn replication_tick(&mut self, pod: usize) {
        let now = self.now();
        if let Some((target, deadline)) = self.at(pod).failover {
            let offset = self.at(pod).offset;
            let is_level = self
                .attached(pod)
                .any(|(it, server, _)| it == target && server.link_up() && server.offset == offset);
            if is_level && self.flows(pod, target) && self.may_log_in(pod, target) {
                self.replicate_from(target, None);
                self.replicate_from(pod, Some(self.pods[target].member.endpoint.clone()));
            } else if now > deadline {
                self.at(pod).failover = None;
            }
        }
        let Some(Link { source, source_run, heard, syncing_until }) = self.at(pod).link else {
            return self.connect(pod);
        };
        let is_open =
            self.server(source).is_some_and(|it| (it.started, it.generation) == source_run);
        let hears_it_close = !is_open && !self.pods[pod].faults.blocked.contains(&source);
        if hears_it_close || now - heard > REPL_TIMEOUT {
            self.at(pod).drop_link(now);
        } else if is_open && self.flows(pod, source) {
            let has_ended = syncing_until.is_some_and(|end| now >= end);
            self.at(pod).link = Some(Link {
                source,
                source_run,
                heard: now,
                syncing_until: syncing_until.filter(|_| !has_ended),
            });
            if has_ended {
                self.note(pod, || format!("ends a full sync from m{source}"));
                let id = self.at(source).id.clone();
                let server = self.at(pod);
                (server.id, server.previous, server.has_backlog, server.has_place) =
                    (id, None, true, true);
                (server.emptied, server.overrun) = (false, false);
                server.generation += 1;
                self.catch_up(pod, source);
                self.save(pod);
            } else if syncing_until.is_none() {
                self.catch_up(pod, source);
            }
        }
    }

    pub fn catch_up(&mut self, pod: usize, source: usize) {
        let (data, offset) = (self.at(source).data, self.at(source).offset);
        let server = self.at(pod);
        server.offset = offset;
        if mem::replace(&mut server.data, data) != data && self.setup.append_only {
            self.save(pod);
        }
    }

    /// A replica copies whatever answers at its primary's address. It checks no identity.
    fn connect(&mut self, pod: usize) {
        let now = self.now();
        let server = self.at(pod);
        let Some(upstream) = server.upstream.clone().filter(|_| now >= server.retry_at) else {
            return;
        };
        server.retry_at = now + 1000;
        let Ok(source) = self.dial(pod, &upstream) else { return };
        let (own, theirs) = (self.server(pod).unwrap(), self.server(source).unwrap());
        if source == pod
            || !self.may_log_in(pod, source)
            || theirs.loading_until > now
            || (theirs.upstream.is_some() && !theirs.link_up())
        {
            return;
        }
        let reaches = |id: &String, end: u64| *id == own.id && own.offset <= end;
        let continues = own.has_place
            && !own.overrun
            && theirs.has_backlog
            && (reaches(&theirs.id, theirs.offset)
                || theirs.previous.as_ref().is_some_and(|(id, end)| reaches(id, *end)));
        if !continues && theirs.holds_syncs {
            return;
        }
        if !theirs.has_backlog {
            let id = self.new_id();
            let theirs = self.at(source);
            (theirs.id, theirs.previous, theirs.has_backlog) = (id, None, true);
        }
        let (theirs, setup) = (self.server(source).unwrap(), self.setup);
        let (id, source_run) = (theirs.id.clone(), (theirs.started, theirs.generation));
        let server = self.at(pod);
        server.link = Some(Link {
            source,
            source_run,
            heard: now,
            syncing_until: (!continues).then_some(now + setup.sync_time),
        });
        if continues {
            if server.id != id {
                server.previous = Some((mem::replace(&mut server.id, id), server.offset));
                server.generation += 1;
            }
            server.has_backlog = true;
            return self.catch_up(pod, source);
        }
        if setup.flushes_first {
            server.emptied |= server.data.writes != 0;
            (server.data, server.has_place, server.has_backlog) = (Data::default(), false, false);
            server.generation += 1;
        }
        self.note(pod, || format!("begins a full sync from m{source}"));
    }

    /// A clean stop. The replicas that can still be reached get the last writes.
    pub fn shut_down(&mut self, pod: usize) {
        let replicas: Vec<_> = self
            .attached(pod)
            .filter(|(it, server, _)| server.link_up() && self.flows(*it, pod))
            .map(|it| it.0)
            .collect();
        replicas.into_iter().for_each(|replica| self.catch_up(replica, pod));
        let now = self.now();
        if !self.setup.append_only && self.server(pod).is_some_and(|it| it.loading_until <= now) {
            self.save(pod);
        }
    }

    pub fn info(&self, pod: usize) -> Info {
        let (server, now) = (self.server(pod).unwrap(), self.now());
        let mut text = String::with_capacity(640);
        let mut add = |name: &str, value: &dyn Display| writeln!(text, "{name}:{value}").unwrap();
        let mode = match (self.pods[pod].is_sentinel, &server.bus) {
            (true, _) => "sentinel",
            (_, Some(_)) => "cluster",
            _ => "standalone",
        };
        add("redis_version", &"8.8.0");
        add("redis_mode", &mode);
        add("run_id", &server.run_id);
        add("uptime_in_seconds", &((now - server.started) / 1000));
        if self.pods[pod].is_sentinel {
            return Info::parse(text);
        }
        add("loading", &u8::from(server.loading_until > now));
        add("role", &if server.upstream.is_some() { "slave" } else { "master" });
        if let Some(upstream) = &server.upstream {
            add("master_host", &upstream.host);
            add("master_port", &upstream.port);
            add("master_link_status", &if server.link_up() { "up" } else { "down" });
            add("master_sync_in_progress", &u8::from(server.link.is_some() && !server.link_up()));
            add("slave_repl_offset", &if server.has_place { server.offset } else { 1 });
            add("slave_priority", &server.priority);
            if let Some(link) = server.link.as_ref().filter(|_| self.setup.has_lease) {
                add("master_last_io_seconds_ago", &((now - link.heard) / 1000));
            }
            if !server.link_up() {
                add(
                    "master_link_down_since_seconds",
                    &server.down_since.map_or(-1, |since| (now - since) as i64 / 1000),
                );
            }
        }
        for (number, (other, replica, link)) in self.attached(pod).enumerate() {
            let Pod { member, ip, .. } = &self.pods[other];
            let host: &dyn Display = if server.bus.is_some() { ip } else { &member.endpoint.host };
            let state = if replica.link_up() { "online" } else { "send_bulk" };
            // A real primary's pings move even an idle replica's offset past zero.
            let least = u64::from(self.setup.has_lease && replica.link_up());
            let (offset, lag) = (replica.offset.max(least), (now - link.heard) / 1000);
            add(
                &format!("slave{number}"),
                &format_args!("ip={host},port=6379,state={state},offset={offset},lag={lag}"),
            );
        }
        add(
            "master_failover_state",
            &if server.failover.is_some() { "waiting-for-sync" } else { "no-failover" },
        );
        add("master_replid", &server.id);
        add("master_repl_offset", &server.offset);
        if let Some((id, end)) = &server.previous {
            add("master_replid2", id);
            add("second_repl_offset", &(end + 1));
        }
        add("repl_backlog_active", &u8::from(server.has_backlog));
        add("db0", &format_args!("keys={}", server.data.writes.count_ones()));
        Info::parse(text)
    }
}
