use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::model::Problem;
use crate::model::cluster::seeded;

fn samples(info: &str, status: &Status) -> Vec<String> {
    let text = render(&Scrape {
        info: Some(&Info::parse(info)),
        cluster_info: None,
        status,
        reloads: &BTreeMap::new(),
        actions: &BTreeMap::new(),
    });
    text.split('\n')
        .filter(|line| !line.is_empty() && !line.starts_with("# "))
        .map(Into::into)
        .collect()
}

#[test]
fn lines_of_info_become_the_exporters_series() {
    for (line, sample) in [
        ("rdb_last_bgsave_status:err", "redis_rdb_last_bgsave_status 0"),
        ("latest_fork_usec:1500", "redis_latest_fork_seconds 0.0015"),
        ("maxclients:77", "redis_config_maxclients 77"),
        ("server_mode:cluster", r#"redis_instance_info{redis_mode="cluster"} 1"#),
        ("db17:keys=3,expires=1", r#"redis_db_keys_expiring{db="db17"} 1"#),
        ("db0_distrib_strings_sizes:1=1", r#"redis_db_keys{db="db0"} 0"#),
        (
            "cmdstat_config|get:calls=2,usec=250000,usec_per_call=125000.00",
            r#"redis_commands_duration_seconds_total{cmd="config|get"} 0.25"#,
        ),
        (r#"errorstat_A"}\:count=4"#, r#"redis_errors_total{err="A\"}\\"} 4"#),
        (
            "slave0:ip=fd00::2,port=6379,state=online,offset=9,lag=1",
            r#"redis_connected_slave_lag_seconds{slave_ip="fd00::2",slave_port="6379",slave_state="online"} 1"#,
        ),
        (
            "master_host:p\nmaster_port:1\nmaster_link_status:down",
            r#"redis_master_link_up{master_host="p",master_port="1"} 0"#,
        ),
    ] {
        let samples = samples(line, &Status::default());
        assert!(samples.iter().any(|found| found == sample), "{line} gave {samples:#?}");
    }
}

#[test]
fn invented_error_codes_are_bounded() {
    let info: String = (0..5000).map(|code| format!("errorstat_E{code}:count=1\r\n")).collect();
    let samples = samples(&info, &Status::default());
    assert_eq!(samples.iter().filter(|line| line.starts_with("redis_errors_total")).count(), 1024);
}

proptest! {
    #![proptest_config(seeded(64))]

    /// Prometheus drops a scrape that has a broken line, and one of each repeated series.
    #[test]
    fn any_reply_gives_whole_and_distinct_series(
        is_sentinel: bool,
        lines in prop::collection::vec(
            "(cmdstat_|errorstat_|db|slave|master|os|loading)[01\"\\\\ #]{0,2}:\
             ((calls|count|keys|lag|ip|slaves|name|status)=(1|NaN|\"|ok|),){0,4}",
            0..40,
        ),
    ) {
        let mode = if is_sentinel { "sentinel" } else { "standalone" };
        let twice = vec![Problem::new("link_down".into(), "a", "b"); 2];
        let status = Status { troubles: twice, ..Status::default() };
        let mut seen = BTreeSet::new();
        for sample in samples(&format!("redis_mode:{mode}\n{}", lines.join("\r\n")), &status) {
            let (series, value) = sample.rsplit_once(' ').unwrap();
            prop_assert!(series.starts_with("redis_") && value.parse::<f64>().unwrap().is_finite());
            prop_assert!(seen.insert(series.to_owned()), "{series} is there twice");
        }
    }
}
