//! A cluster's backup is one instant, and restores into any number of shards.

use super::*;

fn cluster<'lab>(
    lab: &'lab Lab,
    name: &str,
    shards: usize,
    size: usize,
    setting: (&str, Value),
) -> Group<'lab> {
    let mut group = lab.group(name);
    for index in 0..shards * size {
        group.add_to_shard(&format!("s{}", index / size)).set(setting.0, &setting.1);
    }
    group.publish().start();
    group
}

fn total_keys(group: &Group) -> usize {
    let keys = |shard| group.primary_of(shard).redis().query::<usize>(&["DBSIZE"]).unwrap();
    group.shard_names().into_iter().map(keys).sum()
}

/// One writer's keys go to every shard in turn. So the backup is one instant if those that it has
/// are the first so many, with no gap.
#[track_caller]
fn assert_one_instant(written: &Written, restored: &Group, at_least: usize) {
    let lost = written.lost_through(restored.router());
    let kept = written.acks.len() - lost.len();
    assert!(kept >= at_least, "{kept} of {at_least}");
    assert_eq!(lost.first().map(|it| &it.key), written.acks.get(kept).map(|it| &it.key));
    restored.router().assert_filled("k", KEYS);
}

#[test]
fn three_shards_are_saved_by_their_replicas_and_restore_into_three_two_and_four() {
    let lab = Lab::new(&Server::newest());
    let old = cluster(&lab, "old", 3, 2, ("backup_url", directory(&lab).into()));
    old.wait_settled().router().fill("k", KEYS);
    let primaries =
        Vec::from_iter(old.shard_names().into_iter().map(|shard| old.primary_of(shard)));
    primaries.iter().for_each(|pod| _ = pod.redis().run(&["FUNCTION", "LOAD", LIBRARY]));
    let forks_before = Vec::from_iter(primaries.iter().map(forks));
    let writer = Writer::start_paced(old.router(), Duration::ZERO);
    let before = writer.acknowledged();
    back_up(&old.pods[5]);
    let written = writer.finish();
    assert!(written.errors.is_empty(), "{:?}", written.errors);
    assert_eq!(Vec::from_iter(primaries.iter().map(forks)), forks_before);
    let keys: usize = backups(&old.pods[0])[0]["snapshots"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["keys"].as_u64().unwrap() as usize)
        .sum();
    old.pods.iter().for_each(|pod| _ = pod.crash());

    for (shards, size) in [(3, 1), (2, 2), (4, 1)] {
        let new = cluster(
            &lab,
            &format!("new{shards}"),
            shards,
            size,
            ("restore_url", directory(&lab).into()),
        );
        assert_one_instant(&written, new.wait_settled(), before);
        assert_eq!(total_keys(&new), keys);
        for primary in new.shard_names().into_iter().map(|shard| new.primary_of(shard)) {
            assert!(primary.slot_count().unwrap().abs_diff(16384 / shards as u32) <= 1);
            assert_eq!(primary.redis().query::<u8>(&["FCALL", "one", "0"]).unwrap(), 1);
        }
        new.pods.iter().for_each(|pod| _ = pod.crash());
    }
    let single = lab.pod("single");
    single.set("restore_url", directory(&lab)).start().wait_ready();
    assert_eq!(single.redis().query::<usize>(&["DBSIZE"]).unwrap(), keys);
}

#[test]
fn versions_a_backup_is_one_instant_also_while_slots_move() {
    for server in Server::spread() {
        let lab = Lab::new(&server);
        let mut old = cluster(&lab, "old", 2, 1, ("backup_url", directory(&lab).into()));
        old.wait_settled().router().fill("k", KEYS);
        let writer = Writer::start_paced(old.router(), Duration::from_millis(1));
        let added = old.add_to_shard("s2");
        old.publish();
        added.set("backup_url", directory(&lab)).start();
        // Backups follow each other from before the first slot moves until the last has.
        let mut taken = Vec::new();
        wait_for("the new shard to have its share", || {
            taken.push((writer.acknowledged(), back_up(&old.pods[0])));
            ensure!(added.slot_count()? >= 5461);
            Ok(())
        });
        taken.push((writer.acknowledged(), back_up(&old.pods[0])));
        let written = writer.finish();
        let listed = backups(&old.pods[0]);
        let has_moved = |url: &String| {
            listed.iter().any(|it| it["url"] == *url && it["snapshots"][2].is_object())
        };
        let (before, backup) = taken.iter().find(|(_, url)| has_moved(url)).unwrap();
        old.pods.iter().for_each(|pod| _ = pod.crash());
        let new = cluster(&lab, "new", 2, 1, ("restore_url", backup.as_str().into()));
        assert_one_instant(&written, new.wait_settled(), *before);
    }
}

#[test]
fn a_cluster_moves_in_by_an_rdb_file_of_each_shard() {
    let lab = Lab::new(&Server::oldest());
    let old = lab.cluster(2, 1);
    old.start().wait_settled().router().fill("k", KEYS);
    let files = old.pods.iter().map(|pod| {
        let path = lab.dir().join(format!("{}.rdb", pod.name()));
        pod.redis_cli(&["--rdb", path.to_str().unwrap()]).assert_ok();
        format!("file://{}", path.display())
    });
    let new = cluster(&lab, "new", 3, 1, ("restore_url", files.collect()));
    new.wait_settled().router().assert_filled("k", KEYS);
    assert_eq!(total_keys(&new), KEYS);
}
