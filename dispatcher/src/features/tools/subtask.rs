//! Tools that run another task: `spawn` and `run`, within the caller's grants, and named tools,
//! with theirs.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::{Act, Refusal, Remedy};

use super::{Answer, Caller, ToolError};
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::{Language, Task};
use crate::core::text;
use crate::resources::plan::{Origin, Parent, Route};

/// Named tools may call each other, but not for ever.
const DEEPEST_NAMED: u32 = 3;
/// Code that hangs must leave its subagent time to try something else.
const CODE_TIMEOUT: Duration = Duration::from_secs(120);
const PRINTED_BYTES: usize = 6 << 10;

pub async fn spawn(caller: &Caller<'_>, params: &Json) -> Answer {
    let most = caller.dispatcher.config().max_depth;
    if caller.plan.task.origin.as_ref().map_or(0, Origin::depth) >= most {
        let remedy = Remedy::Flag(format!("--max-depth {}", most + 1));
        return Err(caller.refuse(Refusal::new(
            Act::Use,
            format!("spawn beyond depth {most}"),
            remedy,
        )));
    }
    Ok(Json::of(&run_child(caller, params, Route::Spawned).await?))
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Code {
    code: String,
    language: Option<Language>,
    timeout: Option<Json>,
}

pub async fn run_code(caller: &Caller<'_>, mut code: Code) -> Answer {
    let usual = CODE_TIMEOUT.min(caller.plan.task.limits().timeout);
    code.timeout.get_or_insert_with(|| Json::of(&(usual.as_millis() as f64 / 1000.0)));
    let outcome = run_child(caller, &Json::of(&code), Route::Run).await?;
    if !matches!(outcome.status, Status::Ok | Status::NoResult) {
        caller.plan.record_failure("run");
    }
    // A subagent's context is its own to spend, and it cannot ask for a log.
    let log = async { caller.dispatcher.state().await.ok()?.log(outcome.log.as_ref()?).await.ok() };
    #[derive(Serialize)]
    struct WithOutput<'a> {
        #[serde(flatten)]
        outcome: &'a Outcome,
        stdout: String,
        stderr: String,
    }
    let Some(log) = log.await else { return Ok(Json::of(&outcome)) };
    let [stdout, stderr] =
        [log.stdout, log.stderr].map(|stream| text::abridge(stream, PRINTED_BYTES));
    Ok(Json::of(&WithOutput { outcome: &outcome, stdout, stderr }))
}

async fn run_child(caller: &Caller<'_>, params: &Json, route: Route) -> Result<Outcome, ToolError> {
    let task = match parent(caller).child(params.as_str(), route) {
        Ok(task) => task,
        Err(refused) => return Ok(*refused),
    };
    let ledger = caller.plan.task.ledger.as_ref().filter(|_| route == Route::Spawned);
    ledger.inspect(|ledger| ledger.record(|evidence| evidence.subagents += 1));
    let outcome = run(caller, task).await?;
    if outcome.status == Status::NotStarted {
        ledger.inspect(|ledger| ledger.record(|evidence| evidence.subagents -= 1));
    }
    Ok(outcome)
}

pub async fn named(caller: &Caller<'_>, name: &str, task: &Task, input: Json) -> Answer {
    if caller.plan.task.origin.as_ref().map_or(0, Origin::tool_depth) >= DEEPEST_NAMED {
        return Err(ToolError::new("failed", "tools call each other too deeply"));
    }
    let origin = Some(Origin::tool_of(parent(caller)));
    // A tool that is a model subagent gets its input as context.
    let context = task
        .context
        .iter()
        .map(String::as_str)
        .chain([input.as_str()])
        .collect::<Vec<_>>()
        .join("\n\n");
    let context = task.goal.as_ref().map(|_| context);
    let outcome = run(
        caller,
        Task {
            id: Some(name.into()),
            context,
            input: Some(input),
            origin,
            ledger: caller.plan.task.ledger.clone(),
            ..task.clone()
        },
    )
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
