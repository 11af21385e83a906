//! `INFO` and `CLUSTER INFO`, all the way to status and metrics.

use std::collections::{BTreeMap, BTreeSet};

use redis_agent::internals::metrics::{self, Scrape};
use redis_agent::internals::model::Info;
use redis_agent::internals::model::status::{ServerSummary, Status};

use super::texts;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "# Server\r\nredis_version:7.2.4\r\nos:Linux\r\nrole:master\r\nmaster_repl_offset:42\r\n\
         slave0:ip=fd00::2,port=7000,state=online,offset=41,lag=1\r\ndb0:keys=3,expires=1,avg_ttl=9\r\n\
         cmdstat_get:calls=2,usec=5\r\nerrorstat_ERR:count=1\r\ncluster_state:ok\r\n",
        "valkey_version:9.1.0\r\nrole:slave\r\nmaster_host:a.test\r\nmaster_port:0\r\n\
         master_link_status:up\r\nslave_repl_offset:7\r\nlatest_fork_usec:15\r\n",
        "redis_mode:sentinel\r\nmaster0:name=g,status=ok,address=a:1,slaves=2,sentinels=3\r\n",
    ])
}

pub fn check(bytes: &[u8]) {
    let info = Info::parse(String::from_utf8_lossy(bytes));
    assert!(info.replicas().len() <= info.fields().count());

    // Peers must be able to read the status.
    let status = Status { server: Some(ServerSummary::new(&info, true)), ..Status::default() };
    let json = serde_json::to_string(&status).unwrap();
    assert_eq!(serde_json::from_str::<Status>(&json).unwrap(), status);

    let text = metrics::render(&Scrape {
        info: Some(&info),
        cluster_info: Some(&info),
        status: &status,
        reloads: &BTreeMap::new(),
        actions: &BTreeMap::new(),
    });
    let mut seen = BTreeSet::new();
    for line in text.split_terminator('\n').filter(|line| !line.starts_with("# ")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert!(value.parse::<f64>().unwrap().is_finite() && seen.insert(series), "{line}");
        // With the label values taken out, only our own words are left.
        let unescaped = series.replace("\\\\", "").replace("\\\"", "");
        let ours: String = unescaped.split('"').step_by(2).collect();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_{}=,".contains(c);
        assert!(ours.starts_with("redis_") && ours.chars().all(is_plain), "{line}");
        assert!(ours.matches('{').count() == usize::from(ours.ends_with('}')), "{line}");
    }
}
