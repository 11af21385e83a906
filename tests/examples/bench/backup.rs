//! A backup to MinIO and its restore, beside a pipeline of stock tools.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;
use redis_agent_tests::{Lab, Minio, Part, Pod, Process, Server};

use crate::measure::{peak_mib, poll};
use crate::report::{Row, Samples, Target};

/// Adds 1 MiB. A pool of 16 is far larger than the window in which zstd would find a repeat.
const NOISE: &str = "math.randomseed(ARGV[1]) local words = {} \
    for i = 1, 262144 do words[i] = struct.pack('I4', math.random(0, 2147483646)) end \
    redis.call('APPEND', 'noise', table.concat(words))";
/// Half of each value is noise, so that the data compresses to about half.
const FILL: &str = "for key = ARGV[1] * 1000, ARGV[1] * 1000 + 999 do \
    local at = key % 32768 * 512 \
    local noise = redis.call('GETRANGE', 'noise', at, at + 511) \
    redis.call('SET', 'key:' .. key, noise .. string.rep('text', 120)) end";
/// Thousands of keys, which take 1 GiB of the server's memory.
const THOUSANDS: usize = 1000;
const SAMPLES: usize = 3;

pub fn backup(server: &Server) -> Vec<Row> {
    let lab = Lab::new(server);
    let (minio, pod) = (lab.minio(), lab.pod("a"));
    let config = "appendonly no\nsave 86400 1\nmaxmemory 0\nrepl-diskless-sync-delay 0";
    minio.connect(pod.add_redis_config(config).set("backup_url", minio.url("agent")));
    let mut redis = pod.start().wait_ready().redis();
    for (script, times) in [(NOISE, 16), (FILL, THOUSANDS)] {
        (0..times).for_each(|time| _ = redis.run(&["EVAL", script, "0", &time.to_string()]));
    }
    redis.run(&["DEL", "noise"]);

    let [time, memory, peer_time, peer_memory] = Samples::in_turns(SAMPLES, || {
        let command = pod.spawn_cli(&["backup"]);
        let [time, memory] = watch(|| pod.members(Part::Serve), || has_ended(&command));
        command.finish().assert_ok();
        let script = r#""$@" --rdb - | zstd -1 | "$MC" pipe --quiet store/bucket/peer.rdb.zst"#;
        let pipe = pipeline(&lab, &minio, &pod, script);
        let [peer_time, peer_memory] = watch(|| pipe.members(), || has_ended(&pipe));
        pipe.finish().assert_ok();
        [time, memory, peer_time, peer_memory]
    });
    pod.crash();

    let new = lab.pod("new");
    minio.connect(new.add_redis_config(config));
    let is_loaded = || {
        let keys = new.connect().and_then(|mut it| it.query::<usize>(&["DBSIZE"]));
        keys.is_ok_and(|keys| keys == THOUSANDS * 1000)
    };
    let [back, back_memory, peer_back, peer_back_memory] = Samples::in_turns(SAMPLES, || {
        new.set("restore_url", minio.url("agent")).start();
        let agents = || Vec::from_iter(new.members(Part::Launch).into_iter().filter(is_agent));
        let [time, memory] = watch(agents, is_loaded);
        new.crash().wipe().unset("restore_url");

        let script = r#""$MC" cat store/bucket/peer.rdb.zst | zstd -d >"$DATA/dump.rdb""#;
        let pipe = pipeline(&lab, &minio, &new, script);
        let [download, peer_memory] = watch(|| pipe.members(), || has_ended(&pipe));
        pipe.finish().assert_ok();
        new.start();
        let [load, _] = watch(Vec::new, is_loaded);
        new.crash().wipe();
        [time, memory, download + load, peer_memory]
    });

    let (up, down) = ("`redis-cli --rdb`, `zstd -1`, `mc pipe`", "`mc cat`, `zstd -d`, a start");
    let row = |work, unit, ours: Samples, peer, theirs: Samples| {
        Row::new(work, unit, ours).beside(peer, theirs).target(Target::Times(1.0))
    };
    vec![
        row("backup of 1 GiB", "s", time, up, peer_time),
        row("backup of 1 GiB: peak memory", "MiB", memory, "the same", peer_memory),
        row("restore of 1 GiB, until it is loaded", "s", back, down, peer_back),
        row("restore of 1 GiB: peak memory", "MiB", back_memory, "the same", peer_back_memory),
    ]
}

/// The script's arguments are a `redis-cli` for that pod.
fn pipeline(lab: &Lab, minio: &Minio, pod: &Pod, script: &str) -> Process {
    let (redis_cli, mc, mut shell) =
        (pod.redis_cli_command(), minio.client(&[]), Command::new("bash"));
    shell.args(["-o", "pipefail", "-c", script, "bash"]);
    shell.arg(redis_cli.get_program()).args(redis_cli.get_args());
    let variables = redis_cli.get_envs().chain(mc.get_envs());
    shell.envs(variables.filter_map(|(name, value)| Some((name, value?))));
    lab.spawn(shell.env("MC", mc.get_program()).env("DATA", pod.data_dir()))
}

/// The seconds until it is done, and the largest sum of the peak memory of live processes.
fn watch(pids: impl Fn() -> Vec<u32>, is_done: impl Fn() -> bool) -> [f64; 2] {
    let (start, mut peak) = (Instant::now(), 0.0_f64);
    poll(50, || {
        peak = peak.max(pids().into_iter().filter_map(peak_mib).sum());
        ensure!(is_done(), "it still runs");
        Ok([start.elapsed().as_secs_f64(), peak])
    })
}

fn has_ended(process: &Process) -> bool {
    process.exit_status().is_some()
}

/// `launch` becomes the server, whose memory is the data.
fn is_agent(pid: &u32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe"));
    program.is_ok_and(|path| !path.to_string_lossy().ends_with("-server"))
}
