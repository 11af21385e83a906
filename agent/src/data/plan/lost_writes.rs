//! What a member does before it follows a primary that may lack writes which the member holds.
//!
//! Following means a full sync, which overwrites the member's files. The rule is the same for
//! replication and for a cluster shard.

use std::fmt::Display;

use crate::model::data_files::Position;
use crate::model::{Cause, Problem};

/// What is known of the data that a member holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    /// The replication offset of the data. For an AOF this is only a lower bound.
    pub offset: u64,
    pub exact: bool,
    /// The member was the primary of this data when it stopped or was cut off.
    pub was_primary: bool,
    /// It was shut down on purpose as the primary while a replica was lagging.
    pub stopped_ahead: bool,
}

/// Whether the primary lacks writes that the member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lacks {
    /// It lacks nothing, or no more than the last writes before a crash.
    Nothing,
    Perhaps,
    Certainly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Follow,
    /// Make the primary a replica of this member.
    TakeRoleBack,
    SetFilesAside,
}

/// `fork` is the offset at which the primary's history diverged from the member's. It is inexact if
/// the primary was promoted from an AOF or without a complete copy, and absent if unrecorded.
///
/// An AOF has no offset, so after an ordinary crash nothing shows that it is ahead. That counts as
/// `Nothing`, or each crash would leave another copy on the volume.
pub fn lacks(held: &Held, fork: Option<&Position>) -> Lacks {
    match fork {
        Some(fork) if fork.exact && held.offset > fork.offset => Lacks::Certainly,
        Some(fork) if held.exact && held.offset <= fork.offset => Lacks::Nothing,
        Some(fork) if fork.exact && !held.stopped_ahead => Lacks::Nothing,
        None if !held.was_primary => Lacks::Nothing,
        _ => Lacks::Perhaps,
    }
}

/// `may_take_back` says that no client has written to the primary since its promotion, and that no
/// person chose it.
pub fn remedy(held: &Held, lacks: Lacks, may_take_back: bool) -> Remedy {
    match lacks {
        Lacks::Nothing => Remedy::Follow,
        Lacks::Certainly if may_take_back => Remedy::TakeRoleBack,
        Lacks::Perhaps if may_take_back && held.was_primary => Remedy::TakeRoleBack,
        _ => Remedy::SetFilesAside,
    }
}

/// What the member reports when it sets its files aside.
pub fn report(lacks: Lacks, primary: impl Display) -> Problem {
    let holds = if lacks == Lacks::Certainly { "held" } else { "may have held" };
    Problem::new(
        Cause::WritesSetAside,
        format!("this member {holds} acknowledged writes that the primary {primary} lacks"),
        "load the files into a spare server to recover those writes, and then delete them",
    )
}

/// Whether a part of the replication stream changes no data. An idle primary still sends pings,
/// and passes on the messages that the Sentinels publish.
pub fn changes_no_data(mut stream: &[u8]) -> bool {
    const HARMLESS: [&str; 5] = ["PING", "SELECT", "REPLCONF", "PUBLISH", "SPUBLISH"];
    while !stream.is_empty() {
        let Some((name, rest)) = split_command(stream) else { return false };
        if !HARMLESS.iter().any(|harmless| name.eq_ignore_ascii_case(harmless.as_bytes())) {
            return false;
        }
        stream = rest;
    }
    true
}

/// The name of the first command in `stream`, and what follows that command.
fn split_command(stream: &[u8]) -> Option<(&[u8], &[u8])> {
    let (words, mut rest) = split_length(stream, b'*')?;
    let mut name = None;
    for _ in 0..words {
        let (length, body) = split_length(rest, b'$')?;
        let (word, after) = body.split_at_checked(length)?;
        name.get_or_insert(word);
        rest = after.strip_prefix(b"\r\n")?;
    }
    Some((name?, rest))
}

fn split_length(stream: &[u8], kind: u8) -> Option<(usize, &[u8])> {
    let line = stream.strip_prefix(&[kind])?;
    let (digits, rest) = line.split_at(line.iter().position(|byte| *byte == b'\r')?);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest.strip_prefix(b"\r\n")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_kept_on_evidence_and_not_after_every_crash() {
        let aof = |offset| Held { offset, was_primary: true, ..Held::default() };
        let snapshot = |offset| Held { offset, exact: true, ..Held::default() };
        let drained = Held { stopped_ahead: true, ..aof(100) };
        let fork = |offset, exact| Some(Position { offset, exact, ..Position::default() });
        // What the member holds, the fork; then the remedy with and without a write since.
        use Remedy::*;
        for (row, (held, fork, written, unwritten)) in [
            (aof(0), fork(100, true), Follow, Follow),
            (aof(100), fork(100, true), Follow, Follow),
            (aof(101), fork(100, true), SetFilesAside, TakeRoleBack),
            (snapshot(100), fork(100, true), Follow, Follow),
            (snapshot(101), fork(100, true), SetFilesAside, TakeRoleBack),
            (drained.clone(), fork(100, true), SetFilesAside, TakeRoleBack),
            (Held { exact: true, ..drained }, fork(100, true), Follow, Follow),
            (aof(0), fork(0, false), SetFilesAside, TakeRoleBack),
            (Held::default(), fork(0, false), SetFilesAside, SetFilesAside),
            (snapshot(100), fork(100, false), Follow, Follow),
            (snapshot(101), fork(100, false), SetFilesAside, SetFilesAside),
            (aof(0), None, SetFilesAside, TakeRoleBack),
            (snapshot(100), None, Follow, Follow),
        ]
        .into_iter()
        .enumerate()
        {
            let found = [false, true].map(|it| remedy(&held, lacks(&held, fork.as_ref()), it));
            assert_eq!(found, [written, unwritten], "row {row}");
        }
    }

    #[test]
    fn only_a_whole_stream_of_pings_and_messages_changes_no_data() {
        let ping = "*1\r\n$4\r\nping\r\n";
        let publish = "*3\r\n$7\r\nPUBLISH\r\n$1\r\nc\r\n$4\r\n*1\r\n\r\n";
        let delete = "*2\r\n$3\r\nDEL\r\n$4\r\nPING\r\n";
        for (stream, expected) in [
            (String::new(), true),
            ([ping, publish, ping].concat(), true),
            ([ping, delete, ping].concat(), false),
            (ping[..ping.len() - 1].to_owned(), false),
            ("*0\r\n".into(), false),
            ("*1\r\n$99999999999999999999\r\n".into(), false),
        ] {
            assert_eq!(changes_no_data(stream.as_bytes()), expected, "{stream:?}");
        }
    }
}
