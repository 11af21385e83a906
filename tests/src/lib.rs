//! The harness that the scenarios, the demo and the benchmarks share.
