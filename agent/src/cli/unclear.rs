//! Refuses an argument that is empty, or a list that is given twice, in every command.

use std::collections::BTreeMap;

use clap::{ArgMatches, Command};

use crate::settings::Flags;

/// An empty value means something here: it is passed on to the server, as in `set save ""`.
const MAY_BE_EMPTY: [&str; 2] = ["value", "server_args"];
/// A bad setting must not end these. It is a mistake like any other, which the sidecar reports.
const OUTLIVE_BAD_SETTINGS: [&str; 2] = ["serve", "probe"];
/// The later of two flags wins, but a second list may just as well be meant to add to the first.
const LISTS: [&str; 6] = [
    "--peers",
    "--sentinels",
    "--announce-map",
    "--modules-dirs",
    "--module-args",
    "--redis-defaults",
];

/// A setting may stand before or after the command's name, so both places are read together.
pub fn check(grammar: &Command, matches: &ArgMatches) -> Result<(), String> {
    let own = matches
        .subcommand()
        .and_then(|(name, matches)| Some((grammar.find_subcommand(name)?, matches)));
    let skips_settings =
        matches.subcommand_name().is_some_and(|name| OUTLIVE_BAD_SETTINGS.contains(&name));
    let mut lists = BTreeMap::new();
    for (command, matches) in [(grammar, matches)].into_iter().chain(own) {
        for arg in command.get_arguments().filter(|arg| !(skips_settings && Flags::has(arg))) {
            let id = arg.get_id().as_str();
            for value in matches.try_get_raw(id).ok().flatten().into_iter().flatten() {
                let name = (arg.get_long())
                    .map_or_else(|| format!("<{}>", id.to_uppercase()), |it| format!("--{it}"));
                if value.to_string_lossy().trim().is_empty() && !MAY_BE_EMPTY.contains(&id) {
                    return Err(format!(
                        "{name} is empty, as from an unset variable; give it a value, or leave it out"
                    ));
                }
                if LISTS.contains(&&*name) && *lists.entry(name.clone()).or_insert(value) != value {
                    return Err(format!("{name} is given twice; give one list, with commas"));
                }
            }
        }
    }
    Ok(())
}
