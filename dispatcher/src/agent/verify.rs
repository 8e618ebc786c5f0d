//! `verify`: a script that checks a subagent's outcome.

use std::fs;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::outcome::ERROR_CHARS;
use crate::{CancellationToken, Dispatcher, Health, Json, Outcome, Status, Task, text};

pub struct Verifier {
    task: Task,
    _copy: Option<TempDir>,
}

impl Verifier {
    /// A script that cannot run is found out before the model is paid. If the subagent could change
    /// it, or put a module beside it, a copy is made now that stands alone.
    pub async fn prepare(dispatcher: &Dispatcher, goal: &Task) -> Result<Option<Self>> {
        let Some(script) = goal.verify.clone() else { return Ok(None) };
        let id = Some(format!("{}:verify", goal.name()));
        let mut task = Task {
            script: Some(script),
            id,
            goal: None,
            schema: None,
            retries: None,
            allow_tool: Vec::new(),
            ..goal.clone()
        };
        let plan = dispatcher.plan(task.clone()).await.context("`verify`")?;
        let real = plan.invocation.script.as_ref().context("`verify` has no script")?;
        let named = crate::task::resolve_path(task.script.as_deref().unwrap_or(real), &plan.cwd);
        let is_exposed = |root| {
            real.starts_with(root)
                || named.ancestors().flat_map(fs::canonicalize).any(|above| above.starts_with(root))
        };
        if plan.sandbox.is_some() && !plan.writable_by_lineage().any(is_exposed) {
            task.script = Some(if named.is_file() { named } else { real.clone() });
            return Ok(Some(Self { task, _copy: None }));
        }
        let directory = tempfile::tempdir_in(dispatcher.library())?;
        let copy = directory.path().join(named.file_name().unwrap_or_default());
        fs::copy(real, task.script.insert(copy)).context("cannot copy the `verify` script")?;
        Ok(Some(Self { task, _copy: Some(directory) }))
    }

    pub async fn judge(
        self,
        dispatcher: &Dispatcher,
        mut outcome: Outcome,
        cancel: &CancellationToken,
    ) -> Outcome {
        let checked = dispatcher
            .run_attempts(Task { input: Some(Json::of(&outcome)), ..self.task }, cancel)
            .await;
        let has_verdict =
            |result: &Json| result.members().iter().any(|(name, _)| name == "healthy");
        let (status, why) = match &checked.result {
            Some(result) if !has_verdict(result) => {
                (Status::BadResult, format!(r#"no "healthy" in {}"#, result.as_str()))
            }
            Some(_) if checked.health() == Health::Healthy => return outcome,
            Some(result) => (Status::BadResult, result.as_str().to_owned()),
            None if checked.status == Status::NoResult => {
                (Status::BadResult, r#"no_result: the script must print {"healthy": true}"#.into())
            }
            None if checked.status == Status::Cancelled => {
                (Status::Cancelled, "stopped on request".into())
            }
            None => (
                Status::BadResult,
                format!("{}: {}", checked.status, checked.error.unwrap_or_default()),
            ),
        };
        (outcome.status, outcome.partial) = (status, outcome.result.take());
        outcome.error = Some(text::one_line(&format!("verify: {why}"), ERROR_CHARS));
        outcome
    }
}
