//! Tools that run another task: `spawn` and `run` within the caller's grants, and named tools with
//! their own.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use subagent_runner::sandbox::{Act, Refusal, Remedy};

use super::{Caller, ToolCalls};
use crate::core::finish::Finished;
use crate::core::json::Json;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::core::text;
use crate::core::tools::{Answer, BuiltIn, Route, ToolError, params};
use crate::features::context::{Parent, Rejection, RunContext};

/// Code that hangs must leave its subagent time to try something else.
const CODE_TIMEOUT: Duration = Duration::from_secs(120);
/// How much of each stream `run` returns.
const PRINTED_BYTES: usize = 6 << 10;

pub async fn spawn(calls: &ToolCalls, params: &Json) -> Answer {
    let max_depth = calls.caller.toolbox.max_depth;
    if !calls.caller.context.depth().may_spawn(max_depth) {
        let subject = format!("spawn beyond depth {max_depth}");
        let remedy = Remedy::Flag(format!("--max-depth {}", max_depth + 1));
        return Err(calls.refuse(Refusal::new(Act::Use, subject, remedy)));
    }
    // It is counted now, so that a child which is cut off is on record too.
    calls.evidence.change(|evidence| evidence.subagents += 1);
    let Finished { outcome, .. } = run_child(calls, params, Route::Spawned).await?;
    if outcome.status == Status::NotStarted {
        calls.evidence.change(|evidence| evidence.subagents -= 1);
    }
    Ok(Json::of(&outcome))
}

pub async fn run_code(calls: &ToolCalls, mut code: params::Run) -> Answer {
    #[derive(Serialize)]
    struct WithOutput<'a> {
        #[serde(flatten)]
        outcome: &'a Outcome,
        stdout: String,
        stderr: String,
    }
    let default_timeout = CODE_TIMEOUT.min(calls.plan().task.limits.timeout);
    code.timeout.get_or_insert_with(|| Json::of(&(default_timeout.as_millis() as f64 / 1000.0)));
    let Finished { outcome, log } = run_child(calls, &Json::of(&code), Route::Run).await?;
    if !matches!(outcome.status, Status::Ok | Status::NoResult) {
        calls.evidence.count_failure(BuiltIn::Run.name());
    }
    // A subagent cannot ask for a log, so it gets the output at once.
    let Some(new) = log else { return Ok(Json::of(&outcome)) };
    let stdout = text::abridge(new.log.stdout.clone(), PRINTED_BYTES);
    let stderr = text::abridge(new.log.stderr.clone(), PRINTED_BYTES);
    Ok(Json::of(&WithOutput { outcome: &outcome, stdout, stderr }))
}

pub async fn named_tool(calls: &ToolCalls, name: &str, tool: &Task, input: Json) -> Answer {
    if !calls.caller.context.depth().may_call_named_tool() {
        return Err(ToolError::failed("tools call each other too deeply"));
    }
    let mut task = tool.clone();
    if task.goal.is_some() {
        // A model has no input, so it is told of the call in its context.
        let before = task.context.map(|context| context + "\n\n").unwrap_or_default();
        task.context = Some(before + input.as_str());
    }
    task.id = Some(name.into());
    task.input = Some(input);
    let finished = run(calls, task, as_parent(calls).context_of_named_tool()).await?;
    // Its hint and its log are for whoever defined the tool, and not for the caller.
    let Outcome { result, status, error, .. } = finished.outcome;
    result.ok_or_else(|| {
        ToolError::failed(format!("{name}: {status}: {}", error.unwrap_or_default()))
    })
}

async fn run_child(calls: &ToolCalls, params: &Json, route: Route) -> Result<Finished, ToolError> {
    match as_parent(calls).child(params.as_str(), route) {
        Ok((task, context)) => run(calls, task, context).await,
        Err(Rejection { id, failure, .. }) => Ok(Finished {
            outcome: failure.into_outcome(&id, calls.caller.toolbox.output),
            log: None,
        }),
    }
}

fn as_parent(calls: &ToolCalls) -> &Arc<Parent> {
    let Caller { plan, context, tmpdir, .. } = &calls.caller;
    calls.as_parent.get_or_init(|| Arc::new(Parent::of_task(plan, context, tmpdir.clone())))
}

/// The task is spawned, so that it is supervised even while its caller's calls are held back.
async fn run(calls: &ToolCalls, task: Task, context: RunContext) -> Result<Finished, ToolError> {
    let context = RunContext { cancel: calls.ended.clone(), ..context };
    let running = Arc::clone(&calls.caller.engine).run_task(task, context);
    calls.subtasks.spawn(running).await.map_err(ToolError::failed)
}
