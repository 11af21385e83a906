//! Where a standby member gets its data, and whether it may take what it finds there.
//!
//! Invariants:
//! 1. A member follows the source, or a member that follows the source, so there is no cycle.
//! 2. `check_source` and `check_member` go by this member's own history. So one member that has
//!    copied an emptied source cannot pass that on to the others.

use crate::data::plan::files::sync_obstacle;
use crate::model::state::backup::StandbyState;
use crate::model::status::Status;
use crate::model::{Cause, Info, Member, Problem, Role};

/// Another member whose agent answers.
pub struct Sibling {
    pub member: Member,
    /// It comes before this member in `peers`.
    pub is_earlier: bool,
    pub status: Status,
}

#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    Source,
    Through(&'a Member),
    /// Another member is about to have the data, which saves the source a full sync.
    Wait,
}

impl Sibling {
    pub fn state(&self) -> Option<&StandbyState> {
        self.status.state.as_ref()?.standby.as_ref()
    }

    pub fn has_source(&self) -> bool {
        self.status.standby.as_ref().is_some_and(|it| it.follows_source && it.link_up)
    }

    pub fn has_cut_over(&self) -> bool {
        self.state().is_some_and(|state| state.ended)
    }
}

/// `may_wait` is false once this member has waited long enough for an earlier one to begin.
pub fn route(siblings: &[Sibling], may_wait: bool) -> Route<'_> {
    let is_ahead = |it: &Sibling| {
        let report = it.status.standby.as_ref();
        let will_try = it.is_earlier
            && it.status.launch_running
            && !it.status.draining
            && report.is_none_or(|report| report.problem.is_none());
        report.is_some_and(|report| report.follows_source) || (will_try && may_wait)
    };
    match siblings.iter().find(|it| it.has_source()) {
        Some(sibling) => Route::Through(&sibling.member),
        None if siblings.iter().any(is_ahead) => Route::Wait,
        None => Route::Source,
    }
}

/// Whether a link should end, so that the server asks again. `through` is absent for the source.
pub fn is_outdated(through: Option<&Member>, siblings: &[Sibling]) -> bool {
    match through {
        Some(member) => siblings.iter().any(|it| it.member == *member && !it.has_source()),
        None => siblings.iter().any(|it| it.is_earlier && it.has_source()),
    }
}

pub fn check_member(
    own: &Info,
    state: &StandbyState,
    sibling: &Sibling,
    theirs: &Info,
) -> Result<(), Problem> {
    check_format(own, theirs)?;
    let history = sibling.state().map_or(&[][..], |it| &it.history);
    let is_related = history.iter().any(|id| state.history.contains(id))
        || knows(state, theirs, "master_replid");
    match is_related || (state.history.is_empty() && (own.keys() == 0 || theirs.keys() > 0)) {
        true => Ok(()),
        false => {
            Err(changed(&format!("{} holds other data than this member", sibling.member.endpoint)))
        }
    }
}

pub fn check_source(
    own: &Info,
    state: &StandbyState,
    siblings: &[Sibling],
    source: &Info,
) -> Result<(), Problem> {
    if source.mode() != Some("standalone") {
        return Err(Problem::new(
            Cause::SourceUnusable,
            format!("the source runs in {} mode", source.mode().unwrap_or("an unknown")),
            "name a data server; to move a cluster in, give `restore_url` an RDB file of each shard",
        ));
    }
    check_format(own, source)?;
    // A new member goes by what the others know.
    let informed = siblings.iter().filter_map(Sibling::state).find(|it| !it.history.is_empty());
    let state = informed.filter(|_| state.history.is_empty()).unwrap_or(state);
    if knows(state, source, "master_replid") {
        return Ok(());
    }
    let has_keys = own.keys() > 0
        || siblings.iter().filter_map(|it| it.status.server.as_ref()).any(|it| it.keys > 0);
    // A primary takes a new id when it makes or drops its backlog, with no change to its data.
    let is_same_run = source.run_id() == state.source_run
        && source.role() == Some(Role::Primary)
        && source.fork().is_none();
    // After a failover a replica may be ahead too, but then the source has not restarted.
    let has_restarted = source
        .number::<u64>("uptime_in_seconds")
        .zip(own.number::<u64>("master_link_down_since_seconds"));
    let is_behind = source.fork().is_some_and(|fork| fork.offset < own.offset());
    if has_keys && source.keys() == 0 {
        Err(changed("the source has come back empty"))
    } else if !(state.history.is_empty() || is_same_run || knows(state, source, "master_replid2")) {
        Err(changed(
            "the source has restarted or been replaced, and nothing shows that it has the same data",
        ))
    } else if is_behind && has_restarted.is_some_and(|(up, unlinked)| up <= unlinked + 1) {
        Err(changed("the source has restarted from an older snapshot"))
    } else {
        Ok(())
    }
}

