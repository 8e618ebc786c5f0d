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

mod attempt;
mod batches;
mod core;
mod engine;
mod features;
mod front;
#[cfg(fuzzing)]
pub mod fuzzing;
mod resources;

pub use subagent_runner::protocol::Limit;
pub use tokio_util::sync::CancellationToken;

pub use crate::batches::batch::Batch;
pub use crate::batches::session::Service;
pub use crate::batches::{shard, source};
pub use crate::core::json::Json;
pub use crate::core::outcome::{Health, Outcome, Stats, Status};
pub use crate::core::task::{
    Adapter, Bytes, Language, NetGrant, Read, Role, Schema, Site, Span, Task, With,
};
pub use crate::core::text;
pub use crate::engine::config::Config;
pub use crate::engine::dispatcher::Dispatcher;
pub use crate::features::agent::{Evidence, Ledger, Usage};
pub use crate::features::remote;
pub use crate::features::tools::McpConfig;
pub use crate::front::{doctor, mcp, report, serve};
pub use crate::resources::plan::Origin;
pub use crate::resources::store as state;

/// If this process was started as a runner, a model subagent or a task's file tools, serves its
/// dispatcher and exits. Call it at the start of `main`, before any thread exists.
pub fn become_runner_if_asked() {
    let failed = match std::env::args_os().next().as_ref().and_then(|role| role.to_str()) {
        Some(subagent_runner::protocol::RUNNER_NAME) => {
            subagent_runner::runner::serve_dispatcher().is_err()
        }
        Some(features::tools::files::NAME) => features::tools::files::serve().is_err(),
        Some(features::agent::process::NAME) => {
            features::agent::process::serve().inspect_err(|why| eprintln!("{why:#}")).is_err()
        }
        _ => return,
    };
    std::process::exit(failed.into());
}

/// Unpredictable, and without a system call: SipHash under a key that the kernel gave this thread.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
