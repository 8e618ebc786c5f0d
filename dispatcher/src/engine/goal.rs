//! Executing a task with a goal: the subagent's attempts, its ledger, and then its verifier.

use std::path::Path;
use std::sync::Arc;

use super::local::{Assignment, Local};
use super::retry::with_retries;
use super::scheduler::Admission;
use crate::attempt::Input;
use crate::core::finish::{Draft, Failure, OutputOptions, Printed};
use crate::core::json::Json;
use crate::core::outcome::{Health, Outcome, Status};
use crate::core::task::{Goal, ResolvedTask, Retries, Work};
use crate::core::text;
use crate::features::agent::{self, Backend, SubagentCalls};
use crate::features::context::RunContext;
use crate::features::ledger::Ledger;
use crate::resources::blocking;
use crate::resources::plan::Plan;

pub async fn run(
    local: &Local,
    task: &Arc<ResolvedTask>,
    goal: &Goal,
    context: &RunContext,
    admission: &Admission,
) -> Result<Draft, Failure> {
    // A verifier that could not be trusted is found out before the model is paid.
    let verifier = match &goal.verify {
        Some(script) => Some(prepare_verifier(local, task, script, context).await?),
        None => None,
    };
    let ledger = Arc::new(Ledger::open(&task.goal_options, context.ledger.clone()));
    let context = RunContext { ledger: Some(Arc::clone(&ledger)), ..context.clone() };
    let mut assignment = Assignment::of_script(Arc::clone(task), context);
    let options = task.goal_options.clone();
    let backend = assignment.look_up(move || Backend::new(&options)).await?;
    let backend = backend.map_err(Failure::not_started)?;
    assignment.model = backend.access().map_err(Failure::not_started)?;

    let cancel = &assignment.context.cancel;
    let input = |plan: &Plan| Input::LineAndReplies(agent::input_for(goal, plan, &backend));
    let attempt = || async {
        let started = local.start(&assignment, input).await?;
        let tools = Arc::clone(&started.tools);
        let calls = SubagentCalls::new(&tools, &backend, &ledger);
        let draft = local.complete(started, &calls, cancel).await?;
        Ok(calls.complete(draft))
    };
    let mut draft = with_retries(task, admission, cancel, attempt).await;

    let outcome = &mut draft.outcome;
    if outcome.status != Status::NotStarted || outcome.attempts > Some(1) {
        outcome.usage = Some(Box::new(ledger.usage()));
        outcome.evidence = Some(Box::new(ledger.evidence()));
    }
    match verifier {
        Some(verifier) if outcome.status == Status::Ok => {
            Ok(verify(local, verifier, admission, draft).await)
        }
        _ => Ok(draft),
    }
}

/// A verifier has the goal's grants and limits, and no tools.
async fn prepare_verifier(
    local: &Local,
    goal: &ResolvedTask,
    script: &Path,
    context: &RunContext,
) -> Result<Assignment, Failure> {
    let mut task = ResolvedTask {
        id: format!("{}:verify", goal.id),
        work: Work::Script { path: script.into(), args: Vec::new() },
        schema: None,
        retries: Retries::NONE,
        ..goal.clone()
    };
    task.grants.allow_tool.clear();
    let verifier = Assignment::of_script(Arc::new(task), context.clone());
    let plan = local.plan(&verifier).await.map_err(|failure| match failure.status {
        Status::NotStarted => Failure::not_started(format!("`verify`: {}", failure.cause)),
        _ => failure,
    })?;
    // A module that the subagent put beside the script would do as well as a change of the script.
    if verifier.look_up(move || plan.could_rewrite_own_program()).await? {
        return Err(Failure::not_started(format!(
            "`verify`: the subagent may write {} or its interpreter; move it out of `allow_write`",
            script.display()
        )));
    }
    Ok(verifier)
}

async fn verify(
    local: &Local,
    mut verifier: Assignment,
    admission: &Admission,
    mut draft: Draft,
) -> Draft {
    let options = local.toolbox.output;
    Arc::make_mut(&mut verifier.task).input = Some(Json::of(&draft.preview(options)));
    let checked = local.run_script(&verifier, admission).await;
    // Its secrets were read anew, so it is finished with its own mask before anything is taken from
    // it. Its log is wanted whatever its status.
    let options = OutputOptions { keep_logs: true, ..options };
    let checked = blocking::run(move || checked.finish(options)).await;
    let Some(failure) = objection(&checked.outcome) else { return draft };
    draft.fail(failure);
    if checked.outcome.status == Status::Denied {
        draft.outcome.hint = checked.outcome.hint;
        draft.outcome.refused = checked.outcome.refused;
        draft.outcome.refused_more = checked.outcome.refused_more;
    }
    if let (Printed::Transcript(streams), Some(new)) = (&mut draft.printed, checked.log) {
        for (excerpt, printed) in
            [(&mut streams.stdout, &new.log.stdout), (&mut streams.stderr, &new.log.stderr)]
        {
            if !printed.is_empty() {
                excerpt.feed(text::ended(&format!("[verify] {printed}")).as_bytes());
            }
        }
    }
    draft
}

/// Why a goal is not `ok`, if its verifier has ended in this way.
fn objection(verifier: &Outcome) -> Option<Failure> {
    let has_verdict = |result: &Json| result.members().iter().any(|(name, _)| name == "healthy");
    let why = match (&verifier.result, verifier.status) {
        (Some(result), _) if !has_verdict(result) => {
            format!(r#"no "healthy" in {}"#, result.as_str())
        }
        (Some(_), _) if verifier.health() == Health::Healthy => return None,
        (Some(result), _) => result.as_str().to_owned(),
        (None, Status::Cancelled) => {
            return Some(Failure::new(Status::Cancelled, "verify: stopped on request"));
        }
        (None, Status::NoResult) => r#"no_result: the script must print {"healthy": true}"#.into(),
        (None, status) => format!("{status}: {}", verifier.error.as_deref().unwrap_or_default()),
    };
    Some(Failure::new(Status::BadResult, format!("verify: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verifier_that_says_healthy_accepts_a_goal() {
        for (status, result, goals_status) in [
            (Status::Ok, Some(r#"{"healthy":true}"#), None),
            (Status::Ok, Some(r#"{"healthy":false}"#), Some(Status::BadResult)),
            (Status::Ok, Some("{}"), Some(Status::BadResult)),
            (Status::NoResult, None, Some(Status::BadResult)),
            (Status::Denied, None, Some(Status::BadResult)),
            (Status::Cancelled, None, Some(Status::Cancelled)),
        ] {
            let result = result.map(|json| json.parse().unwrap());
            let verifier = Outcome { result, ..Outcome::new("a", status) };
            assert_eq!(
                objection(&verifier).map(|failure| failure.status),
                goals_status,
                "{status}"
            );
        }
    }
}
