use super::*;
use crate::model::Timestamp;

const PRIMARY: &str = "redis_mode:standalone\nrun_id:a\nrole:master\n";
const REPLICA: &str = "redis_mode:standalone\nrun_id:a\nrole:slave\nmaster_host:p\nmaster_port:1\n";

fn answering(base: &str, more: &str) -> ServerState {
    ServerState::Answering(Info::parse(format!("{base}{more}")))
}

fn refusing(code: &str) -> PortState {
    PortState::Refusing { code: code.into(), message: String::new() }
}

fn snapshot(server: ServerState, port: PortState) -> Snapshot {
    let synced = matches!(&server, ServerState::Answering(info) if has_synced(info, false));
    Snapshot {
        at: Timestamp(0),
        server,
        port,
        served_certificate: None,
        synced,
        min_replicas: None,
    }
}

fn facts<'a>(
    settings: &'a Settings,
    snapshot: &'a Snapshot,
    assessment: &'a RoleAssessment,
) -> Facts<'a> {
    Facts {
        settings,
        snapshot,
        assessment,
        assessment_age: Duration::ZERO,
        signs: ActivitySigns::default(),
        launch: None,
        launch_running: false,
        draining: false,
        unconfigured: None,
    }
}

fn health(
    topology: Topology,
    assessment: &RoleAssessment,
    server: ServerState,
    port: PortState,
) -> Health {
    judge(facts(&Settings::defaults(topology), &snapshot(server, port), assessment))
}

#[test]
fn every_state_has_its_verdict() {
    use PortState::*;
    let seconds = |n| ServerState::Silent(Duration::from_secs(n));
    let busy = ServerState::Refusing { code: "BUSY".into(), message: String::new() };
    let paused = ServerState::Refusing { code: PAUSED.into(), message: String::new() };
    let down_since = |s| {
        format!(
            "uptime_in_seconds:60\nmaster_link_status:down\nmaster_link_down_since_seconds:{s}\n"
        )
    };
    // The server, its port; then live, started, and the cause of not being ready.
    let table = [
        (answering(PRIMARY, ""), Serving, true, true, None),
        (answering(PRIMARY, "loading:1"), refusing("LOADING"), true, true, Some("loading")),
        (answering(PRIMARY, ""), refusing("MISCONF"), true, true, Some("cannot_persist")),
        (answering(PRIMARY, ""), PlaintextNotTls, true, false, Some("plaintext_not_tls")),
        (answering(PRIMARY, ""), OpenToAnyone, true, false, Some("no_password")),
        (answering(PRIMARY, ""), WrongPassword, true, false, Some("wrong_password")),
        (
            answering(PRIMARY, "maxclients:4\nconnected_clients:4"),
            Serving,
            true,
            false,
            Some("too_many_clients"),
        ),
        (
            answering("redis_mode:cluster\nrole:master", ""),
            Serving,
            true,
            true,
            Some("wrong_topology"),
        ),
        (answering(REPLICA, "master_link_status:up"), Serving, true, true, None),
        (answering(REPLICA, &down_since(3)), Serving, true, true, None),
        // Redis 6.2.0 and 6.2.1 give the Unix time for a link that was never up.
        (answering(REPLICA, &down_since(1_798_000_000)), Serving, true, true, Some("not_synced")),
        // A full sync dropped the keys and broke off.
        (
            answering(REPLICA, &(down_since(3) + "slave_repl_offset:1")),
            Serving,
            true,
            true,
            Some("not_synced"),
        ),
        (
            answering(REPLICA, &down_since(3)),
            refusing("MASTERDOWN"),
            true,
            true,
            Some("primary_down"),
        ),
        (answering(REPLICA, &down_since(-1)), Serving, true, true, Some("not_synced")),
        (
            answering(REPLICA, &(down_since(3) + "master_sync_in_progress:1")),
            Serving,
            true,
            true,
            Some("not_synced"),
        ),
        (busy, refusing("BUSY"), true, true, Some("busy")),
        (paused, Silent, true, false, Some("clients_paused")),
        (seconds(29), Silent, true, false, Some("silent")),
        (seconds(30), Silent, false, false, Some("silent")),
        (ServerState::Down, Closed, true, false, Some("server_down")),
    ];
    for (server, port, live, started, cause) in table {
        let case = format!("{server:?} {port:?}");
        let health = health(Topology::Standalone, &RoleAssessment::default(), server, port);
        let not_ready = health.not_ready.as_ref().map(|problem| problem.cause.as_str());
        assert_eq!(
            (health.dead.is_none(), health.not_started.is_none(), not_ready),
            (live, started, cause),
            "{case}"
        );
    }
}

