//! Tools that run another task: `spawn`, within the caller's grants, and named tools, with theirs.

use std::sync::Arc;

use super::{Answer, Caller, ToolError};
use crate::plan::{Origin, Parent};
use crate::{Json, Outcome, Task};

/// Named tools may call each other, but not for ever.
const DEEPEST_NAMED: u32 = 3;

pub async fn spawn(caller: &Caller<'_>, params: &Json) -> Answer {
    let most = caller.dispatcher.config().max_depth;
    if caller.plan.task.origin.as_ref().map_or(0, Origin::depth) >= most {
        let what = format!("to spawn beyond depth {most}");
        return Err(ToolError::denied(what, format!("--max-depth {}", most + 1)));
    }
    let outcome = match parent(caller).child(params.as_str()) {
        Ok(task) => run(caller, task).await?,
        Err(refused) => *refused,
    };
    Ok(Json::of(&outcome))
}

pub async fn named(caller: &Caller<'_>, name: &str, task: &Task, input: Json) -> Answer {
    if caller.plan.task.origin.as_ref().map_or(0, Origin::tool_depth) >= DEEPEST_NAMED {
        return Err(ToolError::new("failed", "tools call each other too deeply"));
    }
    let origin = Some(Origin::tool_of(parent(caller)));
    let outcome =
        run(caller, Task { id: Some(name.into()), input: Some(input), origin, ..task.clone() })
            .await?;
    // Its hint and log are for whoever defined the tool, not for the caller.
    let Outcome { result, status, error, .. } = outcome;
    result.ok_or_else(|| {
        ToolError::new("failed", format!("{name}: {status}: {}", error.unwrap_or_default()))
    })
}

fn parent(caller: &Caller<'_>) -> Arc<Parent> {
    Arc::clone(
        caller.as_parent.get_or_init(|| Arc::new(Parent::of_task(caller.plan, &caller.slot))),
    )
}

/// The task is supervised even while the caller's calls are held back, and ends with the caller.
async fn run(caller: &Caller<'_>, task: Task) -> Result<Outcome, ToolError> {
    let running = caller.dispatcher.clone().run_owned(task, caller.ended.clone());
    caller.subtasks.spawn(running).await.map_err(|why| ToolError::new("failed", why))
}
