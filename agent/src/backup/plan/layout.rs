//! The names in a store, and which objects retention deletes.
//!
//! A backup is the directory `<backup_url>/<group>/<series>/<id>`. The series and the id begin with
//! a time, so their names sort by age.
//!
//! Invariant: `expired` gives only objects that this agent names, in this series, of backups that
//! are older than the one just taken.

use std::collections::BTreeSet;

use chrono::NaiveDate;

use crate::model::backup::{Keep, StoreUrl};
use crate::model::{Cause, Problem, Settings, Timestamp};

pub const MANIFEST: &str = "manifest.json";
pub const ENCRYPTED: &str = ".age";
pub const COMPRESSED: &str = ".zst";
const STAMP_LENGTH: usize = "20260102T030405Z".len();

pub fn group_name(settings: &Settings) -> &str {
    let is_name = |name: &&str| !name.trim_matches('.').is_empty();
    settings.group.name.as_deref().filter(is_name).unwrap_or("default")
}

/// A scheduled backup has no suffix, so every member gives it the same name.
pub fn name(time: Timestamp, suffix: Option<&str>) -> String {
    let stamp = time.to_string().replace(['-', ':'], "");
    suffix.map_or(stamp.clone(), |suffix| format!("{stamp}-{suffix}"))
}

/// `None` unless it is the name of a series or a backup.
pub fn time_of(name: &str) -> Option<Timestamp> {
    let (stamp, suffix) = name.split_at_checked(STAMP_LENGTH)?;
    let number = |from, to| stamp.get(from..to)?.parse().ok();
    let date = NaiveDate::from_ymd_opt(number(0, 4)? as i32, number(4, 6)?, number(6, 8)?)?;
    let time = date.and_hms_opt(number(9, 11)?, number(11, 13)?, number(13, 15)?)?;
    let time = Timestamp::from_seconds(time.and_utc().timestamp().try_into().ok()?);
    let is_suffix = suffix.is_empty() || suffix.strip_prefix('-').is_some_and(is_token);
    (is_suffix && self::name(time, None) == stamp).then_some(time)
}

