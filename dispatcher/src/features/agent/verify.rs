//! `verify`: a script that checks a subagent's outcome.

use anyhow::{Context, Result, ensure};

use crate::core::json::Json;
use crate::core::outcome::ERROR_CHARS;
use crate::core::outcome::{Health, Outcome, Status};
use crate::core::task::Task;
use crate::core::task::resolve_path;
use crate::core::text;
use crate::engine::dispatcher::Dispatcher;
use crate::resources::plan::waypoints;
use tokio_util::sync::CancellationToken;

pub struct Verifier(Task);

impl Verifier {
    /// A script that cannot run, or that the subagent could change, is found out before the model
    /// is paid. A module that it put beside the script would do as well as a change.
    pub async fn prepare(dispatcher: &Dispatcher, goal: &Task) -> Result<Option<Self>> {
        let Some(script) = &goal.verify else { return Ok(None) };
        let id = Some(format!("{}:verify", goal.name()));
        let task = Task {
            script: Some(script.clone()),
            id,
            goal: None,
            schema: None,
            retries: None,
            allow_tool: Vec::new(),
            ..goal.clone()
        };
        let plan = dispatcher.plan(task.clone()).await.context("`verify`")?;
        let program = &plan.invocation.program;
        let mut places = [resolve_path(script, &plan.cwd), program.path.clone()]
            .into_iter()
            .flat_map(|path| waypoints(&path));
        ensure!(
            !places.any(|place| plan.may_write(&place)),
            "`verify`: the subagent may write {} or its interpreter; move it out of `allow_write`",
            script.display()
        );
        Ok(Some(Self(task)))
    }

    pub async fn judge(
        self,
        dispatcher: &Dispatcher,
        mut outcome: Outcome,
        cancel: &CancellationToken,
    ) -> Outcome {
        let checked = dispatcher
            .run_attempts(Task { input: Some(Json::of(&outcome)), ..self.0 }, cancel)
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
