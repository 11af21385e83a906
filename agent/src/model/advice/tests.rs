use std::fs;
use std::path::Path;

use super::Chart;
use super::words::{PASSED_THROUGH, PHRASES, VALUES};
use crate::settings::keys;

#[track_caller]
fn check(pod: Option<&str>, cases: &[(&str, &str)]) {
    let chart = Chart::new("shop/cache", pod).unwrap();
    for (message, expected) in cases {
        assert_eq!(chart.adapt(message), expected.replace("$K", "kubectl -n shop"));
    }
}

#[test]
#[rustfmt::skip]
fn advice_names_the_chart_value_or_the_kubectl_command() {
    check(Some("r-0"), &[
        ("remove them from `redis_config`, or", "remove them from the chart value `redis.config`, or"),
        ("is chosen by the `topology` setting", "is chosen by the chart value `mode`"),
        ("turn `spread_primaries` on", "turn the chart value `agent.settings.spread_primaries` on"),
        ("/etc/redis-agent/redis.conf:3: `port` is ignored", "`redis.config`, line 3: `port` is ignored"),
        ("restart it, or run `redis-agent resume`",
         "restart it with `$K delete pod r-0`, or run `$K exec r-0 -c agent -- redis-agent resume`"),
        ("raise the limit, delete keys, or set a `maxmemory-policy` that evicts",
         "raise the memory limit in the chart value `redis.resources`, delete keys, or set a \
          `maxmemory-policy` that evicts in the chart value `redis.config`"),
        ("or run `leave --member` for it", "or run `$K exec POD -c agent -- redis-agent leave --member MEMBER` for it"),
        ("`switchover` has no meaning until `resume`", "`switchover` has no meaning until `resume`"),
        ("é `half a span", "é `half a span"),
    ]);
    check(Some("r-sentinel-1"), &[
        ("put it in `redis_config`", "put it in the chart value `replication.sentinelConfig`"),
        ("or run `redis-agent join`", "or run `$K exec r-sentinel-1 -- /agent/redis-agent join`"),
        ("run `promote` on a replica", "run `$K exec POD -c agent -- redis-agent promote` on a replica"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_command_names_a_pod_only_if_the_message_does() {
    check(Some("r-0"), &[
        ("run `promote` here; or wait", "run `$K exec r-0 -c agent -- redis-agent promote`; or wait"),
        ("run `promote` in the pod of r-2.r-headless.shop.svc:6379", "run `$K exec r-2 -c agent -- redis-agent promote`"),
        ("run `promote` on r-1.r-headless:6379; to give", "run `$K exec r-1 -c agent -- redis-agent promote`; to give"),
        ("run `resume` on r-1:6379, r-2:6379", "run `$K exec POD -c agent -- redis-agent resume` on r-1:6379, r-2:6379"),
        ("run `promote` there", "run `$K exec POD -c agent -- redis-agent promote` there"),
        ("run `promote` on 10.0.0.1:6379", "run `$K exec POD -c agent -- redis-agent promote` on 10.0.0.1:6379"),
        ("for that pod: run `promote` here", "for that pod: run `$K exec POD -c agent -- redis-agent promote` here"),
        ("on that member, start empty with `redis-agent promote`; or",
         "on that member, start empty with `$K exec POD -c agent -- redis-agent promote`; or"),
    ]);
    check(None, &[("run `promote`", "run `$K exec POD -c agent -- redis-agent promote`")]);
}

/// The code outside this module, with the string literals that span lines joined.
fn messages(path: &Path) -> String {
    match fs::read_dir(path) {
        _ if path.ends_with("advice") => String::new(),
        Ok(entries) => entries.map(|entry| messages(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().split("\\\n").map(str::trim_start).collect(),
    }
}

#[test]
fn every_phrase_is_still_in_a_message() {
    let messages = messages(Path::new("src")).replace("`{key}` in", "`password_file` in");
    let gone: Vec<_> = PHRASES.iter().filter(|it| !messages.contains(it.0)).collect();
    assert!(gone.is_empty(), "{gone:#?}");
}

#[test]
fn every_setting_and_chart_value_exists() {
    let settings = VALUES.iter().map(|it| &it.0).chain(PASSED_THROUGH);
    settings.for_each(|key| assert_eq!(keys::find(key), Some(*key)));

    let schema = fs::read_to_string("../config/helm/redis-agent/values.schema.json").unwrap();
    let schema: serde_json::Value = serde_json::from_str(&schema).unwrap();
    let in_phrases = PHRASES.iter().flat_map(|it| it.1.split('`').skip(1).step_by(2));
    let in_phrases = in_phrases.filter(|span| span.contains('.') && !span.contains(' '));
    for value in VALUES.iter().map(|it| it.1).chain(in_phrases) {
        let found = value.split('.').fold(&schema, |parent, name| &parent["properties"][name]);
        assert!(!found.is_null(), "the chart has no value {value}");
    }
}
