//! The data files' part of the start gate.

use futures_util::future::join_all;

use super::files::{self, Depth};
use super::plan::files as plan;
use super::plan::files::Preparation;
use super::{config_change, layout, unusable};
use crate::model::data_files::{DataFiles, Layout, Owner, Volume};
use crate::model::state::State;
use crate::model::{
    Capability, Directive, Endpoint, Info, Problem, Role, ServerVersion, Topology, Verdict,
};
use crate::pod::PodContext;
use crate::store::clock;

#[derive(Default)]
pub struct DataFileCheck {
    /// The files' headers when they were last checked, and what that check found.
    checked: Option<(Volume, Volume)>,
}

impl DataFileCheck {
    /// Cheap to repeat, so that a gate that waits notices a repair.
    pub fn inspect(
        &mut self,
        pod: &PodContext,
        server: ServerVersion,
    ) -> Result<DataFiles, Problem> {
        let state = pod.state.read()?;
        let owner = Owner::of(&pod.settings.group);
        let cloned = state.data.owner.as_ref().is_some_and(|last| last.differs_from(&owner));
        if cloned && !state.data.history_dropped {
            tracing::warn!("this volume comes from another installation; dropping its history");
            pod.state.update(drop_history)?;
        }
        if pod.settings.topology == Topology::Sentinel {
            return Ok(DataFiles { cloned, ..DataFiles::default() });
        }
        let layout = layout(pod);
        let volume = self.volume(pod, &layout, &state)?;
        let mut data =
            DataFiles { cloned, ..plan::describe(&volume, &layout, &state.data, server) };
        if let Some(problem) = config_change::finding(pod, &data).filter(|_| data.damage.is_none())
        {
            (data.damage, data.position, data.has_keys) = (Some(problem), None, true);
        }
        Ok(data)
    }

    /// The final check and preparation, after the topology's gate agrees to start with `lines`.
    pub async fn prepare(
        &mut self,
        pod: &PodContext,
        server: ServerVersion,
        mut lines: Vec<Directive>,
    ) -> anyhow::Result<Verdict> {
        if pod.settings.topology == Topology::Sentinel {
            return Ok(Verdict::Start(lines));
        }
        let (dir, layout) = (&pod.settings.data_dir, layout(pod));
        let mut data = self.inspect(pod, server)?;
        let primary = live_primary(pod, &lines, data.damage.is_some()).await;
        let obstacle = primary.as_ref().and_then(|info| plan::sync_obstacle(server, info));
        if let Some(obstacle) = obstacle.filter(|_| !layout.tries_any_format) {
            return Ok(Verdict::Wait(obstacle));
        }
        if let Some(damage) = data.damage {
            let is_chosen = lines.iter().any(|line| followed(line).is_some());
            let primary = primary.as_ref().map(|info| (info, is_chosen));
            if let Some(verdict) = plan::damage_verdict(
                &damage,
                data.has_keys,
                primary,
                pod.run_dir.permit(),
                pod.settings.topology,
            ) {
                return Ok(verdict);
            }
            let aside = files::set_aside(dir, &layout, true).map_err(unusable)?;
            tracing::warn!("{}; moved the data files to {}", damage.detail, aside.display());
            data = self.inspect(pod, server)?;
        }

        let volume = self.volume(pod, &layout, &pod.state.read()?)?;
        files::remove_unfinished(dir).map_err(unusable)?;
        let preparation = plan::preparation(data.source, &volume, &layout);
        match preparation {
            Preparation::StartAofFromSnapshot => {
                if let Some(damage) = volume.aof.as_ref().and_then(|it| it.stored.damage.as_ref()) {
                    tracing::warn!("{damage}; setting the AOF aside, as the snapshot is no older");
                }
                tracing::info!("starting the AOF from {}", layout.rdb_name);
                let in_parts = server.has(Capability::MultiPartAof);
                files::start_aof_from_snapshot(dir, &layout, in_parts).map_err(unusable)?;
            }
            Preparation::SetAofAside => {
                let aside = files::set_aside(dir, &layout, false).map_err(unusable)?;
                tracing::info!("moved the AOF, which is out of date, to {}", aside.display());
            }
            Preparation::LoadAofOnce => {
                tracing::info!("loading the AOF, which is newer than any snapshot");
                lines.push(Directive::set("appendonly", "yes"));
            }
            Preparation::None => {}
        }
        if matches!(preparation, Preparation::LoadAofOnce | Preparation::None) {
            let found = volume.aof.map(|aof| aof.file_name);
            let other_case = found.filter(|name| *name != layout.aof_name);
            lines.extend(other_case.map(|name| Directive::set("appendfilename", name)));
        }
        pod.state.update(|state| {
            state.data.aof_on_for_loading = preparation == Preparation::LoadAofOnce;
            state.data.aof_current = layout.append_only || state.data.aof_on_for_loading;
            state.data.loading_since = Some(clock::now());
            state.data.claim(&pod.settings.group);
        })?;
        Ok(Verdict::Start(lines))
    }

    fn volume(
        &mut self,
        pod: &PodContext,
        layout: &Layout,
        state: &State,
    ) -> Result<Volume, Problem> {
        let read = |depth| files::read(&pod.settings.data_dir, layout, depth).map_err(unusable);
        let heads = read(Depth::Head)?;
        if let Some((_, volume)) = self.checked.as_ref().filter(|(seen, _)| *seen == heads) {
            return Ok(volume.clone());
        }
        let died_loading = state.data.loading_since.is_some();
        let volume = read(if died_loading { Depth::Whole } else { Depth::Quick })?;
        self.checked = Some((heads, volume.clone()));
        Ok(volume)
    }
}

/// Keeps what describes the files, and nothing that names another member.
fn drop_history(state: &mut State) {
    let mut data = std::mem::take(&mut state.data);
    data.history_dropped = true;
    *state = State { format: state.format, data, ..State::default() };
}

/// The primary that this server will sync from. A cluster node has no `replicaof` line, so its
/// shard is searched, but only when its files are about to be set aside.
async fn live_primary(pod: &PodContext, lines: &[Directive], search_shard: bool) -> Option<Info> {
    let group = &pod.settings.group;
    let mut candidates: Vec<_> = lines.iter().rev().find_map(followed).into_iter().collect();
    if search_shard && pod.settings.topology == Topology::Cluster {
        let shard = &group.me.as_ref()?.shard;
        let mates = group.other_peers().filter(|member| member.shard == *shard);
        candidates.extend(mates.map(|member| member.endpoint.clone()));
    }
    let ask = async |endpoint| pod.dialer.peer(endpoint).await.ok()?.info("default").await.ok();
    let answers = join_all(candidates.iter().map(ask)).await;
    answers.into_iter().flatten().find(|info| info.role() == Some(Role::Primary) && !info.loading())
}

fn followed(line: &Directive) -> Option<Endpoint> {
    let ("replicaof", [host, port]) = (line.name.as_str(), line.args.as_slice()) else {
        return None;
    };
    let (host, port) = (str::from_utf8(host).ok()?, str::from_utf8(port).ok()?);
    Some(Endpoint::new(host.parse().ok()?, port.parse().ok()?))
}
