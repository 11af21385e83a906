use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Case;
use crate::model::{AuthClients, SecretSource, Settings, Topology};
use crate::settings::{keys, machine, or_last_good, persist};

#[test]
fn a_flag_beats_a_variable_beats_a_profile_beats_the_file() {
    let case = Case::new().file("port = 1\nprofile = 'opstree'").variables("SETUP_MODE=standalone");
    assert_eq!(case.settings().network.port, 1);
    let case = case.variables("REDIS_PORT=2");
    assert_eq!(case.settings().network.port, 2);
    let case = case.variables("REDIS_AGENT_PORT=3");
    assert_eq!(case.settings().network.port, 3);
    assert_eq!(case.flag("port", "4").settings().network.port, 4);
}

#[test]
fn an_empty_variable_does_not_turn_off_what_the_file_asks() {
    let case = Case::new().file("tls_dir = '/tls'").variables("REDIS_AGENT_TLS_DIR=");
    assert!(case.settings().tls.is_some());
}

#[test]
fn all_mistakes_are_reported_together_with_their_sources() {
    let case = Case::new()
        .file("tls_dirr = '/tls'\nport = 70000\npassword = 'hunter2'\nlive_timeout = 'soon'")
        .variables("REDIS_AGENT_AUTO_JOIN=maybe REDIS_AGENT_TOPOLGY=cluster")
        .flag("bind", "redis-1");
    insta::assert_snapshot!(case.mistakes(), @r#"
    7 mistakes in the settings:
      password (in agent.toml): no such key; did you mean `password_file`?
      tls_dirr (in agent.toml): no such key; did you mean `tls_dir`?
      topolgy (variable REDIS_AGENT_TOPOLGY): no such key; did you mean REDIS_AGENT_TOPOLOGY?
      bind (flag --bind): "redis-1" is not one IP address
      port (in agent.toml): "70000" is not a number from 1 to 65535
      auto_join (variable REDIS_AGENT_AUTO_JOIN): "maybe" is neither true nor false
      live_timeout (in agent.toml): "soon" is not a duration; write it like 500ms, 30s or 2h
    "#);
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = "topology = \"replication\"\nauto_join = false\npeers = [\"redis-0\", \"redis-1\"]\n\
                 tls_dir = \"/tls\"\ntls_auth_clients = \"yes\"\nca_overlap = \"10m\"\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sloppy = "  Topology = Replication \nAUTO-JOIN = False # by hand\npeers = ' Redis-0 , redis-1, '\n\
                  tls_dir = /tls/\ntls_auth_clients = true\nca_overlap = 10M";
    let read =
        |bytes: &[u8]| Settings { run_dir: "/".into(), ..Case::new().file(bytes).settings() };
    let expected = read(clean.as_bytes());
    assert_eq!(expected.tls.as_ref().unwrap().auth_clients, AuthClients::Yes);
    assert_eq!(expected.tls.as_ref().unwrap().ca_overlap, Duration::from_secs(600));
    for bytes in [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace("false", "no").into_bytes(),
        sloppy.into(),
        utf16,
    ] {
        assert_eq!(read(&bytes), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_broken_file_is_named_by_line_and_never_quoted() {
    let mistakes = Case::new().file("port = 1\npassword_file = \"hunter2\n").mistakes();
    assert!(
        mistakes.contains("line 2 is not valid TOML") && !mistakes.contains("hunter2"),
        "{mistakes}"
    );
    Case::new().file(" \n").assert_refused("the file is empty");
    Case::new().file(b"port = \xff").assert_refused("save it as UTF-8");
    Case::new().file("[tls]\ndir = '/tls'").assert_refused("has no sections");
    Case::new().file("port = 1\nPORT = 2").assert_refused("set twice");
    Case::new().file(vec![b' '; (1 << 20) + 1]).assert_refused("larger than the limit");
    Case::new().flag("config", "/absent.toml").assert_refused("cannot read /absent.toml");
}

#[test]
fn the_variables_of_a_service_named_like_the_agent_do_no_harm() {
    let case = Case::new().variables(
        "REDIS_AGENT_PORT=tcp://10.96.0.7:6379 REDIS_AGENT_PORT_6379_TCP=tcp://10.96.0.7:6379 \
         REDIS_AGENT_PORT_6379_TCP_ADDR=10.96.0.7 REDIS_AGENT_PORT_6379_TCP_PORT=6379 \
         REDIS_AGENT_PORT_6379_TCP_PROTO=tcp REDIS_AGENT_SERVICE_HOST=10.96.0.7 \
         REDIS_AGENT_SERVICE_PORT=6379 REDIS_AGENT_SERVICE_PORT_REDIS=6379 \
         REDIS_AGENT_HTTP_PORT=tcp://10.96.0.8:80 REDIS_AGENT_HTTP_SERVICE_HOST=10.96.0.8",
    );
    let network = case.settings().network;
    assert_eq!((network.port, network.http_port, case.load().warnings.len()), (6379, 9121, 0));
}

#[test]
fn a_setting_that_would_leave_the_server_weaker_than_meant_is_refused() {
    for (variable, complaint) in [
        ("REDIS_AGENT_PASSWORD=hunter2", "did you mean REDIS_AGENT_PASSWORD_FILE"),
        ("REDIS_AGENT_TLS=true", "did you mean REDIS_AGENT_TLS_DIR"),
        ("REDIS_AGENT_TLS_CA_FILE=/ca.crt", "TLS is off"),
        ("REDIS_AGENT_TLS_AUTH_CLIENTS=yes", "TLS is off"),
        ("REDIS_AGENT_TLS_CERT_FILE=/a.crt", "tls_key_file (not set)"),
        ("REDIS_AGENT_PEERS=a,b", "check `topology`"),
    ] {
        let case = Case::new().variables(variable);
        case.assert_refused(complaint);
        assert!(!case.mistakes().contains("hunter2"));
    }
}

#[test]
fn relative_paths_start_where_a_reader_would_look() {
    let case = Case::new().file(
        "tls_dir = 'tls'\ntls_key_file = 'key.pem'\npassword_file = 'pw'\nacl_store = 'u.acl'",
    );
    let (settings, dir) = (case.settings(), case.dir.path());
    assert_eq!(settings.tls.unwrap().identity.key_file, dir.join("tls/key.pem"));
    assert_eq!(settings.auth.password, Some(SecretSource::File(dir.join("pw"))));
    assert_eq!(settings.auth.sentinel_password, settings.auth.password);
    assert_eq!(settings.auth.acl_store.unwrap(), settings.data_dir.join("u.acl"));
}

#[test]
fn bad_settings_give_way_to_the_last_good_ones() {
    let case = Case::new().file("prot = 7000");
    assert!(or_last_good(case.load()).is_err());
    let case = case.file("port = 7000");
    persist(&case.settings()).unwrap();
    let loaded = or_last_good(case.file("port = = 7001").load()).unwrap();
    assert_eq!((loaded.settings.network.port, loaded.mistakes.is_some()), (7000, true));
    assert_eq!(loaded.settings.topology, Topology::Standalone);
}

#[test]
fn addresses_come_from_the_kernels_tables() {
    let trie = "  +-- 10.0.0.0/24 2 0 2\n     |-- 10.0.0.0\n        /24 link UNICAST\n     \
                |-- 10.0.0.11\n        /32 host LOCAL\n     |-- 10.0.0.255\n        /32 link BROADCAST\n";
    let found = machine::interfaces(trie, "fd000000000000000000000000000002 02 40 00 80 eth0\n");
    assert_eq!(format!("{found:?}"), "[10.0.0.11, fd00::2]");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_values_are_accepted_or_blamed_on_a_key(
        topology in prop::sample::select(&["standalone", "replication", "cluster", "sentinel"][..]),
        values in prop::collection::vec((any::<prop::sample::Index>(), "[a-z0-9:=,/@\\[\\]. é\n-]{0,14}"), 1..6),
    ) {
        let names: Vec<_> = keys::all().map(|key| key.name).collect();
        let case = Case::new().flag("topology", topology);
        let case = values.iter().fold(case, |case, (key, value)| case.flag(key.get::<&str>(&names), value));
        for mistake in case.load().mistakes.into_iter().flat_map(|mistakes| mistakes.0) {
            prop_assert!(names.contains(&&*mistake.key) && !mistake.to_string().contains('\n'), "{mistake}");
        }
    }
}
