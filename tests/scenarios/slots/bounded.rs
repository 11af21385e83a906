//! What a move by key costs the sidecar and the clients.

use std::collections::BTreeSet;

use redis::Value;

use super::*;

/// The most that the sidecar has ever had resident, apart from its own program.
fn peak_mib(pod: &Pod) -> u64 {
    let path = format!("/proc/{}/status", pod.pid(Part::Serve).unwrap());
    let status = std::fs::read_to_string(path).unwrap();
    let kib = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    (kib("VmHWM:") - kib("RssFile:")) >> 10
}

#[test]
fn the_sidecar_stays_small_whatever_the_keys_are() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = started_cluster(&lab, 2, 1, "appendonly no");
    let [giver, receiver] = &group.pods[..] else { unreachable!() };
    let tags = misplace_slots(&group, 3);
    let mut client = giver.redis();
    for (tag, (count, length)) in tags.iter().zip([(400, 100_000), (2, 34 << 20), (1, 1)]) {
        for number in 0..count {
            client.run(&["SET", &format!("{tag}{number}{}", "n".repeat(length)), "value"]);
        }
        client.run(&["SET", &format!("{tag}short"), "value"]);
    }
    client.run(&["SETRANGE", &format!("{}big", tags[2]), "40000000", "end"]);
    giver.cli(&["rebalance"]).assert_code(0);
    assert_eq!((keys_on(giver), keys_on(receiver)), (0, 407));
    let peak = peak_mib(giver);
    assert!(peak < 16, "{peak} MiB");
}

#[test]
fn a_slot_that_takes_several_commands_is_open_alone() {
    let lab = Lab::new(&Server::preferring("redis-7.2"));
    let group = started_cluster(&lab, 2, 1, "slowlog-max-len 100000");
    let giver = &group.pods[0];
    let tags = misplace_slots(&group, 6);
    let mut router = group.router();
    let sizes = || tags.iter().zip([3000, 5, 5, 3000, 3000, 0]);
    sizes().for_each(|(tag, count)| router.fill(tag, count));
    // So the slow log holds every command, in order.
    giver.redis().run(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    giver.cli(&["rebalance"]).assert_code(0);
    sizes().for_each(|(tag, count)| router.assert_filled(tag, count));

    let log: Vec<Vec<Value>> = giver.redis().query(&["SLOWLOG", "GET", "100000"]).unwrap();
    let words = |entry: &Vec<Value>| redis::from_redis_value_ref::<Vec<String>>(&entry[3]).unwrap();
    let heavy: Vec<String> =
        sizes().filter(|(_, count)| *count > 5).map(|(tag, _)| slot_of(tag).to_string()).collect();
    let (mut open, mut opened) = (BTreeSet::new(), 0);
    for command in log.iter().rev().map(words) {
        match &command[..] {
            [_, _, slot, state, _] if state == "MIGRATING" => {
                opened += u32::from(open.insert(slot.clone()))
            }
            [_, _, slot, state, _] if state == "NODE" => drop(open.remove(slot)),
            _ => {}
        }
        assert!(open.len() < 2 || !heavy.iter().any(|slot| open.contains(slot)), "{open:?}");
    }
    assert_eq!(opened, 6);
}
