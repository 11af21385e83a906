//! Which member's snapshot is taken, and how.

use crate::model::data_files::Position;
use crate::model::status::Status;
use crate::model::status::backup::Save;
use crate::model::text::mebibytes;
use crate::model::{Cause, Info, Member, Problem, Role};

/// A member whose server and agent both answer.
pub struct Candidate {
    pub member: Member,
    pub status: Status,
    pub info: Info,
    pub persistence: Persistence,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Persistence {
    pub keeps_nothing: bool,
    /// `repl-diskless-sync` is on.
    pub can_stream: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// `BGSAVE`, and then read the file. The fork ends however slow the store is.
    Save,
    /// Read it as a replica would, with no file.
    Stream,
}

/// A save that fills the volume would make the server refuse writes, so room is checked first.
/// A stream cannot begin at a given instant, so a cluster's backup never uses one.
pub fn method(
    info: &Info,
    persistence: Persistence,
    free_bytes: Option<u64>,
    one_instant: bool,
) -> Result<Method, Problem> {
    let (needed, free) = (info.data_memory(), free_bytes.unwrap_or(0));
    let can_stream = persistence.can_stream && !one_instant;
    match (free > needed, can_stream) {
        (true, true) if persistence.keeps_nothing => Ok(Method::Stream),
        (true, _) => Ok(Method::Save),
        (false, true) => Ok(Method::Stream),
        (false, false) => Err(Problem::new(
            Cause::NoRoom,
            format!(
                "a snapshot may need {}, and the data volume has {} free",
                mebibytes(needed),
                mebibytes(free)
            ),
            match one_instant {
                true => "enlarge the volume",
                false => {
                    "enlarge the volume, or set `repl-diskless-sync yes` to back up from memory"
                }
            },
        )),
    }
}

/// Prefers a replica that is in step with `primary`, or with any upstream if that is not given.
pub fn choose<'a>(
    candidates: impl Iterator<Item = &'a Candidate>,
    primary: Option<&Info>,
) -> Result<(&'a Candidate, Method), Problem> {
    let is_fit = |it: &&Candidate| {
        let same_data = primary
            .is_none_or(|primary| primary.get("master_replid") == it.info.get("master_replid"));
        let is_current = it.info.link_up() || it.status.role == Some(Role::Primary);
        it.status.backup.is_some()
            && same_data
            && is_current
            && !it.info.loading()
            && !it.status.draining
    };
    let with_method = candidates.filter(is_fit).map(|it| {
        let free_bytes = it.status.backup.as_ref().and_then(|report| report.free_bytes);
        Ok((it, method(&it.info, it.persistence, free_bytes, primary.is_some())?))
    });
    let rank = |choice: &Result<(&Candidate, Method), Problem>| match choice {
        Ok((it, method)) => {
            let upload = it.status.backup.as_ref().and_then(|report| report.upload.as_ref());
            let has_failed = upload.is_some_and(|upload| upload.problem.is_some());
            let is_primary = !it.info.link_up();
            (false, it.status.paused.is_some(), has_failed, is_primary, Some(*method))
        }
        Err(_) => (true, false, false, false, None),
    };
    with_method.min_by_key(rank).unwrap_or_else(|| {
        Err(Problem::new(
            Cause::NoCandidate,
            "no primary and no synced replica has a sidecar that answers and has `backup_url` set",
            "`redis-agent status` shows what each member lacks",
        ))
    })
}

/// Whether the server would refuse a `BGSAVE` now.
pub fn is_forking(info: &Info) -> bool {
    ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "module_fork_in_progress"]
        .iter()
        .any(|field| info.is(field, "1"))
}

/// `info` is the reply that came directly before that to `BGSAVE`.
pub fn save(info: &Info, exact: bool) -> Save {
    Save {
        run_id: info.run_id().to_owned(),
        offset: info.number("master_repl_offset").unwrap_or(0),
        at: info.number::<u64>("server_time_usec").unwrap_or(0) / 1_000_000,
        saves: saves(info) + 1,
        keys: info.keys(),
        memory_bytes: info.data_memory(),
        exact,
    }
}

/// How often the server has begun to save. Redis 6.2 counts only its forks of every kind.
pub fn saves(info: &Info) -> u64 {
    info.number("rdb_saves").or(info.number("total_forks")).unwrap_or(0)
}

/// Whether a file with this time and position will do for `save`. `saves` is the server's count
/// after the file was opened.
pub fn is_file_of(save: &Save, taken_at: u64, position: Option<&Position>, saves: u64) -> bool {
    // The server's clock in `INFO` is cached, and may be a moment behind.
    let is_same = saves == save.saves || position.is_some_and(|it| it.offset == save.offset);
    taken_at + 1 >= save.at && (is_same || !save.exact)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::status::backup::{BackupReport, Upload};

    fn candidate(words: &str) -> Candidate {
        let has = |word| words.split('+').any(|it| it == word);
        let link = if has("replica") { "up" } else { "down" };
        let problem = has("failed").then(|| Problem::new(Cause::StoreFailed, "", ""));
        let report = BackupReport {
            free_bytes: Some(if has("full") { 50 } else { 500 }),
            upload: Some(Upload { problem, ..Upload::default() }),
            ..BackupReport::default()
        };
        Candidate {
            member: Member {
                shard: Some(words.into()),
                endpoint: "a:1".parse().unwrap(),
                http_port: 2,
            },
            status: Status {
                role: has("primary").then_some(Role::Primary),
                backup: (!has("old")).then_some(report),
                draining: has("draining"),
                ..Status::default()
            },
            info: Info::parse(format!("used_memory:100\nmaster_link_status:{link}")),
            persistence: Persistence { keeps_nothing: has("cache"), can_stream: has("streams") },
        }
    }

    #[test]
    fn a_synced_replica_with_room_comes_first() {
        for (members, wanted) in [
            ("primary replica", Ok((1, Method::Save))),
            ("primary unlinked replica+old replica+draining replica+full", Ok((0, Method::Save))),
            ("replica+failed primary", Ok((1, Method::Save))),
            ("replica+full+streams replica", Ok((1, Method::Save))),
            ("primary replica+full+streams", Ok((1, Method::Stream))),
            ("primary+cache+streams", Ok((0, Method::Stream))),
            ("primary+cache", Ok((0, Method::Save))),
            ("primary+full", Err(Cause::NoRoom)),
            ("unlinked", Err(Cause::NoCandidate)),
        ] {
            let all: Vec<_> = members.split(' ').map(candidate).collect();
            let found = choose(all.iter(), None).map(|(it, method)| (&it.member, method));
            let wanted = wanted.map(|(at, method)| (&all[at].member, method));
            assert_eq!(found.map_err(|it| it.cause), wanted, "{members}");
        }
        let shard = [candidate("primary+full+streams")];
        assert!(choose(shard.iter(), Some(&shard[0].info)).is_err());
    }

    #[test]
    fn a_shard_takes_no_file_of_a_later_save() {
        let save = Save { offset: 7, at: 100, saves: 3, exact: true, ..Save::default() };
        let at = |offset| Position { offset, ..Position::default() };
        assert!(is_file_of(&save, 100, None, 3) && is_file_of(&save, 105, Some(&at(7)), 4));
        assert!(!is_file_of(&save, 100, Some(&at(8)), 4) && !is_file_of(&save, 50, None, 3));
        assert!(is_file_of(&Save { exact: false, ..save }, 105, Some(&at(8)), 4));
    }
}
