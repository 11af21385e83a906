//! The `KB_*` parameters of KubeBlocks' lifecycle actions, among a pod's other variables.

use redis_agent::internals::model::{Request, Settings};
use redis_agent::internals::settings::kubeblocks_actions::{account_statement, complete};
use redis_agent::internals::settings::{self, Machine};

use super::variables;

const POD: &str = "REDIS_AGENT_PROFILE=kubeblocks;KB_AGENT_ACTION=[];CLUSTER_NAME=c;\
    CURRENT_POD_NAME=c-a-1;REDIS_DEFAULT_PASSWORD=p;SENTINEL_PASSWORD=s";
const REPLICA: &str = "REDIS_COMPONENT_NAME=c-a;REDIS_POD_FQDN_LIST=c-a-0.h,c-a-1.h";
const SENTINEL: &str =
    "REDIS_COMPONENT_NAME=c-r;REDIS_POD_FQDN_LIST=c-r-0.h;SENTINEL_POD_FQDN_LIST=c-a-0.s,c-a-1.s";
const SHARD: &str = "CURRENT_SHARD_COMPONENT_NAME=c-a;CURRENT_SHARD_COMPONENT_SHORT_NAME=a;\
    CURRENT_SHARD_POD_FQDN_LIST=c-a-0.h,c-a-1.h;ALL_SHARDS_COMPONENT_SHORT_NAMES=a:a,b:b";
const PASSWORD: &str = "KB_ACCOUNT_PASSWORD";
const STATEMENT: &str =
    "KB_ACCOUNT_STATEMENT=ACL SETUSER ${KB_ACCOUNT_NAME} on >${KB_ACCOUNT_PASSWORD} +get";

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        [REPLICA, "KB_JOIN_MEMBER_POD_FQDN=c-a-2.h", "KB_LEAVE_MEMBER_POD_FQDN=c-a-3.h"],
        [REPLICA, "KB_SWITCHOVER_CANDIDATE_FQDN=c-a-0.h", "KB_SWITCHOVER_CANDIDATE_NAME=c-a-0"],
        [REPLICA, STATEMENT, "KB_ACCOUNT_NAME=app;KB_ACCOUNT_PASSWORD=a +@all"],
        [REPLICA, STATEMENT, "KB_ACCOUNT_NAME=${KB_ACCOUNT_PASSWORD};KB_ACCOUNT_PASSWORD=a"],
        [SENTINEL, "KB_JOIN_MEMBER_POD_FQDN=c-a-2.s", "KB_LEAVE_MEMBER_POD_FQDN=c-a-0.s"],
        [SHARD, "KB_REMOVE_SHARD_NAME=c-b", "KB_LEAVE_MEMBER_POD_FQDN=c-a-2.h"],
        [SHARD, "KB_REMOVE_SHARD_NAME=c-", "KB_LEAVE_MEMBER_POD_FQDN= "],
    ];
    seeds.map(|seed| format!("{POD};{}", seed.join(";")).replace(';', "\n").into()).into()
}

pub fn check(bytes: &[u8]) {
    let Some((machine, settings)) = variables::read(b"# empty", variables::parse(bytes)) else {
        return;
    };
    check_requests(&machine, &settings);
    check_statement(machine);
}

fn check_requests(machine: &Machine, settings: &Settings) {
    let requests = |given: Option<&str>| {
        let it = || given.map(str::to_owned);
        [
            Request::Join { member: it(), peers: it() },
            Request::Leave { member: it(), shard: it(), peers: it() },
            Request::Switchover { to: it(), expect_primary: it(), peers: it() },
        ]
    };
    for request in requests(Some("typed")) {
        assert_eq!(complete(machine, settings, request.clone()), Ok(request));
    }

    let is_set = |name: &str| machine.variable(name).is_some();
    // The agent takes an empty value for none, and a `leave` that names nobody is for this pod.
    let names = |value: &Option<String>| value.as_ref().is_some_and(|it| !it.is_empty());
    let has_candidate =
        is_set("KB_SWITCHOVER_CANDIDATE_FQDN") || is_set("KB_SWITCHOVER_CANDIDATE_NAME");
    for request in requests(None) {
        let Ok(request) = complete(machine, settings, request.clone()) else {
            assert!(matches!(request, Request::Switchover { .. }) && !has_candidate);
            continue;
        };
        match &request {
            Request::Join { member, .. } => {
                assert_eq!(names(member), is_set("KB_JOIN_MEMBER_POD_FQDN"));
            }
            Request::Leave { member, shard, .. } => {
                assert_eq!(names(member), is_set("KB_LEAVE_MEMBER_POD_FQDN"));
                assert_eq!(names(shard), is_set("KB_REMOVE_SHARD_NAME"));
            }
            Request::Switchover { to, .. } => assert_eq!(names(to), has_candidate),
            other => panic!("it became {other:?}"),
        }
        // The agent accepts the list. It has every member, and at most the leaver besides.
        let listed = request.peers().map(|list| settings::with_peers(settings, list).unwrap());
        let listed = listed.map(|it| it.group.peers).unwrap_or_default();
        let added = listed.strip_prefix(settings.group.peers.as_slice()).unwrap();
        assert!(added.len() <= usize::from(is_set("KB_LEAVE_MEMBER_POD_FQDN")), "{added:?}");
    }
}

/// No value adds a word, and the password reaches only the words that ask for it.
fn check_statement(mut machine: Machine) {
    let Some(words) = account_statement(&machine) else { return };
    machine.variables.entry(PASSWORD.into()).or_default().push('x');
    let with_another = account_statement(&machine).unwrap();
    let changed = words.iter().zip(&with_another).map(|(one, other)| one != other);
    let template = machine.variables["KB_ACCOUNT_STATEMENT"].split_whitespace();
    let asking = template.map(|word| word.contains("${KB_ACCOUNT_PASSWORD}"));
    assert!(changed.eq(asking), "{words:?}");
}

#[test]
fn every_seed_gets_past_the_settings() {
    for seed in seeds() {
        let read = variables::read(b"# empty", variables::parse(&seed));
        assert!(read.is_some(), "{}", seed.escape_ascii());
    }
}
