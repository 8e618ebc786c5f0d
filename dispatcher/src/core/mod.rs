//! The core: the types and the decisions. Nothing here needs a runtime, a process or the store, so
//! each decision is tested with a table.
//!
//! It touches files in only two ways: it reads a file that a user names, as in `--input @FILE`, and
//! it moves an oversized result into a temporary file.

pub mod adapter;
pub mod budget;
pub mod denial;
pub mod evidence;
pub mod finish;
pub mod json;
pub mod log;
pub mod mask;
pub mod narrowing;
pub mod outcome;
pub mod output;
pub mod reach;
pub mod shard;
pub mod task;
pub mod text;
pub mod tools;
pub mod verdict;
pub mod view;
pub mod write_grants;

/// Settings for property tests, which try the same cases on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, ..Default::default() }
}
