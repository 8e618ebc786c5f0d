//! `verify`: a script that checks a subagent's outcome.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::outcome::ERROR_CHARS;
use crate::{CancellationToken, Dispatcher, Health, Json, Outcome, Status, Task, text};

pub struct Verifier {
    task: Task,
    /// The script, and what it held before the subagent could change it.
    original: (PathBuf, Option<String>),
}

impl Verifier {
    /// A script that cannot run is found out before the model is paid.
    pub async fn prepare(dispatcher: &Dispatcher, goal: &Task) -> Result<Option<Self>> {
        let Some(script) = goal.verify.clone() else { return Ok(None) };
        let task = Task {
            script: Some(script),
            id: Some(format!("{}:verify", goal.name())),
            goal: None,
            schema: None,
            retries: None,
            ledger: None,
            allow_tool: Vec::new(),
            ..goal.clone()
        };
        let script = dispatcher.plan(task.clone()).await.context("`verify`")?.invocation.script;
        let script = script.unwrap_or_default();
        Ok(Some(Self { task, original: (script.clone(), text::read_regular(&script)) }))
    }

    pub async fn judge(
        self,
        dispatcher: &Dispatcher,
        mut outcome: Outcome,
        cancel: &CancellationToken,
    ) -> Outcome {
        let (script, original) = self.original;
        let task = Task { input: Some(Json::of(&outcome)), ..self.task };
        let still =
            dispatcher.plan(task.clone()).await.ok().and_then(|plan| plan.invocation.script);
        let (status, why) =
            if still.as_ref() != Some(&script) || text::read_regular(&script) != original {
                (Status::BadResult, "the script was changed while the subagent ran".to_owned())
            } else {
                let checked = dispatcher.run_attempts(task, cancel).await;
                let says_healthy =
                    |result: &Json| result.members().iter().any(|(name, _)| name == "healthy");
                match &checked.result {
                    Some(result) if checked.health() == Health::Healthy && says_healthy(result) => {
                        return outcome;
                    }
                    Some(result) if says_healthy(result) => {
                        (Status::BadResult, result.as_str().to_owned())
                    }
                    Some(result) => {
                        (Status::BadResult, format!(r#"no "healthy" in {}"#, result.as_str()))
                    }
                    None if checked.status == Status::Cancelled => {
                        (Status::Cancelled, "stopped on request".into())
                    }
                    None => (
                        Status::BadResult,
                        format!("{}: {}", checked.status, checked.error.unwrap_or_default()),
                    ),
                }
            };
        (outcome.status, outcome.partial) = (status, outcome.result.take());
        outcome.error = Some(text::one_line(&format!("verify: {why}"), ERROR_CHARS));
        outcome
    }
}
