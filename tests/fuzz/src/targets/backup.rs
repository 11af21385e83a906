//! What a store holds: a manifest, and the names of its objects.

use redis_agent::internals::backup::plan::layout;
use redis_agent::internals::model::backup::{Keep, Manifest, StoreUrl};

use super::texts;

const TAKEN: &str = "s3://b/g/20270101T030000Z-5f3a9c1e/20270103T030000Z";

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"format":1,"group":"g","agent_version":"0.1.0","taken_at":1798772400112,
        "finished_at":1798772409040,"snapshots":[{"object":{"name":"a","bytes":5,"sha256":"00"},
        "rdb_format":14,"rdb_bytes":9,"keys":1,"memory_bytes":99}]}"#,
        "s3://b/g/20270101T030000Z-5f3a9c1e/20270101T030000Z/manifest.json\n\
         s3://b/g/20270101T030000Z-5f3a9c1e/20270101T030000Z/snapshot-0.5f3a9c1e.rdb.zst.age\n\
         s3://b/g/20270101T030000Z-5f3a9c1e/20270103T030000Z/manifest.json\n\
         s3://b/g/20260101T030000Z-00000000/20260101T030000Z/users.5f3a9c1e.acl.zst\nfile:///a",
    ])
}

pub fn check(bytes: &[u8]) {
    if let Ok(manifest) = serde_json::from_slice::<Manifest>(bytes) {
        assert!(manifest.snapshots.iter().all(|it| it.keys <= manifest.keys()));
        assert!(manifest.objects().all(|it| it.bytes <= manifest.bytes()));
    }
    let text = String::from_utf8_lossy(bytes);
    let objects: Vec<StoreUrl> = text.lines().filter_map(|line| line.parse().ok()).collect();
    let taken: StoreUrl = TAKEN.parse().unwrap();
    let now = layout::time_of(taken.name()).unwrap();
    for object in layout::expired(&objects, &taken, Some(Keep::Count(1)), now) {
        assert_eq!(object.parent().parent(), taken.parent());
        assert_ne!(object.parent(), taken);
    }
    if let Ok(newest) = layout::newest(&taken.at(""), &objects) {
        assert!(objects.iter().any(|it| it.parent().path == newest.path));
    }
}
