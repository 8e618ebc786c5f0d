//! One entry of a batch.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::core::finish::Failure;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::engine::dispatcher::Dispatcher;
use crate::features::context::{Rejection, RunContext};

/// A task to run, or the reason why one cannot be.
pub type Item = Result<BatchTask, Rejection>;

/// A task, with what its batch knows of it.
#[derive(Clone, Default)]
pub struct BatchTask {
    /// The task itself.
    pub task: Task,
    /// How it is connected to its caller.
    pub context: RunContext,
    /// Its id without the number that the batch may have added, which depends on its position.
    pub(crate) label: Option<String>,
    /// The directory of the manifest that it comes from.
    pub(crate) manifest_directory: Option<PathBuf>,
    /// The files with other tasks' secrets, which must be hidden before it starts.
    pub(crate) withheld: Arc<[PathBuf]>,
}

impl From<Task> for BatchTask {
    fn from(task: Task) -> Self {
        Self { task, ..Self::default() }
    }
}

impl BatchTask {
    pub(crate) fn label(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.task.name())
    }

    /// Runs the task. It is cancelled when either its own token or `also` fires.
    pub(crate) async fn run(
        mut self,
        dispatcher: &Dispatcher,
        also: &CancellationToken,
    ) -> Outcome {
        dispatcher.withhold(&self.withheld);
        let either = self.context.cancel.child_token();
        self.context.cancel = either.clone();
        let forwarding = async {
            also.cancelled().await;
            either.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = forwarding => never,
            outcome = dispatcher.run_with(self.task, self.context) => outcome,
        }
    }
}

/// The id that an item's outcome will have.
pub fn id_of(item: &Item) -> String {
    item.as_ref().map_or_else(|rejection| rejection.id.clone(), |one| one.task.name())
}

/// The host that an item's outcome will have.
pub fn host_of(item: &Item) -> Option<String> {
    item.as_ref().map_or_else(|rejection| rejection.host.clone(), |one| one.context.host_name())
}

/// The item that stands for the rest of stdin, when a cancelled batch stops reading that.
pub fn unread_input() -> Rejection {
    let failure = Failure::new(Status::Cancelled, "cancelled before it was read to its end");
    Rejection { id: "stdin".into(), host: None, failure }
}

pub fn is_unread_input(item: &Item) -> bool {
    matches!(item, Err(rejection) if rejection.failure.status == Status::Cancelled)
}

/// How many tasks run at once, with or without `-j`.
pub fn tasks_at_once(jobs: Option<NonZeroUsize>) -> usize {
    // Checks mostly wait, so even a small machine can run several.
    let default = || std::thread::available_parallelism().map_or(8, |cores| cores.get().max(8));
    jobs.map_or_else(default, NonZeroUsize::get)
}
