use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lines;
use crate::conf::complaint::{self, Complaint};
use crate::conf::syntax::{self, BadLine};
use crate::conf::{arguments, values};
use crate::model::{Directive, ServerVersion};

#[test]
fn a_line_splits_as_the_server_splits_it() {
    for (line, expected) in [
        (r"a#b #c d\e", Ok(&["a#b", "#c", r"d\e"][..])),
        (r#"a"b c" "" "\x41\n\q\"\xZ""#, Ok(&["ab c", "", "A\nq\"xZ"])),
        (r"'a\n\'b'", Ok(&[r"a\n'b"])),
        ("a\"b", Err(BadLine::OpenQuote)),
        ("\"a\\", Err(BadLine::OpenQuote)),
        ("\"a\"b", Err(BadLine::TextAfterQuote)),
        ("a\0", Err(BadLine::Nul)),
    ] {
        let expected =
            expected.map(|words| words.iter().map(|word| word.as_bytes().to_vec()).collect());
        assert_eq!(syntax::split(line.as_bytes()), expected, "{line}");
    }
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    assert_eq!(lines("# mine\rhz 5\r"), lines("\nhz 5"));
    assert_eq!(
        lines("\u{feff}# it's mine\r\n\r\n  MaxMemory\t1gb  \r\n"),
        lines("\n\nmaxmemory 1gb")
    );
}

#[test]
fn every_secret_is_masked() {
    let text = "requirepass s3\nmasterauth s3\nprimaryauth s3\ntls-key-file-pass s3\n\
                user a on >s3 <s3 #s3 !s3\nrename-command FLUSHALL s3\n\
                sentinel auth-pass g s3\nsentinel SENTINEL-PASS s3\nsentinel auth-pass s3\n\
                sentinel rename-command g CONFIG s3\n\
                user a on s3 >two s3\nuser >s3 on\nuser \"a on >s3\"";
    for line in lines(text) {
        assert!(!syntax::line(&syntax::masked(&line.directive)).contains("s3"), "{}", line.origin);
    }
}

#[test]
fn arguments_are_read_as_a_stock_entrypoint_reads_them() {
    let parse = |text: &str| {
        let parsed = arguments::parse(&syntax::split(text.as_bytes()).unwrap());
        let directives = |lines: Vec<crate::conf::line::Line>| {
            lines.into_iter().map(|line| line.directive).collect::<Vec<_>>()
        };
        parsed.map_or_else(|faults| faults.0.concat(), |lines| syntax::text(&directives(lines)))
    };
    assert_eq!(parse("redis-server /a.conf --save --hz 5"), "include /a.conf\nsave \"\"\nhz 5\n");
    assert_eq!(
        parse("'--maxmemory 1gb' --loadmodule m.so A 1"),
        "maxmemory 1gb\nloadmodule m.so A 1\n"
    );
    assert_eq!(parse("--proc-title-template --x"), "proc-title-template --x\n");
    assert_eq!(parse("'--requirepass\"s3\"'"), "argument 1: the line has no value");
    assert_eq!(parse("--hz"), "argument 1: `hz` has no value");
    assert!(parse("--sentinel").contains("`topology`"));
}

#[test]
fn a_value_is_the_same_in_the_servers_spelling() {
    for (name, asked, answer, same) in [
        ("maxmemory", "1GB", "1073741824", true),
        ("maxmemory", "1g", "1073741824", false),
        ("appendonly", "YES", "yes", true),
        (values::BUFFER_LIMIT, "replica 1kb 0 0", "slave 1024 0 0", true),
        ("latency-tracking-info-percentiles", "50.0 99", "50 99", true),
        ("notify-keyspace-events", "Ex", "xE", true),
        ("notify-keyspace-events", "KEA", "AKE", true),
        ("notify-keyspace-events", "Ke", "KE", false),
        ("notify-keyspace-events", "KEAm", "AKE", false),
        ("save", "", "3600 1", false),
    ] {
        assert_eq!(values::same(name, asked.as_bytes(), answer.as_bytes()), same, "{name} {asked}");
    }
}

#[test]
fn a_servers_complaint_is_pinned_on_a_line_and_loses_its_secrets() {
    let config = lines("tls-port 1\nuser a on >hunter2 hunter3\nfoo 1\nfoo-bar 2");
    let fatal = |number, reason| {
        format!("Reading the configuration file, at line {number}\n>>> 'x hunter2'\n{reason}\n")
    };
    for (output, expected) in [
        (fatal(1, "Bad directive or wrong number of arguments"), Complaint::NoTls),
        ("1:M # Failed finding TLS support.".into(), Complaint::NoTls),
        (fatal(3, "Bad directive or wrong number of arguments"), Complaint::Unknown(vec![2])),
        (
            fatal(2, "Error in user declaration 'hunter3': Syntax error"),
            Complaint::Value(1, "Error in user declaration: Syntax error".into()),
        ),
        (
            "1:M # Unresolved Configuration(s) Detected:\n1:M # >>> 'foo-bar 2'".into(),
            Complaint::Unknown(vec![3]),
        ),
        ("1:M * Running\n1:M # Bad rule >hunter2".into(), Complaint::Other("Bad rule >***".into())),
    ] {
        assert_eq!(complaint::read(&output, &config), expected);
    }
}

#[test]
fn the_version_comes_from_the_banner() {
    for (banner, expected) in [
        ("Redis server v=6.2.6 sha=21d37acc:1 malloc=jemalloc-5.1.0", Some("redis-6.2.6")),
        ("<jemalloc>: a note\nValkey server v=9.1.0-rc1 sha=0:0", Some("valkey-9.1.0")),
        ("Server v=7.2.5 sha=0:0", Some("valkey-7.2.5")),
        ("KeyDB server v=6.3.4 sha=0:0", None),
    ] {
        assert_eq!(
            ServerVersion::from_banner(banner).map(|it| it.to_string()).as_deref(),
            expected
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes_survive_quoting_on_one_printable_line(args in prop::collection::vec(any::<Vec<u8>>(), 0..4)) {
        let directive = Directive::new("name", args);
        let line = syntax::line(&directive);
        prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        prop_assert_eq!(syntax::parse(line.as_bytes()), Ok(vec![(1, directive)]));
    }

    #[test]
    fn what_parses_parses_the_same_once_rewritten(text in "([a-c]{1,3} [a-f0-9x\"'\\\\# \t]{0,12}\r?\n){0,3}") {
        let directives = |text: &str| syntax::parse(text.as_bytes()).map(|all| all.into_iter().map(|(_, one)| one).collect::<Vec<_>>());
        match directives(&text) {
            Ok(parsed) => prop_assert_eq!(directives(&syntax::text(&parsed)), Ok(parsed)),
            Err(faults) => prop_assert!(faults.iter().all(|(number, _)| *number <= text.lines().count())),
        }
    }
}
