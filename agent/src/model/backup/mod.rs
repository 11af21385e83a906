//! Where backups go, when, and for how long they stay.

pub mod keys;
mod manifest;
mod url;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use croner::Cron;
use serde::{Deserialize, Serialize};

pub use self::manifest::{FORMAT, Manifest, Object, SnapshotEntry};
pub use self::url::{Cloud, StoreUrl};
use super::Timestamp;
use super::time::parse_duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupSettings {
    pub url: Option<StoreUrl>,
    pub schedule: Option<CronSchedule>,
    /// `None` keeps every backup.
    pub keep: Option<Keep>,
    /// Public keys of age.
    pub recipients: Vec<String>,
    pub identity_file: Option<PathBuf>,
    pub credentials_dir: Option<PathBuf>,
    pub instance_credentials: bool,
    /// One prefix, one backup, or any number of RDB files.
    pub restore: Vec<StoreUrl>,
    pub restore_credentials_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    Count(usize),
    Age(Duration),
}

/// A valid cron expression, in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CronSchedule(String);

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse(), parse_duration(text)) {
            (Ok(count @ 1..), _) => Ok(Self::Count(count)),
            (Err(_), Ok(age)) if !age.is_zero() => Ok(Self::Age(age)),
            _ => Err(format!("{text:?} is neither a count such as 14 nor an age such as 30d")),
        }
    }
}

impl FromStr for CronSchedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = "write it like \"0 3 * * *\" or @daily";
        text.parse::<Cron>()
            .map_err(|why| format!("{text:?} is not a cron expression ({why}); {example}"))?;
        let schedule = Self(text.to_owned());
        let never = || format!("{text:?} names no date that exists; {example}");
        schedule.next_after(Timestamp(0)).map(|_| schedule).ok_or_else(never)
    }
}

impl CronSchedule {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.find(time, |cron, time| cron.find_next_occurrence(time, false).ok())
    }

    /// The latest scheduled time that is not after `time`.
    pub fn latest_by(&self, time: Timestamp) -> Option<Timestamp> {
        self.find(time, |cron, time| cron.find_previous_occurrence(time, true).ok())
    }

    fn find(
        &self,
        time: Timestamp,
        search: fn(&Cron, &DateTime<Utc>) -> Option<DateTime<Utc>>,
    ) -> Option<Timestamp> {
        let time = DateTime::from_timestamp(time.seconds().try_into().ok()?, 0)?;
        let found = search(&self.0.parse().ok()?, &time)?;
        Some(Timestamp::from_seconds(found.timestamp().try_into().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_a_count_and_zero_is_refused() {
        let day = Duration::from_secs(86_400);
        for (text, keep) in [
            ("14", Some(Keep::Count(14))),
            ("30d", Some(Keep::Age(30 * day))),
            ("2 Weeks", Some(Keep::Age(14 * day))),
            ("0", None),
            ("0d", None),
            ("3M", None),
            ("all", None),
        ] {
            assert_eq!(text.parse().ok(), keep, "{text}");
        }
    }

    #[test]
    fn a_scheduled_time_is_the_latest_from_its_first_millisecond_on() {
        let (schedule, hour): (CronSchedule, _) = ("0 3 * * *".parse().unwrap(), 3_600_000);
        for (now, latest, next) in
            [(27 * hour - 1, 3, 27), (27 * hour, 27, 51), (27 * hour + 999, 27, 51)]
        {
            assert_eq!(schedule.latest_by(Timestamp(now)), Some(Timestamp(latest * hour)));
            assert_eq!(schedule.next_after(Timestamp(now)), Some(Timestamp(next * hour)));
        }
        for bad in ["0 3 * *", "61 * * * *", "0 0 30 2 *", "daily"] {
            assert!(bad.parse::<CronSchedule>().is_err(), "{bad}");
        }
        assert!("@Daily".parse::<CronSchedule>().is_ok());
    }
}
