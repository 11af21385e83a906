//! Keeps, ignores or refuses each of the user's `sentinel` lines. A trial run cannot check them:
//! Sentinel reads them only at a real start, and a group's lines only once it monitors that group.

use super::rules::Ruling;
use super::{sentinel, table, values};
use crate::model::sentinel::{QUORUM_HOLD, managed_group};
use crate::model::{Flavour, Host, Release, ServerVersion, Settings};

/// Each kind of line, with what follows it. Those that start with `GROUP` need its `monitor`.
const KINDS: [(&str, &str); 25] = [
    ("monitor", "GROUP HOST PORT QUORUM"),
    ("down-after-milliseconds", "GROUP POSITIVE-NUMBER"),
    ("failover-timeout", "GROUP POSITIVE-NUMBER"),
    ("parallel-syncs", "GROUP POSITIVE-NUMBER"),
    ("master-reboot-down-after-period", "GROUP NUMBER"),
    ("primary-reboot-down-after-period", "GROUP NUMBER"),
    ("notification-script", "GROUP PATH"),
    ("client-reconfig-script", "GROUP PATH"),
    ("rename-command", "GROUP COMMAND NAME"),
    ("auth-user", "GROUP USER"),
    ("auth-pass", "GROUP PASSWORD"),
    ("config-epoch", "GROUP NUMBER"),
    ("leader-epoch", "GROUP NUMBER"),
    ("known-replica", "GROUP HOST PORT"),
    ("known-slave", "GROUP HOST PORT"),
    ("known-sentinel", "GROUP HOST PORT ID"),
    ("current-epoch", "NUMBER"),
    ("myid", "ID"),
    ("announce-ip", "ADDRESS"),
    ("announce-port", "NUMBER"),
    ("resolve-hostnames", "yes|no"),
    ("announce-hostnames", "yes|no"),
    ("deny-scripts-reconfig", "yes|no"),
    ("sentinel-user", "USER"),
    ("sentinel-pass", "PASSWORD"),
];

/// Looks `word` up in `KINDS`, ignoring case.
pub fn kind(word: &[u8]) -> Option<(&'static str, &'static str)> {
    KINDS.into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name.as_bytes()))
}

pub fn is_per_group(word: &[u8]) -> bool {
    kind(word).is_some_and(|(_, form)| form.starts_with("GROUP"))
}

/// Whether `version` lacks this option. `args` are the words after `sentinel`.
pub fn is_lacking(args: &[Vec<u8>], version: ServerVersion) -> bool {
    match args.first().and_then(|word| kind(word)) {
        Some(("master-reboot-down-after-period", _)) => version.release < Release(7, 0, 0),
        Some(("primary-reboot-down-after-period", _)) => {
            version.flavour == Flavour::Redis || version.release < Release(8, 0, 0)
        }
        _ => false,
    }
}

/// The program that the line has Sentinel run.
pub fn script(args: &[Vec<u8>]) -> Option<&[u8]> {
    let (_, form) = kind(args.first()?)?;
    args.get(2).filter(|_| form.ends_with("PATH")).map(Vec::as_slice)
}

