//! Holds the source to the two rules in `lib.rs`.

use std::fs;
use std::path::Path;

/// What pure code must not name. `tracing` is allowed, because a log line changes no decision.
const IMPURE: [&str; 14] = [
    "async ",
    "tokio::",
    "std::fs",
    "fs::",
    "std::env",
    "std::process",
    "TcpStream",
    "rustix::",
    "Instant::now",
    "SystemTime",
    ".elapsed()",
    "clock::",
    "PodContext",
    "PodAccess",
];
const PURE_MODULES: [&str; 3] = ["model", "conf", "plan"];

/// The path and the code of each file, without comments and tests.
fn sources(path: &Path) -> Vec<(String, String)> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let name = path.to_str().unwrap().trim_start_matches("src/");
    let Some(name) = name.strip_suffix(".rs").filter(|it| !it.contains("test")) else {
        return Vec::new();
    };
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    vec![(name.into(), lines.filter(|line| !line.trim().starts_with("//")).collect())]
}

/// The paths that start with `crate::`, as their parts.
fn imports(code: &str) -> impl Iterator<Item = Vec<&str>> {
    let paths = code.split("crate::").skip(1).filter_map(|rest| rest.split([';', '(', '<']).next());
    paths.map(|path| {
        path.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect()
    })
}

#[test]
fn a_module_imports_only_those_before_it() {
    let lib = include_str!("lib.rs").lines();
    let order: Vec<_> =
        lib.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let place = |module: &str| order.iter().position(|it| *it == module);
    let mut checked = 0;
    for (file, code) in sources(Path::new("src")).iter().filter(|(file, _)| file.contains('/')) {
        for path in imports(code) {
            assert!(
                place(path[0]) <= place(file.split('/').next().unwrap()),
                "{file} imports {path:?}"
            );
            checked += 1;
        }
    }
    assert!(checked > 1000, "only {checked} imports were found");
}

#[test]
fn models_and_plans_do_no_io_and_read_no_clock() {
    let is_pure = |parts: &[&str]| parts.iter().any(|part| PURE_MODULES.contains(part));
    let mut sources = sources(Path::new("src"));
    sources.retain(|(file, _)| is_pure(&Vec::from_iter(file.split('/'))));
    assert!(sources.len() > 100, "only {} files were found", sources.len());
    for (file, code) in &sources {
        assert_eq!(IMPURE.iter().find(|name| code.contains(**name)), None, "in {file}");
        assert_eq!(imports(code).find(|path| !is_pure(path)), None, "in {file}");
    }
}
