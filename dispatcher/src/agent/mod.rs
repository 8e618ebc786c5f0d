//! Model subagents: tasks with a goal.
//!
//! ```text
//! dispatcher: keys, budget, evidence ── runner ── process: the conversation
//! ```
//!
//! The subagent is one more script, with the same sandbox, limits and clean-up. It is this binary,
//! and it reaches the model and its tools by the calls that any script makes. So it never holds a
//! key, and all that it does passes through the [`Ledger`], which it cannot write.

mod changes;
mod evidence;
mod goal;
mod ledger;
mod model;
pub mod process;
mod programs;
mod verify;

pub use changes::Snapshot;
pub use evidence::Evidence;
pub use goal::Goal;
pub use ledger::{Ledger, Usage};

use crate::{CancellationToken, Dispatcher, Outcome, Status, Task};
use verify::Verifier;

/// Waits for a place among the subagents, runs the task, and adds what it used and did.
pub async fn run(dispatcher: &Dispatcher, task: Task, cancel: &CancellationToken) -> Outcome {
    let (id, mut task) = (task.name(), task.with_goal_defaults());
    let above = task.ledger.take();
    let ledger = Ledger::open(&task, above.clone());
    task.ledger = Some(ledger.clone());
    // A named tool may have been called by a subagent that holds the last place.
    let queues = task.origin.as_ref().is_none_or(|origin| origin.tool_depth() == 0);
    let waiting = async {
        let lent = async {
            match &above {
                Some(above) => above.place.acquire().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = async {}, if !queues => None,
            place = lent => place.ok(),
            place = dispatcher.agent_places().acquire() => place.ok(),
        }
    };
    let Some(place) = cancel.run_until_cancelled(waiting).await else {
        return Outcome::cancelled_before_start(&id);
    };
    let verifier = match Verifier::prepare(dispatcher, &task).await {
        Ok(verifier) => verifier,
        Err(why) => return Outcome::because(&id, Status::NotStarted, why),
    };
    let mut outcome = dispatcher.run_attempts(task, cancel).await;
    drop(place);
    if outcome.status != Status::NotStarted {
        ledger.sign(&mut outcome);
    }
    match verifier {
        Some(verifier) if outcome.status == Status::Ok => {
            verifier.judge(dispatcher, outcome, cancel).await
        }
        _ => outcome,
    }
}
