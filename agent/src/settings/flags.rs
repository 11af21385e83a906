//! Every setting as a command-line flag, before or after the command's name.

use std::collections::BTreeMap;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::keys;

/// The flag that names the settings file. It is no key of that file.
pub const CONFIG: &str = "config";
/// Keeps the IDs of these flags apart from those of a command's own arguments.
const ID_PREFIX: &str = "setting:";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flags(BTreeMap<&'static str, String>);

impl Flags {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Whether `arg` is the flag of a setting.
    pub fn has(arg: &Arg) -> bool {
        arg.get_id().as_str().starts_with(ID_PREFIX)
    }

    /// The same flags, for a child process.
    pub fn to_args(&self) -> Vec<String> {
        self.iter().map(|(key, value)| format!("--{}={value}", keys::flag(key))).collect()
    }

    /// Lets the subcommands take the flags too. Clap's global arguments would be copied into all
    /// of them, at a cost of 1 MiB; these are made only for the one that is run.
    pub fn offer_to_subcommands(command: Command) -> Command {
        command.mut_subcommands(|subcommand| subcommand.defer(<Self as clap::Args>::augment_args))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }
}

impl<V: Into<String>> FromIterator<(&'static str, V)> for Flags {
    fn from_iter<I: IntoIterator<Item = (&'static str, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}

fn id(key: &str) -> String {
    format!("{ID_PREFIX}{key}")
}

fn arg(key: &str) -> Arg {
    let arg = Arg::new(id(key)).long(keys::flag(key));
    // Every value is kept, so that the command line can refuse a list that is given twice.
    arg.action(ArgAction::Append).help_heading("Settings")
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = arg(CONFIG).value_name("FILE").help(
            "The settings file [default: /etc/redis-agent/agent.toml, if it exists]. \
             Every setting is also a flag, and `redis-agent --help` lists them",
        );
        let settings = keys::all().map(|key| {
            let help = format!("{} [default: {}]", key.help, key.default).replace('`', "");
            let arg = arg(key.name).value_name("VALUE").help(help).hide_short_help(true);
            match key.default {
                "`true`" | "`false`" => arg.num_args(0..=1).default_missing_value("true"),
                _ => arg,
            }
        });
        command.arg(config).args(settings)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let later = matches.subcommand().map(|(_, matches)| matches);
        let raw = |key| {
            let mut places = later.into_iter().chain([matches]);
            places.find_map(|it| it.get_many::<String>(&id(key))?.next_back())
        };
        let names = keys::all().map(|key| key.name).chain([CONFIG]);
        Ok(names.filter_map(|key| Some((key, raw(key)?))).collect())
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