fn knows(state: &StandbyState, server: &Info, field: &str) -> bool {
    state.history.iter().any(|id| server.is(field, id))
}

fn check_format(own: &Info, upstream: &Info) -> Result<(), Problem> {
    own.version().and_then(|version| sync_obstacle(version, upstream)).map_or(Ok(()), |problem| {
        let detail = problem.detail.replace("the primary", "the source");
        Err(Problem::new(
            Cause::SourceUnusable,
            detail,
            "run a server here that is no older than the source",
        ))
    })
}

fn changed(what: &str) -> Problem {
    Problem::new(
        Cause::SourceChanged,
        format!("{what}, so this standby keeps its own copy"),
        "to serve that copy, run `redis-agent cutover --accept-data-loss`; to replace it with the \
         source's data, run `redis-agent resync --accept-data-loss`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::status::backup::StandbyReport;

    #[test]
    fn a_source_is_followed_only_if_it_continues_the_data() {
        let own =
            Info::parse("db0:keys=5\nslave_repl_offset:100\nmaster_link_down_since_seconds:9");
        let state = StandbyState {
            history: vec!["a".into()],
            source_run: "r".into(),
            ..Default::default()
        };
        let forked = "master_replid:b master_replid2:a repl_backlog_active:1";
        for (source, is_followed) in [
            ("master_replid:a".into(), true),
            ("master_replid:b db0:keys=5".into(), false),
            ("master_replid:b db0:keys=5 run_id:r role:master".into(), true),
            ("master_replid:b db0:keys=5 run_id:r role:slave".into(), false),
            (format!("{forked} second_repl_offset:101 uptime_in_seconds:5 db0:keys=5"), true),
            (format!("{forked} second_repl_offset:90 uptime_in_seconds:500 db0:keys=4"), true),
            (format!("{forked} second_repl_offset:90 uptime_in_seconds:5 db0:keys=4"), false),
            (format!("{forked} second_repl_offset:101 uptime_in_seconds:500"), false),
        ] {
            let info = Info::parse(format!("redis_mode:standalone {source}").replace(' ', "\n"));
            assert_eq!(check_source(&own, &state, &[], &info).is_ok(), is_followed, "{source}");
        }
    }

    #[test]
    fn one_member_follows_the_source_and_the_rest_follow_it() {
        let sibling = |word: &str| {
            let report = StandbyReport {
                follows_source: word.ends_with("linked") || word.ends_with("syncing"),
                link_up: word.ends_with("linked"),
                problem: word.ends_with("failing").then(|| changed("")),
                ..StandbyReport::default()
            };
            Sibling {
                member: Member { shard: None, endpoint: "a:1".parse().unwrap(), http_port: 2 },
                is_earlier: word.starts_with('<'),
                status: Status { standby: Some(report), launch_running: true, ..Status::default() },
            }
        };
        for (other, may_wait, wanted, gives_source_up) in [
            ("idle", true, "source", false),
            ("<idle", true, "wait", false),
            ("<idle", false, "source", false),
            ("<failing", true, "source", false),
            ("syncing", false, "wait", false),
            ("linked", true, "through", false),
            ("<linked", true, "through", true),
        ] {
            let siblings = [sibling(other)];
            let found = format!("{:?}", route(&siblings, may_wait)).to_lowercase();
            assert!(found.starts_with(wanted), "{other}: {found}");
            assert_eq!(is_outdated(None, &siblings), gives_source_up, "{other}");
            assert_eq!(is_outdated(Some(&siblings[0].member), &siblings), wanted != "through");
        }
    }
}
