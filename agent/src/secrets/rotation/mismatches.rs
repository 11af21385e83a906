//! Checks periodically for a member with a different protocol, CA or password.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::observe::{mismatch, others};
use super::pass::{RotationPass, Server};
use crate::model::{Info, Member, Problem, Role, Settings, Topology};

/// Only a few members are checked at a time, so that the cost does not grow with the cluster.
const MEMBERS_PER_POLL: usize = 3;
const WHEN_CONNECTED: Duration = Duration::from_secs(60);
const WHEN_CUT_OFF: Duration = Duration::from_secs(4);
const WHILE_POLLING: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Mismatches {
    found: Vec<(Member, Problem)>,
    /// Runs in the background, so that an unresponsive member cannot delay a new certificate.
    polling: Option<JoinHandle<Vec<(Member, Problem)>>>,
    polled: Option<Instant>,
    turn: usize,
}

impl Mismatches {
    pub async fn reconcile(&mut self, pass: &mut RotationPass<'_>) {
        if let Some(poll) = self.polling.take_if(|poll| poll.is_finished()) {
            self.found = poll.await.unwrap_or_default();
        }
        let settings = &pass.pod.settings;
        let members = others(settings);
        self.found.retain(|(member, _)| members.contains(&member));
        let cut_off = !self.found.is_empty()
            || !matches!(pass.server, Server::Answering(info) if is_connected(settings, info));
        let period = if cut_off { WHEN_CUT_OFF } else { WHEN_CONNECTED };
        let due = self.polled.is_none_or(|polled| polled.elapsed() >= period);
        if due && self.polling.is_none() && !members.is_empty() {
            let mut chosen: Vec<_> = self.found.iter().map(|(member, _)| member.clone()).collect();
            for _ in &members {
                if chosen.len() >= MEMBERS_PER_POLL {
                    break;
                }
                self.turn = (self.turn + 1) % members.len();
                chosen.extend(Some(members[self.turn].clone()).filter(|it| !chosen.contains(it)));
            }
            let pod = pass.pod.clone();
            self.polled = Some(Instant::now());
            self.polling = Some(tokio::spawn(async move {
                let checks = chosen.iter().map(|member| mismatch::with(&pod, member, cut_off));
                let problems = join_all(checks).await;
                chosen
                    .into_iter()
                    .zip(problems)
                    .filter_map(|(member, it)| Some((member, it?)))
                    .collect()
            }));
        }
        if self.polling.is_some() && cut_off {
            pass.again_within(WHILE_POLLING);
        }
        pass.report.troubles.extend(self.found.iter().map(|(_, problem)| problem.clone()));
    }
}

/// Whether the server has the links that it should have, as far as INFO shows.
fn is_connected(settings: &Settings, info: &Info) -> bool {
    let shard = settings.group.me.as_ref().and_then(|me| me.shard.as_ref());
    let siblings = settings.group.other_peers().filter(|peer| peer.shard.as_ref() == shard).count();
    match info.role() {
        _ if settings.topology == Topology::Sentinel => {
            info.fields().all(|(_, value)| !value.contains("down,address="))
        }
        Some(Role::Replica) => info.link_up(),
        _ => info.replicas().len() >= siblings,
    }
}
