//! Model subagents: tasks with a goal.
//!
//! ```text
//! dispatcher: keys, budget, evidence ── runner ── process: the conversation
//! ```
//!
//! The subagent is one more script, with the same sandbox, limits and clean-up. It is this binary,
//! and it reaches the model and its tools by the calls that any script makes. So it never holds a
//! key, and all that it does passes through the [`Ledger`], which it cannot write.

mod brief;
mod desk;
mod evidence;
mod ledger;
mod model;
pub mod process;
mod programs;
mod transcript;
mod verify;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use desk::{Desk, Worker};
pub use evidence::Evidence;
pub use ledger::{Ledger, Usage};

use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::engine::dispatcher::Dispatcher;
use tokio_util::sync::CancellationToken;
use verify::Verifier;

/// Waits for one of `places`, or for that of the subagent which is waiting for this one.
pub async fn place(task: &Task, places: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    let lent = task.ledger.as_ref().map_or(places, |above| &above.place);
    tokio::select! {
        biased;
        place = Arc::clone(lent).acquire_owned(), if task.ledger.is_some() => place.ok(),
        place = Arc::clone(places).acquire_owned() => place.ok(),
    }
}

/// Runs the task, adds what it used and did, and has that verified.
pub async fn run(dispatcher: &Dispatcher, task: Task, cancel: &CancellationToken) -> Outcome {
    let mut task = task.with_goal_defaults();
    let verifier = match Verifier::prepare(dispatcher, &task).await {
        Ok(verifier) => verifier,
        Err(why) => return Outcome::because(&task.name(), Status::NotStarted, why),
    };
    let ledger = Ledger::open(&task);
    task.ledger = Some(Arc::clone(&ledger));
    let mut outcome = dispatcher.run_attempts(task, cancel).await;
    if outcome.status != Status::NotStarted || outcome.attempts > Some(1) {
        ledger.sign(&mut outcome);
    }
    match verifier {
        Some(verifier) if outcome.status == Status::Ok => {
            verifier.judge(dispatcher, outcome, cancel).await
        }
        _ => outcome,
    }
}
