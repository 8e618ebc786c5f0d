//! Runs scripts as sandboxed subagents, and keeps only their conclusions.
//!
//! A task flows one way, and each step is a module:
//!
//! ```text
//! source → task → batch → plan → pool → attempt → adapter → verdict → outcome → report
//! ```
//!
//! A [`Task`] says what to run. The [`Dispatcher`] resolves it to a plan, hands that to a runner
//! process from its pool, and reads the script's pipes in constant memory. What it saw becomes an
//! [`Outcome`], whose result is the last line of JSON that the script printed.
//!
//! A runner is an executable that calls [`become_runner_if_asked`] first thing: the `dispatcher`
//! binary, or your own.
//!
//! ```standalone_crate
//! use subagent_dispatcher::{Config, Dispatcher, Language, Status, Task};
//!
//! fn main() -> anyhow::Result<()> {
//!     subagent_dispatcher::become_runner_if_asked();
//!     let dispatcher = Dispatcher::new(Config::new(std::env::current_exe()?))?;
//!     let task = Task {
//!         code: Some(r#"seq 2000; echo '{"healthy": true}'"#.into()),
//!         language: Some(Language::Sh),
//!         ..Task::default()
//!     };
//!     let outcome = tokio::runtime::Runtime::new()?.block_on(dispatcher.run(task));
//!     assert_eq!(outcome.status, Status::Ok);
//!     assert_eq!(outcome.result.unwrap().as_str(), r#"{"healthy":true}"#);
//!     Ok(())
//! }
//! ```

#![forbid(unsafe_code)]

mod adapter;
mod agent;
mod attempt;
mod batch;
mod config;
mod denial;
mod dispatcher;
pub mod doctor;
#[cfg(fuzzing)]
pub mod fuzzing;
mod json;
mod mask;
pub mod mcp;
mod outcome;
mod output;
mod plan;
mod pool;
pub mod remote;
pub mod report;
pub mod serve;
mod session;
pub mod shard;
pub mod source;
pub mod state;
mod task;
pub mod text;
mod tools;
mod verdict;
mod web;

pub use agent::{Evidence, Ledger, Usage};
pub use batch::Batch;
pub use config::Config;
pub use dispatcher::Dispatcher;
pub use json::Json;
pub use outcome::{Health, Outcome, Stats, Status};
pub use plan::Origin;
pub use session::Service;
use subagent_runner::lock;
pub use subagent_runner::protocol::Limit;
pub use task::{Adapter, Bytes, Language, NetGrant, Read, Role, Schema, Site, Span, Task, With};
pub use tokio_util::sync::CancellationToken;
pub use tools::McpConfig;

/// If this process was started as a runner, a model subagent or a task's file tools, serves its
/// dispatcher and exits. Call it at the start of `main`, before any thread exists.
pub fn become_runner_if_asked() {
    let failed = match std::env::args_os().next().as_ref().and_then(|role| role.to_str()) {
        Some(subagent_runner::protocol::RUNNER_NAME) => {
            subagent_runner::runner::serve_dispatcher().is_err()
        }
        Some(tools::files::NAME) => tools::files::serve().is_err(),
        Some(agent::process::NAME) => {
            agent::process::serve().inspect_err(|why| eprintln!("{why:#}")).is_err()
        }
        _ => return,
    };
    std::process::exit(failed.into());
}

/// Unpredictable, and without a system call: SipHash under a key that the kernel gave this thread.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, ..Default::default() }
}
