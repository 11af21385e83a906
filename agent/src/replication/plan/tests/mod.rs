//! The planners against a simulated group. Each seed is a sequence of faults and passes.

mod cases;
mod gate;
mod switchover;
mod view;
mod world;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    let cases =
        std::env::var("PROPTEST_CASES").ok().and_then(|it| it.parse().ok()).unwrap_or(cases);
    let rng_seed = RngSeed::Fixed(0x5eed);
    Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Config::default()
    }
}
