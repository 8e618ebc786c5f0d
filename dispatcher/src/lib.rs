//! Runs scripts as sandboxed subagents, and keeps only their conclusions.
//!
//! A [`Task`] says what to run. The [`Dispatcher`] plans it, hands it to a runner process, and reads
//! the script's pipes in constant memory. What it saw becomes an [`Outcome`], whose result is the
//! last line of JSON that the script printed.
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

// The layers, from the top. Each imports only from those below it, and never from this file.
mod front;

mod batches;

mod engine;

mod features;

mod attempt;

mod resources;

mod core;

#[cfg(fuzzing)]
pub mod fuzzing;

pub use subagent_runner::protocol::Limit;
pub use tokio_util::sync::CancellationToken;

pub use crate::batches::batch::Batch;
pub use crate::batches::session::Service;
pub use crate::batches::{shard, source};
pub use crate::core::budget::Usage;
pub use crate::core::evidence::Evidence;
pub use crate::core::json::Json;
pub use crate::core::outcome::{Health, Outcome, Stats, Status};
pub use crate::core::task::{
    Adapter, Bytes, Language, NetGrant, Read, Role, Schema, Site, Span, Task, With,
};
pub use crate::engine::config::{Config, NamedTools};
pub use crate::engine::dispatcher::Dispatcher;
pub use crate::features::context::{Rejection, RunContext};
pub use crate::features::mcp_servers::McpConfig;
pub use crate::front::{doctor, mcp, report, serve};
pub use crate::resources::pause::with_tasks_paused;

/// Running tasks on other machines, through the user's own `ssh`.
pub mod remote {
    pub use crate::batches::hosts::Hosts;
    pub use crate::front::remote as far;
}

/// What outlasts a dispatcher: logs, background jobs and resumable batches.
pub mod state {
    pub use crate::batches::job::Job;
    pub use crate::batches::resume::Resume;
    pub use crate::core::log::Log;
    pub use crate::resources::store::{FinishedJob, JobState, JobSummary, Lock, State};
}

/// Text that people and scripts wrote: reading it in, and showing it safely.
pub mod text {
    pub use crate::core::text::{MAX_INPUT_BYTES, ended, one_line, read, read_all};
    pub use crate::resources::stdin::{Stdin, stdin_lines};
}

/// If this process was started as a runner, a model subagent, a task's file tools or ssh's proxy, does
/// that job and exits. Call it at the start of `main`, before any thread exists.
pub fn become_runner_if_asked() {
    use features::{agent, remote, tools};
    remote::proxy::exec_if_asked();
    let served = match std::env::args_os().next().as_ref().and_then(|role| role.to_str()) {
        Some(subagent_runner::protocol::RUNNER_NAME) => {
            subagent_runner::runner::serve_dispatcher().is_ok()
        }
        Some(tools::files::PROCESS_NAME) => tools::files::serve().is_ok(),
        Some(resources::plan::SUBAGENT_PROCESS) => {
            agent::process::serve().inspect_err(|why| eprintln!("{why:#}")).is_ok()
        }
        _ => return,
    };
    std::process::exit(if served { 0 } else { 1 });
}
