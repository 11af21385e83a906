//! The `max_lag` limit that a load balancer can set on a replica.

use std::str::FromStr;

use crate::model::{Cause, Info, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxLag {
    /// Bytes of the replication stream.
    Bytes(u64),
    /// Seconds since the replica last heard from the primary.
    Seconds(u64),
}

impl FromStr for MaxLag {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let bytes = |count: u64, shift: u32| Ok(Self::Bytes(count.saturating_mul(1 << shift)));
        match (digits.parse(), unit) {
            (Ok(count), "" | "b") => bytes(count, 0),
            (Ok(count), "kb") => bytes(count, 10),
            (Ok(count), "mb") => bytes(count, 20),
            (Ok(count), "gb") => bytes(count, 30),
            (Ok(count), "s") => Ok(Self::Seconds(count)),
            _ => Err(Problem::new(
                Cause::BadRequest,
                format!("max_lag is {text:?}"),
                "give bytes (4096, 16mb) or seconds (15s)",
            )),
        }
    }
}

impl MaxLag {
    /// A lag that cannot be measured counts as over the limit.
    pub fn exceeded(self, replica: &Info, bytes_behind: Option<u64>) -> Option<Problem> {
        let (lag, limit, unit) = match self {
            Self::Bytes(limit) => (bytes_behind, limit, "bytes"),
            Self::Seconds(limit) => (replica.number("master_last_io_seconds_ago"), limit, "s"),
        };
        let detail = match lag {
            Some(lag) if lag <= limit => return None,
            Some(lag) => format!("this replica is {lag} {unit} behind, over the {limit} allowed"),
            None => "the primary does not answer, so the lag is unknown".to_owned(),
        };
        Some(Problem::new(Cause::Lagging, detail, "ask another member"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits() {
        for (limit, heard, behind, passes) in [
            ("1KB", 0, Some(1024), true),
            ("1kb", 0, Some(1025), false),
            ("0", 0, None, false),
            ("10s", 10, None, true),
            ("10s", 11, Some(0), false),
            ("10s", -1, Some(0), false),
        ] {
            let info = Info::parse(format!("master_last_io_seconds_ago:{heard}"));
            let exceeded = limit.parse::<MaxLag>().unwrap().exceeded(&info, behind);
            assert_eq!(exceeded.is_none(), passes, "{limit} {heard} {behind:?}");
        }
        assert!(["", "-1", "1.5mb", "5m"].iter().all(|text| text.parse::<MaxLag>().is_err()));
    }
}
