use super::*;
use crate::model::Info;

fn found(seen: &Examination) -> Vec<Finding> {
    findings(&Settings::defaults(Topology::Standalone), seen)
}

#[test]
fn the_buffer_limit_is_named_only_when_syncs_repeat_and_it_may_be_why() {
    let counted = |syncs, dropped| {
        format!("sync_full:{syncs}\nclient_output_buffer_limit_disconnections:{dropped}")
    };
    for (info, level) in [
        (counted(11, 10), Some(Level::Error)),
        (counted(11, 0), None),
        (counted(1, 4), None),
        ("sync_full:3".into(), Some(Level::Warning)),
        ("sync_full:3\nconnected_slaves:3".into(), None),
    ] {
        let syncs = Syncs {
            primary: "p:1".parse().unwrap(),
            info: Info::parse(&info),
            buffer_limits: "normal 0 0 0 slave 268435456 67108864 60 pubsub 1 1 1".into(),
        };
        let finding = found(&Examination { syncs: Some(syncs), ..Examination::default() }).pop();
        assert_eq!(finding.as_ref().map(|it| it.level), level, "{info}");
        let limits = "256.0 MiB at once and 64.0 MiB for 60 s";
        assert!(finding.is_none_or(|it| it.problem.detail.contains(limits)));
    }
}

#[test]
fn an_older_agents_advice_to_run_doctor_is_not_passed_on() {
    let mut seen = Examination::default();
    seen.status.not_ready = Some(Problem::new(
        "not_synced".into(),
        "no sync",
        "wait; if it lasts, run `redis-agent doctor`",
    ));
    assert!(!found(&seen)[0].problem.cure.contains("doctor"));
}
