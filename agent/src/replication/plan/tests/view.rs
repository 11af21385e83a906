//! What one member of the simulated group observes.

use std::time::Duration;

use super::world::{Log, Run, Sentinel, World, endpoint, index_of};
use crate::model::data_files::{DataFiles, Position, Source};
use crate::model::info::AttachedReplica;
use crate::model::time::Timestamp;
use crate::replication::model::{Agent, Node, Presence, Server, Survey, Unwritten};
use crate::replication::plan::{gate, rejoin};
use crate::sentinel::model::{Answer, Instance, Monitor, SentinelView, SentinelViews};

impl World {
    pub fn survey(&self, me: usize) -> Survey {
        let others = (0..self.members.len()).filter(|&index| index != me);
        let view = |sentinel| SentinelView {
            sentinel: "sentinel:1".parse().unwrap(),
            answer: self.answer(sentinel),
        };
        let mut survey = Survey {
            at: Timestamp(self.clock),
            me: self.node(me, true),
            my_place: me,
            others: others.map(|index| self.node(index, false)).collect(),
            sentinels: SentinelViews(self.sentinel.iter().map(view).collect()),
            unwritten: Unwritten::default(),
        };
        let query =
            gate::followable(&survey).map(|primary| rejoin::backlog_query(&survey, primary));
        let query = query.unwrap_or_default();
        let ends_at = |index, offset| self.writes(index).len() as u64 == offset;
        survey.unwritten = Unwritten {
            primary: query.primary.is_some_and(|(at, offset)| ends_at(index_of(&at), offset)),
            own: query.own.is_some_and(|offset| ends_at(me, offset)),
        };
        survey
    }

    fn node(&self, index: usize, own: bool) -> Node {
        let member = &self.members[index];
        let agent_answers =
            own || (!member.sidecar_dead && (member.at_gate || member.run.is_some()));
        let presence = match &member.run {
            Some(run) => Presence::Running(self.server(index, run)),
            None if agent_answers => Presence::Gated,
            None => Presence::Silent("down".into()),
        };
        let agent = agent_answers.then(|| Agent {
            persisted: member.persisted.clone(),
            files: member
                .volume
                .as_ref()
                .map(|log| self.files(log, member.written_at))
                .unwrap_or_default(),
            priority: Some(100),
            ..Agent::default()
        });
        Node {
            endpoint: endpoint(index),
            aliases: Vec::new(),
            listed: true,
            presence,
            version: None,
            agent,
        }
    }

    fn files(&self, log: &Log, written_at: u64) -> DataFiles {
        let position = Position {
            replication_id: log.id.clone(),
            offset: log.writes.len() as u64,
            exact: true,
        };
        DataFiles {
            source: if self.append_only { Source::Aof } else { Source::Rdb },
            has_keys: !log.writes.is_empty(),
            position: (!self.append_only).then_some(position),
            written_at,
            ..DataFiles::default()
        }
    }

    fn server(&self, index: usize, run: &Run) -> Server {
        let attached = |other: usize| {
            let replica = self.run(other).filter(|it| it.link_up && it.upstream == Some(index))?;
            let offset = replica.log.writes.len() as u64;
            Some(AttachedReplica {
                endpoint: endpoint(other),
                online: true,
                offset,
                lag_seconds: 0,
            })
        };
        Server {
            run_id: run.run_id.clone(),
            upstream: run.upstream.map(endpoint),
            link_up: run.link_up,
            synced: run.synced,
            keys: run.log.writes.len() as u64,
            id: run.log.id.clone(),
            previous_id: run.fork.clone().map(|(id, _)| id).unwrap_or_default(),
            offset: run.log.writes.len() as u64,
            forked_at: run.fork.as_ref().map(|(_, offset)| *offset as u64),
            has_backlog: run.has_backlog,
            partial: run.emptied,
            priority: run.upstream.map(|_| run.priority),
            replicas: (0..self.members.len()).filter_map(attached).collect(),
            ..Server::default()
        }
    }

    fn answer(&self, sentinel: &Sentinel) -> Answer {
        let Some(named) = sentinel.named else { return Answer::NotMonitoring };
        let instance = |index: usize, (priority, offset): (u32, usize)| Instance {
            endpoint: endpoint(index),
            run_id: "seen".into(),
            down: self.run(index).is_none(),
            disconnected: self.run(index).is_none(),
            says_primary: self.is_primary(index),
            says_hello: false,
            priority,
            follows: None,
            link_up: true,
            offset: offset as u64,
        };
        let replicas = sentinel.seen.iter().enumerate();
        Answer::Monitoring(Box::new(Monitor {
            primary: endpoint(named),
            epoch: sentinel.epoch,
            watched: instance(named, (0, 0)),
            failover_in_progress: false,
            quorum: 1,
            held: sentinel.held,
            down_after: Duration::ZERO,
            failover_timeout: Duration::ZERO,
            replicas: replicas
                .filter_map(|(index, seen)| Some(instance(index, (*seen)?)))
                .collect(),
            sentinels: Vec::new(),
            addressless_sentinels: 0,
        }))
    }
}
