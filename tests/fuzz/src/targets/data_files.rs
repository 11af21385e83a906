//! The same bytes as an RDB file, as an AOF, and as an AOF's manifest.

use std::fs;

use redis_agent::internals::data::files::{self, Depth};
use redis_agent::internals::model::data_files::Layout;

const COMMANDS: &[u8] = b"#TS:1\r\n*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\nb\r\n";

pub fn seeds() -> Vec<Vec<u8>> {
    let rdb = b"REDIS0011\xfa\x09redis-ver\x057.2.4\xfa\x05ctime\xc2\x01\x02\x03\x04\
                \xfa\x07repl-id\xc3\x06\x28\x01ab\xe0\x1d\x01\xfa\x0brepl-offset\xc0\x07\
                \xf5\x03lib\xf7\x81moduleid\x02\x01\x05\x02hi\x00\xff\0\0\0\0\0\0\0\0";
    let manifest =
        b"file old seq 1 type h\nfile part seq 1 type b\nfile \"p\\x61rt\" seq 2 type i\n";
    vec![rdb.into(), COMMANDS.into(), [rdb, COMMANDS].concat(), manifest.into()]
}

pub fn check(bytes: &[u8]) {
    let (volume, layout) = (tempfile::tempdir().unwrap(), Layout::from_config(|_| None));
    let write = |name: &str, bytes: &[u8]| fs::write(volume.path().join(name), bytes).unwrap();
    // Bad content is damage, which the gate explains. An error would mean a broken volume.
    let read = |depth| files::read(volume.path(), &layout, depth).unwrap();

    write("dump.rdb", bytes);
    write("appendonly.aof", bytes);
    let (head, whole) = (read(Depth::Head), read(Depth::Whole));
    assert_eq!(head.rdb.unwrap().fingerprint, whole.rdb.as_ref().unwrap().fingerprint);
    let mut stored = vec![whole.rdb.unwrap(), whole.aof.unwrap().stored];

    fs::remove_file(volume.path().join("appendonly.aof")).unwrap();
    fs::create_dir(volume.path().join("appendonlydir")).unwrap();
    write("appendonlydir/part", COMMANDS);
    write("appendonlydir/appendonly.aof.manifest", bytes);
    stored.push(read(Depth::Whole).aof.unwrap().stored);

    // A damaged file that passed for an empty one could be overwritten.
    assert!(stored.iter().all(|file| file.damage.is_none() || file.has_keys), "{stored:?}");
}
