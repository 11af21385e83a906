//! The layout in the store, which other tools and later releases must be able to read.

use super::*;

#[test]
fn stock_tools_decrypt_and_unpack_a_backup() {
    let lab = Lab::new(&Server::newest());
    let public =
        shell(&lab, "age-keygen -o key; age-keygen -o other; age-keygen -y key", &[]).stdout;
    let pod = filled_pod(&lab, "a");
    pod.redis().run(&["ACL", "SETUSER", "app", "on", ">app-secret"]);
    pod.set("backup_recipients", public.trim()).cli(&["reload"]).assert_ok();
    let backup = back_up(&pod);
    let unpack = "age -d -i key \"$1\"/snapshot-0.*.rdb.zst.age | zstd -d >plain.rdb
                  age -d -i key \"$1\"/users.*.acl.zst.age | zstd -d";
    shell(&lab, unpack, &[&path_of(&backup)]).assert_says("user app on");
    pod.cli(&["backups", "--verify"]).assert_ok().assert_says("set `backup_identity_file`");

    let from_file = lab.pod("from-file");
    from_file.set("restore_url", format!("file://{}/plain.rdb", lab.dir().display())).start();
    let new = lab.pod("new");
    new.set("restore_url", &backup).start().wait_not_ready("`backup_identity_file` is not set");
    new.set("backup_identity_file", lab.dir().join("other")).wait_not_ready("no key in");
    new.set("backup_identity_file", lab.dir().join("key"));
    for pod in [&from_file, &new] {
        router(&lab, pod.wait_ready()).assert_filled("k", KEYS);
    }
    new.cli(&["backups", "--verify"]).assert_ok().assert_says("is whole");
}

/// Every later release must pass this test unchanged.
#[test]
fn stock_tools_make_a_backup_of_format_1_that_is_restored() {
    let lab = Lab::new(&Server::newest());
    let old = lab.pod("old");
    old.set_server(&Server::oldest()).start_bare_tls_server(&[]);
    router(&lab, &old).fill("k", KEYS);
    old.redis().run(&["SAVE"]);
    let script = r#"mkdir -p backups/g/20260101T000000Z-0123abcd/20260102T030000Z && cd "$_"
        zstd -q "$1/dump.rdb" -o snapshot-0.89abcdef.rdb.zst
        echo 'user app on nopass ~* +get' | zstd >users.89abcdef.acl.zst
        object() { echo "{\"name\": \"$1\", \"bytes\": $(wc -c <"$1"), \"sha256\": \"$(sha256sum <"$1" | cut -c -64)\"}"; }
        cat >manifest.json <<END
{"format": 1, "group": "g", "agent_version": "0.1.0", "scheduled_for": 1767322800000,
 "taken_at": 1767322800010, "finished_at": 1767322801000, "users": $(object users.*), "later": true,
 "snapshots": [{"object": $(object snapshot-*), "shard": null, "slots": null, "server": "redis-6.2.6",
   "rdb_format": 9, "rdb_bytes": $(wc -c <"$1/dump.rdb"), "replication_id": null, "offset": null,
   "keys": 300, "memory_bytes": 900000}]}
END"#;
    shell(&lab, script, &[&old.data_dir()]);
    let pod = lab.pod("new");
    router(&lab, pod.set("restore_url", directory(&lab)).start().wait_ready())
        .assert_filled("k", KEYS);
    wait_for("the user", || pod.access().with_user("app", "any").connect(&pod.address()));
}
