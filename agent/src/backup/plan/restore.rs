//! Whether a member restores before it starts.
//!
//! Invariants:
//! 1. Nothing is loaded unless the volume is new or holds only this restore, and the whole group is
//!    new (`new_group::check`).
//! 2. No member starts until every member has loaded the same backup. So a failure on one member
//!    keeps the whole group from starting empty.

use crate::data::plan::new_group::{self, Group, Standing};
use crate::model::backup::StoreUrl;
use crate::model::state::backup::{RestoreStage, RestoreState};
use crate::model::{Cause, Member, Problem};

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Go on to the ordinary start gate.
    Start,
    /// Find out which backup `restore_url` stands for.
    Choose,
    /// Load this member's share of it.
    Load(Vec<StoreUrl>),
    Wait(Problem),
}

/// For a member whose volume is new, or has the record `own`. `is_first` goes by `peers`.
pub fn next(
    asked: &[StoreUrl],
    own: Option<&RestoreState>,
    is_first: bool,
    others: &[(Member, Standing)],
) -> Next {
    match new_group::check(others, "a restore") {
        Ok(Group::New) => {}
        Ok(Group::InService | Group::Standby) => return Next::Start,
        Err(problem) => return Next::Wait(problem),
    }
    let records = || {
        others.iter().map(|(member, standing)| match standing {
            Standing::New(record) => (member, record.as_ref()),
            _ => (member, None),
        })
    };
    let started = records().filter_map(|(_, it)| it.filter(|it| it.stage == RestoreStage::Over));
    let started = started.max_by_key(|it| !it.chosen.is_empty());
    // A person has given the restore up there, before any backup was found.
    if started.is_some_and(|it| it.chosen.is_empty()) {
        return Next::Start;
    }
    let first = if is_first { own } else { records().next().and_then(|(_, record)| record) };
    let leading = started.or(first.filter(|it| it.asked == asked));
    let Some(chosen) = leading.map(|it| &it.chosen).filter(|chosen| !chosen.is_empty()) else {
        return match others.first().filter(|_| !is_first) {
            Some((first, _)) => wait(first, "has yet to find the backup"),
            None => Next::Choose,
        };
    };
    let has_loaded = |record: Option<&RestoreState>| {
        record.is_some_and(|it| it.chosen == *chosen && it.stage != RestoreStage::Chosen)
    };
    match records().find(|(_, record)| !has_loaded(*record)) {
        _ if !has_loaded(own) => Next::Load(chosen.clone()),
        Some((member, _)) => wait(member, "has yet to load its part of the backup"),
        None => Next::Start,
    }
}

fn wait(member: &Member, what: &str) -> Next {
    let detail = format!("{} {what}", member.endpoint);
    Next::Wait(Problem::new(
        Cause::Restoring,
        detail,
        "`redis-agent status` there shows how far it is",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(name: &str) -> Vec<StoreUrl> {
        vec![format!("s3://b/{name}").parse().unwrap()]
    }

    /// Such as `p:x:loaded`: asked for the prefix p, which stood for x.
    fn record(text: &str) -> Option<RestoreState> {
        let [asked, chosen, stage] = Vec::from_iter(text.split(':'))[..] else { return None };
        let stage = serde_json::from_value(stage.into()).unwrap();
        let chosen = if chosen.is_empty() { Vec::new() } else { urls(chosen) };
        Some(RestoreState { asked: urls(asked), chosen, stage, ..Default::default() })
    }

    #[test]
    fn every_member_loads_the_same_backup_before_any_starts() {
        let member = Member { shard: None, endpoint: "a:1".parse().unwrap(), http_port: 2 };
        for (own, is_first, others, wanted) in [
            ("new", true, "new", "choose"),
            ("new", true, "silent", "wait"),
            ("new", true, "silent serving", "start"),
            ("new", false, "new", "wait"),
            ("new", false, "p:x:chosen", "s3://b/x"),
            ("p:x:chosen", true, "new", "s3://b/x"),
            ("p:x:loaded", true, "p:x:chosen", "wait"),
            ("p:x:loaded", true, "p:y:loaded", "wait"),
            ("p:x:loaded", true, "p:x:loaded p:x:over", "start"),
            // `restore_url` was corrected.
            ("old:y:loaded", true, "old:y:chosen", "choose"),
            ("old:y:loaded", false, "old:y:loaded", "wait"),
            ("old:y:loaded", false, "p:x:chosen", "s3://b/x"),
            // The first member lost its volume after another shard had started.
            ("new", true, "p:x:over", "s3://b/x"),
            // `promote --accept-data-loss` was run on another member.
            ("new", true, "p::over", "start"),
            ("new", false, "p::over", "start"),
            ("new", false, "p::over p:x:over", "s3://b/x"),
        ] {
            let standing = |word| match word {
                "silent" => Standing::Unknown(String::new()),
                "serving" => Standing::InService,
                word => Standing::New(record(word)),
            };
            let all = Vec::from_iter(others.split(' ').map(|it| (member.clone(), standing(it))));
            let found = match next(&urls("p"), record(own).as_ref(), is_first, &all) {
                Next::Start => "start".into(),
                Next::Choose => "choose".into(),
                Next::Wait(_) => "wait".into(),
                Next::Load(chosen) => chosen[0].to_string(),
            };
            assert_eq!(found, wanted, "{own} beside {others}");
        }
    }
}
