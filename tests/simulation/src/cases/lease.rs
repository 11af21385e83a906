//! What a group with a Lease does after each single failure. The promises are checked throughout.

use std::time::Duration;

use redis_agent::internals::model::{Request, Topology};
use tokio::time::sleep;

use super::{formed_as, setup};
use crate::faults::Kind;
use crate::history::Run;
use crate::world::{Setup, Time};

fn with_lease(members: usize, script: impl AsyncFnOnce(&Run)) {
    formed_as(Setup { has_lease: true, ..setup(Topology::Replication, members, 0) }, async |run| {
        script(run).await;
        assert_eq!(run.0.borrow().ledger.violation, None);
    });
}

fn strike(run: &Run, pod: usize, faults: &[Kind]) {
    faults.iter().for_each(|fault| run.0.borrow_mut().begin(pod, *fault));
}

async fn writable_after(run: &Run, time: Time) -> Vec<usize> {
    sleep(Duration::from_millis(time)).await;
    assert_eq!(run.0.borrow().ledger.violation, None);
    run.0.borrow().writable()
}

#[test]
fn each_failure_of_the_primary_leads_to_one_successor() {
    let cases: [(&[Kind], Time); 6] = [
        (&[Kind::CrashServer], 1500),
        (&[Kind::DeletePod], 8000),
        (&[Kind::FreezePod], 8000),
        (&[Kind::FreezeServer], 8000),
        (&[Kind::Isolate], 8000),
        (&[Kind::KillSidecar, Kind::CutOff], 8000),
    ];
    for (members, (faults, within)) in
        [2, 3].into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        with_lease(members, async |run| {
            strike(run, 0, faults);
            assert_eq!(writable_after(run, within).await, [1], "{members}, {faults:?}");
        });
    }
}

#[test]
fn a_primary_that_reaches_the_api_server_outlasts_one_follower_but_yields_to_two() {
    for (members, winner) in [(2, 0), (3, 1)] {
        with_lease(members, async |run| {
            strike(run, 0, &[Kind::CutOff]);
            assert_eq!(writable_after(run, 20_000).await, [winner], "{members}");
        });
    }
}

#[test]
fn a_takeover_is_called_off_only_for_a_primary_whose_sidecar_can_unlock_the_followers() {
    for (fault, winner) in [(None, 0), (Some(Kind::KillSidecar), 1), (Some(Kind::LoseApi), 1)] {
        with_lease(3, async |run| {
            strike(run, 0, fault.as_slice());
            sleep(Duration::from_secs(15)).await;
            strike(run, 0, &[Kind::FreezeServer]);
            sleep(Duration::from_millis(3500)).await;
            assert!(run.0.borrow().api.written.iter().any(|it| it.claimed_by.is_some()));
            run.0.borrow_mut().end(0, Kind::FreezeServer);
            assert_eq!(writable_after(run, 8000).await, [winner], "{fault:?}");
        });
    }
}

#[test]
fn a_settled_group_writes_nothing_and_serves_without_the_api_server() {
    with_lease(2, async |run| {
        let written = run.0.borrow().api.written.len();
        assert_eq!(writable_after(run, 60_000).await, [0]);
        strike(run, 0, &[Kind::ApiDown, Kind::KillSidecar]);
        run.agent(0).start();
        assert!(!run.until(60_000, |world| world.writable() != [0]).await);
        strike(run, 0, &[Kind::CrashServer]);
        assert!(!run.until(60_000, |world| !world.writable().is_empty()).await);
        assert_eq!(run.0.borrow().api.written.len(), written);
        run.0.borrow_mut().end(0, Kind::ApiDown);
        assert_eq!(writable_after(run, 6000).await, [1]);
    });
}

#[test]
fn a_full_stop_is_survived_without_any_one_member() {
    let cases = [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)];
    for (is_planned, (members, absent)) in
        [false, true].into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        with_lease(members, async |run| {
            if is_planned {
                let drain = |pod| {
                    let agent = run.agent(pod);
                    tokio::task::spawn_local(async move { agent.drain_and_delete().await })
                };
                for pod in (0..members).map(drain).collect::<Vec<_>>() {
                    pod.await.unwrap();
                }
            }
            (0..members).for_each(|pod| strike(run, pod, &[Kind::DeletePod]));
            (0..members).filter(|pod| *pod != absent).for_each(|pod| run.agent(pod).start());
            let case = format!("{members} without {absent}, planned: {is_planned}");
            assert_eq!(writable_after(run, 50_000).await.len(), 1, "{case}");
            run.agent(absent).start();
            assert!(run.until(60_000, |world| world.unsettled(0).is_none()).await, "{case}");
        });
    }
}

#[test]
fn a_primary_that_restarts_takes_no_write_until_its_sidecar_has_read_the_lease() {
    with_lease(2, async |run| {
        (0..2).for_each(|pod| strike(run, pod, &[Kind::DeletePod]));
        // The sidecar writes the Lease and its own copy, and dies as the gate opens.
        strike(run, 0, &[Kind::DieAfterSteps { steps: 2, whole_pod: false }]);
        run.agent(0).start();
        assert!(writable_after(run, 10_000).await.is_empty());
        assert!(run.0.borrow().is_primary(0));
        run.agent(0).start();
        assert_eq!(writable_after(run, 2000).await, [0]);
    });
}

#[test]
fn a_replaced_primary_with_a_dead_sidecar_waits_for_no_replica_when_it_drains() {
    with_lease(3, async |run| {
        strike(run, 0, &[Kind::KillSidecar, Kind::CutOff]);
        assert_eq!(writable_after(run, 10_000).await, [1]);
        run.0.borrow_mut().end(0, Kind::CutOff);
        let agent = run.agent(0);
        tokio::time::timeout(Duration::from_secs(5), agent.drain_and_delete()).await.unwrap();
    });
}

#[test]
fn a_replica_that_was_away_is_never_elected() {
    with_lease(2, async |run| {
        strike(run, 1, &[Kind::Isolate]);
        assert_eq!(writable_after(run, 5000).await, [0]);
        strike(run, 0, &[Kind::DeletePod]);
        run.0.borrow_mut().end(1, Kind::Isolate);
        run.agent(1).request(Request::Promote { accept_data_loss: false });
        assert!(writable_after(run, 120_000).await.is_empty());
        run.agent(1).request(Request::Promote { accept_data_loss: true });
        run.0.borrow_mut().ledger.confirmed = 0;
        assert_eq!(writable_after(run, 10_000).await, [1]);
    });
}

#[test]
fn a_lease_that_was_deleted_or_restored_is_written_anew() {
    for is_deleted in [true, false] {
        with_lease(3, async |run| {
            run.agent(0).request(Request::Switchover {
                to: None,
                expect_primary: None,
                peers: None,
            });
            assert_eq!(writable_after(run, 5000).await, [1]);
            {
                let api = &mut run.0.borrow_mut().api;
                let old = api.written.iter().find(|it| it.protected).unwrap().clone();
                if is_deleted { api.lease = Default::default() } else { api.put(old) }
            }
            assert!(!run.until(15_000, |world| world.writable() != [1]).await);
            assert_eq!(run.0.borrow().unsettled(0), None);
        });
    }
}
