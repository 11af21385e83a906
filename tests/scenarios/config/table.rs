//! The table of directives against each installed server.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;
use std::process::Command;

use redis_agent_tests::*;

const TABLE: &str = include_str!("../../../agent/src/conf/directives.txt");
/// Every server reads these in a file, and `CONFIG GET` has nothing to say of them.
const STATEMENTS: [&str; 5] = ["include", "loadmodule", "rename-command", "sentinel", "user"];

/// Each name in the table, and whether the table gives it to this server.
fn claims(server: &Server) -> BTreeMap<&'static str, bool> {
    let reached = |release: &str| {
        let (major, minor) = release.split_once('.')?;
        Some(server.at_least(major.parse().unwrap(), minor.parse().unwrap()))
    };
    let mut claims = BTreeMap::new();
    for block in TABLE.split("\n[").skip(1) {
        let (head, names) = block.split_once(']').unwrap();
        let span = head.split(' ').nth(server.is_valkey.into()).unwrap();
        let (first, end) = span.split_once('-').unwrap_or((span, ""));
        let has = reached(first) == Some(true) && reached(end) != Some(true);
        claims.extend(names.split_whitespace().map(|name| (name, has)));
    }
    claims
}

/// `CONFIG GET *` leaves hidden directives out, but their names are in the binary.
fn words_in(server: &Server) -> BTreeSet<String> {
    let binary = std::fs::read(server.binary()).unwrap();
    let is_name = |word: &&[u8]| {
        word.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && word.contains(&b'-')
    };
    let words = binary.split(|byte| *byte == 0).filter(|word| word.len() > 4).filter(is_name);
    words.map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

/// The server is given no address to listen on, so it ends once it has read its arguments.
fn reads(lab: &Lab, name: &str) -> bool {
    let mut start = Command::new(lab.server.binary());
    start.current_dir(lab.dir()).args(["--port", "0", &format!("--{name}"), "1"]);
    let output = lab.spawn(&start).finish();
    !output.says("Bad directive") && !output.says("Unresolved Configuration")
}

#[test]
fn the_table_agrees_with_each_server_in_every_direction() {
    let mut wrong = Vec::new();
    for server in Server::installed() {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut redis = pod.start_bare_tls_server(&[]).redis();
        let claims = claims(&server);
        let mut asked = words_in(&server);
        asked.extend(claims.keys().chain(&["*"]).map(|name| name.to_string()));
        let mut reported = BTreeSet::new();
        for name in &asked {
            let found: BTreeMap<String, String> = redis.query(&["CONFIG", "GET", name]).unwrap();
            reported.extend(found.into_keys());
        }
        assert!(reported.contains("key-load-delay") && reported.len() > 150, "on {server}");
        for name in reported.iter().filter(|name| claims.get(name.as_str()) != Some(&true)) {
            wrong.push(format!("{server} has {name}, which the table does not give it"));
        }
        // What is left may be an old name, which the server reads in a file and then forgets.
        for (name, claimed) in claims {
            let is_settled = reported.contains(name) || STATEMENTS.contains(&name);
            if !is_settled && reads(&lab, name) != claimed {
                wrong.push(format!("for {name} on {server}, the table says {claimed}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// KubeBlocks refuses a request by these types, so they must admit all that a server does.
#[test]
fn the_addons_parameter_types_admit_each_servers_defaults_and_name_only_real_directives() {
    let types: BTreeMap<String, Vec<String>> =
        serde_saphyr::from_str(include_str!("../../../config/kubeblocks/files/parameters.yaml"))
            .unwrap();
    let admits = |kind: &str, value: &str| match kind.strip_prefix("=~\"(?i)") {
        Some(pattern) => {
            let script = "printf '%s\\n' \"$0\" | grep -Eiq \"$1\"";
            let args = ["-c", script, value, pattern.trim_end_matches('"')];
            Command::new("sh").args(args).status().unwrap().success()
        }
        None => kind.split(" & ").all(|part| {
            let (number, bound) = (value.parse::<i128>(), part.get(2..).map(str::parse::<i128>));
            match (part.get(..2), number, bound) {
                (Some(">="), Ok(number), Some(Ok(bound))) => number >= bound,
                (Some("<="), Ok(number), Some(Ok(bound))) => number <= bound,
                (_, number, _) => part == "string" || (part == "int" && number.is_ok()),
            }
        }),
    };
    let known = claims(&Server::newest());
    for server in Server::installed().into_iter().filter(|server| !server.is_valkey) {
        let lab = Lab::new(&server);
        let pod = lab.pod("a");
        let mut redis = pod.start_bare_tls_server(&[]).redis();
        let defaults: BTreeMap<String, String> = redis.query(&["CONFIG", "GET", "*"]).unwrap();
        for (kind, name) in types.iter().flat_map(|(kind, names)| repeat(kind).zip(names)) {
            let directive = name.split(' ').next().unwrap();
            assert!(known.contains_key(directive), "no server has {name}");
            let default = defaults.get(name);
            assert!(default.is_none_or(|it| admits(kind, it)), "{name} is {default:?} on {server}");
        }
    }
}
