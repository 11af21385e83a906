//! Runs a check on its seeds, and on the same few hundred edits of them every time.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub fn try_on(check: fn(&[u8]), seeds: Vec<Vec<u8>>) {
    seeds.iter().for_each(|seed| check(seed));
    let byte = prop_oneof![any::<u8>(), select(b"\n\r\0 \"'\\#=:,-09".as_slice())];
    let edit = (any::<Index>(), 0..8_usize, prop::collection::vec(byte, 0..4));
    let inputs = (select(seeds), prop::collection::vec(edit, 1..4));
    let config = Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&inputs, |(mut bytes, edits)| {
        for (at, dropped, added) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + dropped), added);
        }
        check(&bytes);
        Ok(())
    });
    outcome.unwrap();
}
