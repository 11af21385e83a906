//! redis.conf, the arguments after `--`, and a server's complaint about either.

use redis_agent::internals::conf::line::Line;
use redis_agent::internals::conf::merge::{self, Target};
use redis_agent::internals::conf::{arguments, complaint, render, syntax, table, values};
use redis_agent::internals::model::secrets::StartupSecrets;
use redis_agent::internals::model::{Directive, SecretSource, Settings, Topology};

use super::{assert_reads_as, directives, texts};

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "# a comment\nmaxmemory 1gb\nsave 60 1 \"30 2\"\nnotify-keyspace-events 'KEA'\n",
        "\u{feff}requirepass \"a\\x00\\n\\\"b\"\r\nuser app on >pw (~k:* +get)\r\nport 1\r\n",
        "client-output-buffer-limit slave 1mb 2k 3\nrename-command KEYS ''\nlookahead 8",
        "redis-server /a.conf --save --hz 5 --loadmodule m.so A",
        "Reading the configuration file, at line 1\n>>> 'hz x'\nargument must be a number",
    ])
}

pub fn check(bytes: &[u8]) {
    let word = [Directive::new("masterauth", [bytes])];
    assert_reads_as(&syntax::text(&word), &word);

    let words: Vec<_> = bytes.split(|byte| *byte == b' ').map(<[u8]>::to_vec).collect();
    if let Ok(lines) = arguments::parse(&words) {
        merges(&lines);
    }
    let Some(directives) = directives(bytes) else { return };
    assert_reads_as(&syntax::text(&directives), &directives);
    // A file's name is outside text too.
    let origin = String::from_utf8_lossy(&bytes[..bytes.len().min(16)]);
    let lines: Vec<_> = directives.into_iter().map(|it| Line::new(origin.clone(), it)).collect();
    merges(&lines);
    complaint::read(&String::from_utf8_lossy(bytes), &lines);
}

fn merges(user: &[Line]) {
    let mut settings = Settings::defaults(Topology::Cluster);
    settings.auth.password = Some(SecretSource::File("password".into()));
    let version = "redis-7.2.4".parse().unwrap();
    let target = Target { settings: &settings, version, memory_limit: Some(1 << 30) };
    let merged = match merge::merge(target, user, |name| table::support(name, version)) {
        Ok(merged) => merged,
        Err(faults) => return assert!(!faults.0.is_empty()),
    };
    assert!(merged.lines.iter().all(|line| merge::owner(&settings, &line.directive).is_none()));
    for (key, value) in values::of(&merged.lines) {
        assert!(values::same(&key, &value.bytes, &value.bytes));
        assert!(values::part_for(&key, &value.bytes).len() <= value.bytes.len());
    }
    let lines = render::lines(target, &merged, &[], &StartupSecrets::default());
    let expected: Vec<_> = lines.iter().map(|line| line.directive.clone()).collect();
    assert_reads_as(&render::text(version, &lines), &expected);
}