pub fn is_token(text: &str) -> bool {
    text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn snapshot_name(index: usize, attempt: &str, encrypted: bool) -> String {
    object_name(&format!("snapshot-{index}.{attempt}.rdb"), encrypted)
}

pub fn users_name(attempt: &str, encrypted: bool) -> String {
    object_name(&format!("users.{attempt}.acl"), encrypted)
}

fn object_name(plain: &str, encrypted: bool) -> String {
    format!("{plain}{COMPRESSED}{}", if encrypted { ENCRYPTED } else { "" })
}

fn is_own_object(name: &str) -> bool {
    let (mut parts, encrypted) = (name.split('.'), name.ends_with(ENCRYPTED));
    let index = parts.next().and_then(|it| it.strip_prefix("snapshot-")?.parse().ok());
    parts.next().filter(|attempt| is_token(attempt)).is_some_and(|attempt| match index {
        Some(index) => name == snapshot_name(index, attempt, encrypted),
        None => name == users_name(attempt, encrypted),
    })
}

/// The directories of the whole backups among `objects`, oldest first.
pub fn backups(objects: &[StoreUrl]) -> Vec<StoreUrl> {
    let manifests = objects.iter().filter(|object| object.name() == MANIFEST);
    let mut found: Vec<_> =
        manifests.map(StoreUrl::parent).filter(|dir| time_of(dir.name()).is_some()).collect();
    found.sort_by(|a, b| (a.name(), &a.path).cmp(&(b.name(), &b.path)));
    found
}

/// The backup that `url` stands for: itself, or the newest under it.
pub fn newest(url: &StoreUrl, objects: &[StoreUrl]) -> Result<StoreUrl, Problem> {
    if objects.contains(&url.join(MANIFEST)) {
        return Ok(url.clone());
    }
    let mut found = backups(objects);
    let group = |backup: &StoreUrl| backup.parent().parent();
    let inside = found.iter().map(group).filter(|group| group.path.len() > url.path.len());
    let groups: BTreeSet<_> = inside.map(String::from).collect();
    if groups.len() > 1 {
        let cure = format!("name one of {}", Vec::from_iter(groups).join(", "));
        let detail = format!("{url} holds the backups of several groups");
        return Err(Problem::new(Cause::BackupAmbiguous, detail, cure));
    }
    found.pop().ok_or_else(|| {
        let detail = format!("there is no backup and no RDB file at {url}");
        Problem::new(
            Cause::BackupMissing,
            detail,
            "correct the URL; `redis-agent backups` lists them",
        )
    })
}

/// What to delete from the series of `taken`, which is a backup that has just become whole. The
/// manifests come first, so that no backup is ever listed with a part missing.
pub fn expired(
    objects: &[StoreUrl],
    taken: &StoreUrl,
    keep: Option<Keep>,
    now: Timestamp,
) -> Vec<StoreUrl> {
    let is_earlier = |dir: &StoreUrl| {
        dir.parent() == taken.parent()
            && time_of(dir.name()).is_some_and(|time| Some(time) <= time_of(taken.name()))
            && dir != taken
    };
    let whole: Vec<_> = backups(objects).into_iter().filter(is_earlier).collect();
    let is_kept = |(newer, dir): &(usize, &StoreUrl)| match keep {
        None => true,
        Some(Keep::Count(count)) => *newer < count,
        Some(Keep::Age(age)) => time_of(dir.name()).is_some_and(|time| now.since(time) <= age),
    };
    let kept: BTreeSet<_> =
        (1..).zip(whole.iter().rev()).filter(is_kept).map(|it| &it.1.path).collect();
    let is_expired = |object: &&StoreUrl| {
        let (dir, name) = (object.parent(), object.name());
        is_earlier(&dir) && !kept.contains(&dir.path) && (name == MANIFEST || is_own_object(name))
    };
    let mut expired: Vec<_> = objects.iter().filter(is_expired).cloned().collect();
    expired.sort_by_key(|object| object.name() != MANIFEST);
    expired
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const DAY: u64 = 86_400_000;
    const SNAPSHOT: &str = "snapshot-0.0123abcd.rdb.zst.age";

    fn dir(series: &str, day: u64) -> StoreUrl {
        format!("s3://b/p/{series}/{}", name(Timestamp(day * DAY), None)).parse().unwrap()
    }

    fn whole(series: &str, day: u64) -> [StoreUrl; 2] {
        [SNAPSHOT, MANIFEST].map(|name| dir(series, day).join(name))
    }

    #[test]
    fn retention_deletes_only_older_backups_and_leftovers_of_its_own_series() {
        let mut objects = [1, 2, 4, 5, 7].map(|day| whole("g/s", day)).concat();
        objects.extend(whole("g/other", 1));
        objects.extend([3, 6].map(|day| dir("g/s", day).join(SNAPSHOT)));
        objects.extend(["notes.txt", "snapshot-0.rdb.zst"].map(|name| dir("g/s", 1).join(name)));
        objects.push("s3://b/p/g/s/mine/manifest.json".parse().unwrap());
        let days = |days: u64| Some(Keep::Age(Duration::from_millis(days * DAY)));
        for (keep, backups) in [
            (None, &[][..]),
            (Some(Keep::Count(4)), &[]),
            (Some(Keep::Count(3)), &[1]),
            (Some(Keep::Count(1)), &[1, 2, 4]),
            (days(98), &[1]),
            (days(1), &[1, 2, 4]),
        ] {
            let of = |name| backups.iter().map(move |day| dir("g/s", *day).join(name));
            let leftover = dir("g/s", 3).join(SNAPSHOT);
            let wanted: Vec<_> = of(MANIFEST).chain(of(SNAPSHOT)).chain([leftover]).collect();
            assert_eq!(
                expired(&objects, &dir("g/s", 5), keep, Timestamp(100 * DAY)),
                wanted,
                "{keep:?}"
            );
        }
    }

    #[test]
    fn a_prefix_stands_for_its_newest_whole_backup_unless_it_has_several_groups() {
        let mut objects = [whole("g/b", 1), whole("g/a", 2)].concat();
        objects.push(dir("g/a", 3).join(SNAPSHOT));
        let find = |url: &str, objects: &[_]| {
            newest(&url.parse().unwrap(), objects).map_err(|it| it.cause)
        };
        assert_eq!(find("s3://b/p", &objects), Ok(dir("g/a", 2)));
        assert_eq!(find(&dir("g/b", 1).to_string(), &objects), Ok(dir("g/b", 1)));
        assert_eq!(find("s3://b/p", &objects[4..]), Err(Cause::BackupMissing));
        objects.extend(whole("h/a", 1));
        assert_eq!(find("s3://b/p", &objects), Err(Cause::BackupAmbiguous));
    }

    #[test]
    fn only_a_name_that_the_agent_gives_has_a_time() {
        assert_eq!(time_of("19700102T000001Z-0123abcd"), Some(Timestamp(DAY + 1000)));
        for name in [
            "19700102T000001Z-copy",
            "19701302T000001Z",
            "19700102X000001Z",
            "..",
            "é9700102T000001Z",
        ] {
            assert_eq!(time_of(name), None, "{name}");
        }
    }
}