#[test]
fn a_group_member_is_primary_only_on_a_verdict_about_this_run() {
    for (run_id, confirmed_role, role, ready) in [
        ("a", Some(Role::Primary), Some(Role::Primary), true),
        ("a", Some(Role::Replica), None, true),
        ("a", None, None, true),
        ("earlier", Some(Role::Primary), None, false),
    ] {
        let assessment =
            RoleAssessment { run_id: run_id.into(), confirmed_role, ..RoleAssessment::default() };
        let health =
            health(Topology::Replication, &assessment, answering(PRIMARY, ""), PortState::Serving);
        assert_eq!(
            (health.role, health.not_ready.is_none()),
            (role, ready),
            "{run_id} {confirmed_role:?}"
        );
    }
}

#[test]
fn a_server_that_does_not_listen_yet_is_starting_while_its_process_exists() {
    for (phase, seconds, launch_running, cause) in [
        (Phase::Preparing, 99, true, "starting"),
        (Phase::Preparing, 0, false, "server_down"),
        (Phase::Started, 5, true, "starting"),
        (Phase::Started, 0, false, "server_down"),
        (Phase::Started, 99, true, "server_down"),
        // The clock has been set back since the start.
        (Phase::Started, -99, true, "server_down"),
    ] {
        let at = Timestamp::from_seconds(1000u64.saturating_add_signed(seconds));
        let snapshot = Snapshot { at, ..snapshot(ServerState::Down, PortState::Closed) };
        let since = Timestamp::from_seconds(1000);
        let health = judge(Facts {
            launch: Some(&LaunchRecord { phase, since, ..LaunchRecord::default() }),
            launch_running,
            ..facts(
                &Settings::defaults(Topology::Standalone),
                &snapshot,
                &RoleAssessment::default(),
            )
        });
        assert_eq!(
            health.not_ready.unwrap().cause.as_str(),
            cause,
            "{phase:?} {seconds} {launch_running}"
        );
    }
}

#[test]
fn only_the_role_that_a_group_gives_expires() {
    let confirmed_role = Some(Role::Primary);
    let assessment =
        RoleAssessment { run_id: "a".into(), confirmed_role, ..RoleAssessment::default() };
    for (topology, info, seconds, role) in [
        (Topology::Replication, PRIMARY, 14, Some(Role::Primary)),
        (Topology::Replication, PRIMARY, 15, None),
        (Topology::Replication, REPLICA, 15, Some(Role::Replica)),
        (Topology::Standalone, PRIMARY, 15, Some(Role::Primary)),
    ] {
        let snapshot = snapshot(answering(info, "master_link_status:up"), PortState::Serving);
        let health = judge(Facts {
            assessment_age: Duration::from_secs(seconds),
            ..facts(&Settings::defaults(topology), &snapshot, &assessment)
        });
        assert_eq!((health.role, health.not_ready), (role, None), "{topology:?} {seconds}");
    }
}

#[test]
fn a_limit_is_a_trouble_only_while_it_refuses_writes() {
    let over =
        |policy, keys| format!("maxmemory:9\nused_memory:10\nmaxmemory_policy:{policy}\n{keys}");
    let (lasting, expiring) =
        ("db0:keys=5,expires=0", "db0:keys=5,expires=0\ndb3:keys=1,expires=1");
    for (more, min_replicas, cause) in [
        (over("noeviction", expiring), None, Some("out_of_memory")),
        (over("noeviction", "mem_not_counted_for_evict:1"), None, None),
        (over("allkeys-lru", lasting), None, None),
        (over("allkeys-lru", ""), None, Some("out_of_memory")),
        (over("volatile-ttl", expiring), None, None),
        (over("volatile-ttl", lasting), None, Some("out_of_memory")),
        ("min_slaves_good_slaves:0".into(), None, Some("too_few_replicas")),
        ("min_slaves_good_slaves:1".into(), Some(2), Some("too_few_replicas")),
        ("min_slaves_good_slaves:2".into(), Some(2), None),
    ] {
        let snapshot =
            Snapshot { min_replicas, ..snapshot(answering(PRIMARY, &more), PortState::Serving) };
        let found = troubles::of_server(&snapshot);
        assert_eq!(found.first().map(|problem| problem.cause.as_str()), cause, "{more}");
    }
}

#[test]
fn the_reason_for_setting_files_aside_is_reported_while_those_files_exist() {
    let dir = std::path::Path::new("/data/set-aside");
    let why =
        Problem::new("writes_set_aside".into(), "moved the data files to /data/set-aside/2", "");
    for (names, causes) in [
        (&["1", "2"][..], &["writes_set_aside", "set_aside"][..]),
        (&["1"], &["set_aside"]),
        (&[], &[]),
    ] {
        let entries: Vec<_> = names.iter().map(|name| (dir.join(name), 1)).collect();
        let found = troubles::of_set_aside(dir, &entries, Some(&why));
        assert_eq!(found.iter().map(|it| it.cause.as_str()).collect::<Vec<_>>(), causes);
    }
}
