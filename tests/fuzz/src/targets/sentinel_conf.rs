//! sentinel.conf, as what Sentinel has learned and as the user's lines.

use redis_agent::internals::conf::credentials::Login;
use redis_agent::internals::conf::sentinel::{self, Learned};
use redis_agent::internals::conf::syntax;
use redis_agent::internals::model::{Directive, Password, Settings, Topology};

use super::{assert_reads_as, directives, texts};

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "port 26379\nsentinel monitor g a.test 6379 2\nsentinel auth-pass g it's bare\n\
         sentinel known-replica g 127.0.0.2 6379\nsentinel config-epoch g 7\n\
         sentinel known-sentinel g ::1 26379 0123456789012345678901234567890123456789\n\
         sentinel current-epoch 8\nsentinel down-after-milliseconds g 5000\n",
        "sentinel parallel-syncs h 2\nsentinel rename-command g config x\n\
         sentinel monitor g b.test 1 1\nsentinel auth-pass g \"a\\x20b\"\n",
    ])
}

pub fn check(bytes: &[u8]) {
    let mut settings = Settings::defaults(Topology::Sentinel);
    settings.group.name = Some("g".into());
    let start = |given: &[Directive], file: &[u8], login: Option<&Login>| {
        let lines = sentinel::merge(&settings, given, &Learned::parse(file), login).lines;
        assert_reads_as(&syntax::text(&lines), &lines);
        lines
    };
    let first = start(&[], bytes, None);
    let second = start(&[], syntax::text(&first).as_bytes(), None);
    assert_eq!(syntax::text(&first), syntax::text(&second), "a start changed what was learned");

    let login = Login { user: "watcher".into(), password: Password::new(bytes) };
    let given = directives(bytes).unwrap_or_default();
    let lines = start(&given, b"sentinel monitor g a.test 6379 2", Some(&login));
    assert!(lines.contains(&Directive::new("sentinel", [b"auth-pass", &b"g"[..], bytes])));
}
