//! Checks docs/settings.md and the sample file against the table of keys.

use super::Case;
use crate::model::Settings;
use crate::settings::keys;

const MANUAL: &str = include_str!("../../../../docs/settings.md");
const SAMPLE: &str = include_str!("../../../../config/agent.toml");

#[test]
fn the_manual_holds_every_table() {
    for section in keys::SECTIONS {
        let rows = section
            .keys
            .iter()
            .map(|key| format!("| `{}` | {} | {} |\n", key.name, key.default, key.help));
        let rows: String = rows.collect();
        let table = format!(
            "### {}\n\n| Key | Default | Meaning |\n|---|---|---|\n{rows}\n",
            section.title
        );
        assert!(MANUAL.contains(&table), "docs/settings.md should hold:\n\n{table}");
    }
}

#[test]
fn a_default_that_the_table_gives_as_a_value_is_the_real_one() {
    let read =
        |case: Case| Settings { run_dir: "/".into(), ..case.flag("tls_dir", "/tls").settings() };
    let literal = |key: &keys::Key| {
        key.default.strip_prefix('`')?.strip_suffix('`').filter(|value| !value.contains('`'))
    };
    let defaults: Vec<_> = keys::all().filter_map(|key| Some((key.name, literal(key)?))).collect();
    assert!(defaults.len() > 15);
    for (key, value) in defaults {
        assert_eq!(read(Case::new().flag(key, value)), read(Case::new()), "{key}");
    }
}

#[test]
fn every_key_is_read() {
    for key in keys::all().map(|key| key.name) {
        let base = || {
            let case = Case::new().flag("tls_dir", "/tls").flag("run_dir", "/none");
            match key.starts_with("source_") {
                true => case.flag("source", "rediss://old.test"),
                false => case.flag("topology", "replication").flag("auto_join", "no"),
            }
        };
        let loaded = base().flag(key, "/odd\"value").load();
        assert!(loaded.mistakes.is_some() || loaded.settings != base().settings(), "{key}");
    }
}

#[test]
fn the_sample_file_is_valid() {
    assert!(Case::new().file(SAMPLE).settings().group.me.is_some());
}
