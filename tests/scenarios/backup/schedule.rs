//! Scheduled backups and their retention.

use super::*;

#[test]
fn minio_gets_one_backup_for_each_scheduled_time_whichever_members_are_up() {
    let lab = Lab::new(&Server::newest());
    let (minio, group) = (lab.minio(), lab.replication(3, 0));
    for pod in &group.pods {
        minio.connect(pod);
        pod.set("backup_url", minio.url("prod"));
    }
    let primary = group.start().wait_settled().primary();
    let (writer, forks_before) = (group.writer(), forks(&primary));
    let replicas = group.others(&primary);
    let replica_forks = || replicas.iter().map(forks).sum::<u64>();
    wait_for("the replicas to have their AOF", || {
        replicas.iter().try_for_each(|pod| {
            let info = pod.info()?;
            info.expect("aof_rewrite_in_progress", "0")?
                .expect("aof_rewrite_scheduled", "0")
                .map(drop)
        })
    });
    let replica_forks_before = replica_forks();
    let schedule =
        |cron: &str| group.pods.iter().for_each(|pod| _ = pod.set("backup_schedule", cron));
    let watcher = &group.pods[2];
    let await_more = |count: usize| {
        let goal = backups(watcher).len() + count;
        wait_until("more backups", || backups(watcher).len() >= goal);
    };

    schedule("*/2 * * * * *");
    await_more(2);
    // The first agent has taken these, and another takes its turn.
    group.pods[0].kill(Part::Serve);
    await_more(2);
    group.pods[0].start_part(Part::Serve);
    schedule("@yearly");
    for pod in &group.pods {
        pod.wait_status("rest", |it| {
            it["backup"]["overdue_since"].is_null()
                && it["backup"]["running"] == false
                && it["backup"]["next"].as_u64() > it["at"].as_u64().map(|now| now + 3000)
        });
    }
    let taken = backups(watcher);
    let times: std::collections::BTreeSet<_> =
        taken.iter().map(|it| it["scheduled_for"].as_u64().unwrap()).collect();
    assert_eq!(times.len(), taken.len(), "{taken:#?}");
    // The killed agent may have left one save without its upload.
    let saves = replica_forks() - replica_forks_before;
    assert!((0..=1).contains(&(saves as usize - taken.len())), "{saves} saves for {taken:#?}");
    assert_eq!(forks(&primary), forks_before);

    let oldest = taken[0]["url"].as_str().unwrap().replace("s3://", "store/");
    let note = lab.dir().join("note.txt");
    fs::write(&note, "not the agent's").unwrap();
    minio.run(&["cp", note.to_str().unwrap(), &format!("{oldest}/note.txt")]);
    watcher.set("backup_keep", 2).cli(&["reload"]).assert_ok();
    let newest = back_up(watcher);
    let kept: Vec<_> = backups(watcher).iter().map(|it| it["url"].clone()).collect();
    assert_eq!(kept, [taken.last().unwrap()["url"].clone(), newest.clone().into()]);
    let objects = minio.objects();
    assert!(objects.len() == 5 && objects.iter().any(|it| it.ends_with("note.txt")), "{objects:?}");
    watcher.cli(&["backups", "--verify"]).assert_ok().assert_says(&format!("{newest} is whole"));
    let size = backups(watcher)[1]["snapshots"][0]["object"]["bytes"].as_f64().unwrap();
    for pod in &group.pods {
        wait_until("its metrics", || {
            pod.metric("redis_agent_backup_size_bytes").is_ok_and(|it| it == size)
        });
    }
    writer.finish();
}

#[test]
fn a_new_installation_never_deletes_the_backups_of_the_one_before_it() {
    let lab = Lab::new(&Server::oldest());
    let pod = filled_pod(&lab, "a");
    let before = back_up(&pod);
    pod.crash().wipe().set("backup_keep", 1).start().wait_ready();
    let (_, last) = (back_up(&pod), back_up(&pod));
    let mut urls: Vec<_> =
        backups(&pod).iter().map(|it| it["url"].as_str().unwrap().to_owned()).collect();
    urls.sort_by_key(|url| *url == last);
    assert_eq!(urls, [before, last]);
}

#[test]
fn a_failed_backup_is_reported_and_taken_again() {
    let lab = Lab::new(&Server::newest());
    let (pod, in_the_way) = (lab.pod("a"), path_of(&directory(&lab)));
    fs::write(&in_the_way, "").unwrap();
    pod.set("backup_url", directory(&lab))
        .set("backup_schedule", "* * * * * *")
        .start()
        .wait_ready();
    pod.wait_status("report it", |it| it["troubles"][0]["cause"] == "backup_failed");
    assert_eq!(pod.metric("redis_agent_backup_failing").unwrap(), 1.0);
    assert!(pod.metric("redis_agent_backup_overdue_seconds").unwrap() > 0.0);
    fs::remove_file(in_the_way).unwrap();
    pod.wait_status("recover", |it| {
        it["backup"]["last"].is_object() && it["troubles"][0].is_null()
    });
}
