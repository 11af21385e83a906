//! One file a target.

pub mod acl;
pub mod backup;
pub mod cluster_nodes;
pub mod data_files;
pub mod info;
pub mod kubeblocks_actions;
pub mod pem;
pub mod redis_conf;
pub mod sentinel_conf;
pub mod settings_file;
pub mod variables;

use redis_agent::internals::conf::syntax;
use redis_agent::internals::model::Directive;

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}

/// The directives of a config file; `None` if it has a fault.
fn directives(file: &[u8]) -> Option<Vec<Directive>> {
    Some(syntax::parse(file).ok()?.into_iter().map(|(_, directive)| directive).collect())
}

/// Whatever the words hold, `file` has these directives and no others, in printable ASCII.
fn assert_reads_as(file: &str, expected: &[Directive]) {
    assert_eq!(directives(file.as_bytes()).as_deref(), Some(expected), "{file}");
    let mut lines = file.split('\n').filter(|line| !line.starts_with('#'));
    assert!(lines.all(|line| line.bytes().all(|byte| matches!(byte, b' '..=b'~'))), "{file}");
}
