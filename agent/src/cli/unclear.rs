//! Refuses an argument that is empty, or a list that is given twice, in every command.

use std::collections::BTreeMap;

use clap::{ArgMatches, Command};

use crate::settings::Flags;

/// An empty value means something here: it is passed on to the server, as in `set save ""`.
const MAY_BE_EMPTY: [&str; 3] = ["value", "server_args", "arguments"];
/// These commands must not exit on a bad setting. The sidecar reports it like any other mistake.
const OUTLIVE_BAD_SETTINGS: [&str; 2] = ["serve", "probe"];
/// Two values for one of these flags are refused, as the user may expect the lists to be merged.
const LISTS: [&str; 8] = [
    "--restore-url",
    "--backup-recipients",
    "--peers",
    "--sentinels",
    "--announce-map",
    "--modules-dirs",
    "--module-args",
    "--redis-defaults",
];

/// A setting may come before or after the command's name, so both places are read together.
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
