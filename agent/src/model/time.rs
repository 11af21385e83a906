//! A point in time as plain data, so that planning code takes the time as an argument.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// The time between the two, whichever is later.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const END_OF_YEAR_9999: u64 = 253_402_300_799;
        let time = UNIX_EPOCH + Duration::from_secs(self.seconds().min(END_OF_YEAR_9999));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}

/// Reads a duration as a user writes it. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if let Ok(seconds) = text.parse() {
        return Ok(Duration::from_secs(seconds));
    }
    if has_capital_m(text) {
        return Err(format!("{text:?} could mean minutes or months; write minutes like 30m"));
    }
    // The library would read `1 5m` as 15 minutes.
    let words: Vec<_> = text.split_whitespace().collect();
    let is_digit = |c: char| c.is_ascii_digit();
    let is_split =
        words.windows(2).any(|it| it[0].ends_with(is_digit) && it[1].starts_with(is_digit));
    let parsed = humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|_| !is_split);
    parsed.ok_or_else(|| format!("{text:?} is not a duration; write it like 500ms, 30s or 2h"))
}

/// Whether a duration has the unit `M`, which is minutes to some programs and months to others.
pub fn has_capital_m(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_one_meaning_or_is_refused() {
        for (text, milliseconds) in [
            ("90", Some(90_000)),
            (" 10m ", Some(600_000)),
            ("10MIN", Some(600_000)),
            ("1H 30m", Some(5_400_000)),
            ("500MS", Some(500)),
            ("10 s", Some(10_000)),
            ("10M", None),
            ("1h30M", None),
            ("1h 30", None),
            ("1 5m", None),
            ("1.5", None),
            ("-1", None),
            ("", None),
        ] {
            assert_eq!(
                parse_duration(text).ok(),
                milliseconds.map(Duration::from_millis),
                "{text}"
            );
        }
    }
}