pub(super) fn ruling(settings: &Settings, args: &[Vec<u8>]) -> Ruling {
    let Some(((kind, form), args)) =
        args.split_first().and_then(|(first, rest)| Some((kind(first)?, rest)))
    else {
        return Ruling::Refused(unknown(args.first().map_or(&[], Vec::as_slice)));
    };
    // Sentinel itself ignores the old form of `known-sentinel`, which has no id.
    let form = if args.len() == 3 { form.trim_end_matches(" ID") } else { form };
    let parts = form.split(' ');
    if parts.clone().count() != args.len() || !parts.zip(args).all(|(part, arg)| fits(part, arg)) {
        return Ruling::Refused(format!("takes {form}"));
    }
    let named = args.first().filter(|_| form.starts_with("GROUP"));
    let is_ours = named.is_none_or(|name| {
        settings.group.name.as_ref().is_some_and(|ours| ours.as_bytes() == *name)
    });
    let managed = managed_group(settings);
    let overruled = |why: &str| Ruling::Overruled(why.into());
    let says_no = args.first().is_some_and(|word| word.eq_ignore_ascii_case(b"no"));
    match kind {
        "monitor" => monitor(settings, is_ours, number(&args[3]).unwrap_or_default()),
        "config-epoch" | "leader-epoch" | "current-epoch" => {
            overruled("it would undo the failovers that this Sentinel has seen since")
        }
        "announce-ip" | "announce-port" => overruled("it is set by the `announce*` settings"),
        _ if !is_ours => managed.map_or(Ruling::InForce, |ours| {
            Ruling::Noted(format!("is for another group, and does nothing for {ours}"))
        }),
        "myid" if settings.group.own_sentinel().is_some() => {
            overruled("the id is derived from `group` and `sentinels`")
        }
        "resolve-hostnames" | "announce-hostnames" if says_no && sentinel::uses_names(settings) => {
            overruled("the agents know the members by name")
        }
        "down-after-milliseconds" if settings.sentinel.down_after_given => {
            overruled("it is set by the `sentinel_down_after` setting")
        }
        "failover-timeout" if settings.sentinel.failover_timeout_given => {
            overruled("it is set by the `sentinel_failover_timeout` setting")
        }
        "auth-pass" if settings.auth.password.is_none() && !settings.group.peers.is_empty() => {
            overruled("put the data servers' password in `password_file`")
        }
        "auth-user" | "auth-pass"
            if settings.auth.password.is_some() || !settings.group.peers.is_empty() =>
        {
            overruled("it is set by the `password_file` and `sentinel_user` settings")
        }
        "known-replica" | "known-slave" | "known-sentinel" if managed.is_some() => {
            overruled("Sentinel finds the members itself")
        }
        "rename-command" if managed.is_some() => {
            overruled("the data servers keep the names of the commands that Sentinel sends")
        }
        _ => Ruling::InForce,
    }
}

fn monitor(settings: &Settings, is_ours: bool, quorum: u64) -> Ruling {
    let (count, managed) = (settings.group.sentinels.len() as u64, managed_group(settings));
    let quorum_is_set = is_ours && settings.sentinel.quorum.is_some();
    let address = "gives only its quorum: the agent finds the primary among `peers`";
    match managed {
        _ if quorum >= QUORUM_HOLD.into() => {
            Ruling::Refused(format!("takes a quorum below {QUORUM_HOLD}"))
        }
        Some(_) if quorum_is_set => Ruling::Overruled(
            "the agent finds the primary among `peers`, and `sentinel_quorum` sets the quorum"
                .into(),
        ),
        None if quorum_is_set => {
            Ruling::Noted("gives only its address: `sentinel_quorum` sets the quorum".into())
        }
        _ if is_ours && count > 0 && quorum > count => {
            Ruling::Refused(format!("has a quorum that {count} Sentinels can never reach"))
        }
        Some(_) if is_ours => Ruling::Noted(address.into()),
        Some(ours) => {
            Ruling::Noted(format!("adds a group beside {ours}, which no agent looks after"))
        }
        None => Ruling::InForce,
    }
}

fn fits(part: &str, word: &[u8]) -> bool {
    let within = |least, most| number(word).is_some_and(|n| (least..=most).contains(&n));
    match part {
        "NUMBER" => number(word).is_some(),
        "POSITIVE-NUMBER" | "QUORUM" => within(1, i32::MAX as u64),
        "PORT" => within(1, u16::MAX.into()),
        "HOST" => str::from_utf8(word).is_ok_and(|text| text.parse::<Host>().is_ok()),
        "ID" => word.len() == 40,
        "yes|no" => values::is_yes_or_no(word),
        _ => true,
    }
}

pub(super) fn number(word: &[u8]) -> Option<u64> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// Leaves the word out, as it may be a password in the wrong place.
fn unknown(word: &[u8]) -> String {
    let word = String::from_utf8_lossy(&word[..word.len().min(64)]).to_ascii_lowercase();
    match table::nearest_of(&word, KINDS.iter().map(|(name, _)| *name)) {
        Some(nearest) => format!("has no such option; did you mean `{nearest}`?"),
        None => "has no such option".into(),
    }
}
