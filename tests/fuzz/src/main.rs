//! One binary for all targets, so that it is linked once. `scripts/fuzz` runs it.
#![no_main]

use std::sync::LazyLock;

use redis_agent_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(Target::from_environment);

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TARGET); }, |bytes: &[u8]| (TARGET.check)(bytes));
