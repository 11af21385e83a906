//! The finding for a full sync that starts over and over.

use super::{Findings, Level, Syncs};
use crate::model::text::mebibytes;
use crate::model::{Cause, Problem};

pub(super) fn check(Syncs { primary, info, buffer_limits }: &Syncs, found: &mut Findings) {
    let syncs = info.number::<u64>("sync_full").unwrap_or(0);
    let replicas = info.number::<u64>("connected_slaves").unwrap_or(0).max(1);
    // Older servers lack this counter, so for them the buffer limit is only the likeliest cause.
    let (level, evidence) = match info.number::<u64>("client_output_buffer_limit_disconnections") {
        Some(dropped @ 1..) if syncs > 1 => {
            (Level::Error, format!("it has dropped {dropped} connections at such a limit"))
        }
        None if syncs > replicas.saturating_add(1) => {
            (Level::Warning, "its log says whether it drops replicas at that limit".to_owned())
        }
        _ => return,
    };
    let detail = format!(
        "a replica has no link, and the primary {primary} has begun {syncs} full syncs; its \
         `client-output-buffer-limit replica` is {}, and {evidence}",
        replica_limits(buffer_limits).unwrap_or_else(|| "unknown".into())
    );
    let cure = "raise `client-output-buffer-limit replica` in `redis_config` until it holds all \
                that is written during one sync, and leave the container memory for that";
    found.add(level, Problem::new(Cause::SyncRestarts, detail, cure));
}

fn replica_limits(all: &str) -> Option<String> {
    let mut words = all.split_whitespace().skip_while(|it| !["slave", "replica"].contains(it));
    let size = |word: &str| match word.parse().ok()? {
        0 => Some("no limit".to_owned()),
        bytes => Some(mebibytes(bytes)),
    };
    let (hard, soft) = (size(words.nth(1)?)?, size(words.next()?)?);
    Some(format!("{hard} at once and {soft} for {} s", words.next()?))
}
