//! The core: types and decisions, with no runtime, no processes and no store.

pub mod adapter;
pub mod denial;
pub mod json;
pub mod mask;
pub mod outcome;
pub mod output;
pub mod task;
pub mod text;
pub mod verdict;

/// The same cases on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, ..Default::default() }
}
