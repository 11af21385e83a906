//! The modules that the image ships.

use std::path::{Path, PathBuf};

use crate::conf::defaults::Module;
use crate::conf::syntax;

const STACK_DIR: &str = "/opt/redis-stack/lib";
const GEARS_PLUGIN: &str = "libredisgears_v8_plugin.so";
/// These are skipped in a module directory: one is part of RedisGears, and Valkey loads the other.
const NOT_TO_LOAD: [&str; 2] = [GEARS_PLUGIN, "libvalkeylua.so"];
/// The variables from which the Redis Stack image takes its modules' arguments.
const STACK_VARIABLES: [(&str, &str); 6] = [
    ("redisbloom.so", "REDISBLOOM_ARGS"),
    ("redisearch.so", "REDISEARCH_ARGS"),
    ("redisgears.so", "REDISGEARS_ARGS"),
    ("redisgraph.so", "REDISGRAPH_ARGS"),
    ("redistimeseries.so", "REDISTIMESERIES_ARGS"),
    ("rejson.so", "REDISJSON_ARGS"),
];

/// Each entry is a directory of `.so` files, or one such file. An absent entry holds none.
pub fn find(entries: &[PathBuf]) -> Vec<Module> {
    let in_entry = |entry: &PathBuf| {
        let inside = entry.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        let inside = inside.filter(|path| !NOT_TO_LOAD.iter().any(|name| path.ends_with(name)));
        let mut paths: Vec<PathBuf> = inside.chain([entry.clone()]).collect();
        paths.retain(|path| path.extension().is_some_and(|end| end == "so") && path.is_file());
        paths.sort();
        paths
    };
    let with_args = |path: PathBuf| Module { args: image_args(&path), path };
    entries.iter().flat_map(in_entry).map(with_args).collect()
}

/// What the image's own entrypoint would pass.
fn image_args(path: &Path) -> Vec<Vec<u8>> {
    let mut args = Vec::new();
    let plugin = path.with_file_name(GEARS_PLUGIN);
    if path.ends_with("redisgears.so") && plugin.is_file() {
        args.extend([b"v8-plugin-path".to_vec(), plugin.into_os_string().into_encoded_bytes()]);
    }
    let variable = STACK_VARIABLES.iter().find(|(name, _)| path == Path::new(STACK_DIR).join(name));
    let given = variable.and_then(|(_, variable)| std::env::var(variable).ok());
    args.extend(given.and_then(|text| syntax::split(text.as_bytes()).ok()).into_iter().flatten());
    args
}
