use std::time::Duration;

use super::Case;

#[test]
fn a_value_that_could_mean_two_things_is_refused() {
    for (line, complaint) in [
        ("password_file = ''", "remove it to run without a password"),
        ("password_variable = ' '", "remove it to run without a password"),
        ("tls_dir = ''", "remove it to run without TLS"),
        ("data_dir = ''", "data_dir (in agent.toml): is empty"),
        ("bind = ''", "remove it to listen on all addresses"),
        ("topology = ''", "topology (in agent.toml): is empty"),
        ("sentinel_down_after = 5000", "write 5000ms or 5000s"),
        ("sentinel_failover_timeout = 180000", "write 180000ms or 180000s"),
        ("live_timeout = '1 5s'", "is not a duration"),
        ("topology = 'replication'\npeers = ',redis-1'", "has an empty entry"),
        ("topology = 'replication'\npeers = ['redis-0', '', 'redis-1']", "has an empty entry"),
    ] {
        Case::new().file(line).assert_refused(complaint);
    }
    Case::new().variables("REDIS_AGENT_PASSWORD_FILE=").assert_refused("is empty");
    Case::new().variables("REDIS_AGENT_CONFIG=").assert_refused("without a settings file");
    Case::new().flag("role_label", " ").assert_refused("is empty");
    Case::new().variables("REDIS_AGENT_PORT=1 REDIS_AGENT_port=2").assert_refused("set twice");
}

#[test]
fn a_value_with_one_meaning_is_taken() {
    let case = Case::new().file(
        "topology = 'replication'\npeers = \"redis-0,\\nredis-1,\"\nrole_label = ''\n\
         password_file = ''\npassword_variable = 'none'\nsentinel_down_after = 30\n\
         password_grace = 3600\ndrain_timeout = '2M'",
    );
    let settings = case.settings();
    assert_eq!((settings.group.peers.len(), settings.agent.role_label), (2, None));
    assert_eq!(
        [settings.sentinel.down_after, settings.auth.password_grace, settings.agent.drain_timeout],
        [30, 3600, 120].map(Duration::from_secs)
    );
    let warnings = case.load().warnings.join("\n");
    assert!(
        warnings.contains("M is read as minutes") && warnings.contains("`role_label` is empty")
    );
    let under_a_profile = "REDIS_AGENT_PROFILE=opstree SETUP_MODE=standalone REDIS_AGENT_TLS_DIR=";
    assert_eq!(Case::new().variables(under_a_profile).settings().tls, None);
}
