//! What travels beside a task while it runs, and is no part of what a user writes.

mod parent;

use std::fmt;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use futures_util::future::BoxFuture;
pub use parent::{Origin, Parent, Rejection};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::core::finish::Finished;
use crate::core::outcome::Outcome;
use crate::core::task::Task;
use crate::core::tools::{Depth, Route};
use crate::features::ledger::Ledger;
use crate::features::parent_agent::ParentAgent;
use crate::features::remote::Placement;
use crate::resources::store::Scope;

/// How one run of a task is connected to its caller.
#[derive(Clone, Default)]
pub struct RunContext {
    /// When it fires, the task is stopped as at its timeout.
    pub cancel: CancellationToken,
    /// Gets each line of progress that the task reports.
    pub progress: Option<watch::Sender<String>>,
    /// Gives the script this process's stdin in place of its `input`.
    pub inherit_stdin: bool,
    /// Once it is set, it is the `error` of the task if that is cancelled.
    pub(crate) cancel_reason: Option<Arc<OnceLock<CancelReason>>>,
    /// `None` if the task comes from the owner, who may grant anything.
    pub(crate) origin: Option<Origin>,
    /// The ledger of the model subagent that the task is, or works for.
    pub(crate) ledger: Option<Arc<Ledger>>,
    /// `None` if the task runs on this machine.
    pub(crate) placement: Option<Placement>,
    pub(crate) logs: Logs,
    pub(crate) recorder: Option<Arc<dyn Recorder>>,
}

/// Why a batch has cancelled its own tasks.
#[derive(Clone, PartialEq, Eq)]
pub enum CancelReason {
    Deadline,
    /// With `--fail-fast`, the task of this name was not healthy.
    ProblemIn(String),
}

impl fmt::Display for CancelReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deadline => write!(out, "the batch's deadline passed"),
            Self::ProblemIn(task) => write!(out, "cut off after a problem in {task}"),
        }
    }
}

/// What becomes of a task's log.
#[derive(Clone)]
pub enum Logs {
    /// It is stored, for the clients of this scope to read.
    Stored(Scope),
    /// It is only returned, to be sent to the machine that the task came from.
    Returned,
}

impl Default for Logs {
    fn default() -> Self {
        Self::Stored(Scope::All)
    }
}

/// Keeps a task's start and end on record, for a job or a resumable batch.
pub trait Recorder: Send + Sync {
    /// It is called when the task has left every queue. If it fails, the task is not started.
    fn record_start(&self) -> BoxFuture<'_, Result<()>>;

    /// It is called for a task whose start was recorded, before anybody sees the outcome.
    fn record_end<'a>(&'a self, outcome: &'a Outcome) -> BoxFuture<'a, Result<()>>;
}

/// The engine, as a tool sees it that starts another task.
pub trait RunTask: Send + Sync {
    fn run_task(self: Arc<Self>, task: Task, context: RunContext) -> BoxFuture<'static, Finished>;
}

impl RunContext {
    pub(crate) fn depth(&self) -> Depth {
        self.origin.as_ref().map(|origin| origin.depth()).unwrap_or_default()
    }

    pub(crate) fn route(&self) -> Option<Route> {
        self.origin.as_ref().map(|origin| origin.route)
    }

    /// The client of `serve` that the task works for, however many tasks stand between them.
    pub(crate) fn parent_agent(&self) -> Option<&Arc<ParentAgent>> {
        self.origin.as_ref()?.parent.agent.as_ref()
    }

    pub(crate) fn host_name(&self) -> Option<String> {
        self.placement.as_ref().map(|placement| placement.machine.name.clone())
    }
}
