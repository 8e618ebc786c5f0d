//! The dispatcher's side of one attempt at a goal: the calls that only its process can make.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::Result;
use genai::chat::ChatRequest;
use serde::de::DeserializeOwned;

use super::Ledger;
use super::brief::{Brief, result_of};
use super::ledger::Overdraft;
use super::model::{Model, Turn};
use super::process::Report;
use super::programs::Access;
use super::transcript::Transcript;
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::outcome::ERROR_CHARS;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::features::tools::{Answer, ToolError};
use crate::resources::plan::Plan;
use subagent_runner::lock;
use subagent_runner::protocol::Limit;

/// Who works on a goal.
pub enum Worker {
    Model(Model),
    Program(Access),
}

impl Worker {
    pub fn of(task: &Task) -> Result<Self> {
        Ok(match task.with {
            Some(with) => Self::Program(Access::of(with, task)?),
            None => Self::Model(Model::new(
                task.model.as_deref().unwrap_or_default(),
                task.base_url.as_deref(),
            )?),
        })
    }

    /// The key, unless it is so short that it can only be a placeholder.
    pub fn secret(&self) -> Option<&str> {
        let (Self::Model(Model { key, .. }) | Self::Program(Access { key, .. })) = self;
        key.as_deref().filter(|key| key.len() >= 8)
    }
}

pub struct Desk {
    pub worker: Worker,
    transcript: Mutex<Transcript>,
    was_sent_back: AtomicBool,
    program_calls: AtomicU64,
    /// Why the subagent was told to stop.
    failure: Mutex<Option<(Status, Option<Limit>, String)>>,
}

impl Desk {
    /// No tool can have one of these names, which have a colon.
    pub const ASK: &str = "goal:ask";
    pub const ANSWER: &str = "goal:answer";
    pub const REPORT: &str = "goal:report";

    pub fn new(worker: Worker, mask: &Mask) -> Self {
        let (was_sent_back, program_calls, failure) = Default::default();
        Self {
            worker,
            transcript: Transcript::new(mask).into(),
            was_sent_back,
            program_calls,
            failure,
        }
    }

    pub fn program(&self) -> Option<&Access> {
        if let Worker::Program(access) = &self.worker { Some(access) } else { None }
    }

    pub fn brief(&self, plan: &Plan) -> Json {
        Json::of(&Brief::of(plan, self.program().cloned()))
    }

    /// `None` if the method is a tool's.
    pub async fn call(&self, plan: &Plan, method: &str, params: &Json) -> Option<Answer> {
        let ledger = plan.task.ledger.as_deref()?;
        Some(match (method, &self.worker) {
            (Self::ASK, Worker::Model(model)) => {
                async { self.ask(plan, ledger, model, parse(params)?).await }.await
            }
            (Self::REPORT, Worker::Program(_)) => {
                parse(params).and_then(|report| self.report(plan, ledger, report))
            }
            (Self::ANSWER, _) => {
                parse(params).and_then(|answer: String| self.answer(plan, answer.trim()))
            }
            _ => return None,
        })
    }

    async fn ask(
        &self,
        plan: &Plan,
        ledger: &Ledger,
        model: &Model,
        request: ChatRequest,
    ) -> Answer {
        lock(&self.transcript).catch_up(&request);
        let tokens_left = ledger.begin_turn().map_err(|overdraft| self.overdrawn(overdraft))?;
        let failed = |why: anyhow::Error| self.fail(Status::Failed, None, format!("{why:#}"));
        let reply = model.ask(request, tokens_left).await.map_err(failed)?;
        let mut transcript = lock(&self.transcript);
        transcript.note(&reply.text, plan.task.max_summary());
        match &reply.turn {
            Ok(Turn::Said(message)) => transcript.add(message),
            _ => transcript.write("assistant, unusable", &reply.text),
        }
        ledger.spend(reply.usage).map_err(|overdraft| self.overdrawn(overdraft))?;
        Ok(Json::of(&reply.turn.map_err(failed)?))
    }

    /// What an agent program has printed, as its process understood it.
    fn report(&self, plan: &Plan, ledger: &Ledger, report: Report) -> Answer {
        let (task, overdrawn) = (&plan.task, |overdraft| Err(self.overdrawn(overdraft)));
        match report {
            Report::Printed(line) => lock(&self.transcript).write("agent", &line),
            Report::Said(words) => lock(&self.transcript).note(&words, task.max_summary()),
            Report::Called(tool) => {
                plan.record_call(&tool);
                if self.program_calls.fetch_add(1, Ordering::Relaxed) >= task.max_calls() {
                    return overdrawn((Limit::MaxCalls, task.max_calls()));
                }
            }
            Report::Spent(usage) => {
                ledger.spend(usage).map_err(|overdraft| self.overdrawn(overdraft))?
            }
            Report::OutOfTurns => return overdrawn((Limit::MaxTurns, task.max_turns())),
            Report::Failed(why) => return Err(self.fail(Status::Failed, None, why)),
        }
        Ok(Json::of(&()))
    }

    /// An unfit answer is sent back once.
    fn answer(&self, plan: &Plan, answer: &str) -> Answer {
        if answer.is_empty() {
            return Err(self.fail(Status::Failed, None, "the model gave an empty answer".into()));
        }
        result_of(&plan.task, answer).map_err(|why| {
            match self.was_sent_back.swap(true, Ordering::Relaxed) {
                true => self.fail(Status::BadResult, None, why),
                false => ToolError::new("unfit", why),
            }
        })
    }

    fn overdrawn(&self, (limit, most): Overdraft) -> ToolError {
        let unit = match limit {
            Limit::MaxTurns => "turn",
            Limit::MaxCalls => "tool call",
            _ => "token",
        };
        let plural = if most == 1 { "" } else { "s" };
        self.fail(
            Status::Limit,
            Some(limit),
            format!("the budget of {most} {unit}{plural} ran out"),
        )
    }

    fn fail(&self, status: Status, limit: Option<Limit>, why: String) -> ToolError {
        lock(&self.failure).get_or_insert((status, limit, why));
        ToolError::new("ended", "the subagent is to stop")
    }

    /// Puts what is known here into the outcome of its process, and returns the transcript.
    pub fn amend(&self, outcome: &mut Outcome, mask: &Mask) -> String {
        let failure = lock(&self.failure)
            .take()
            .filter(|_| matches!(outcome.status, Status::Ok | Status::Failed));
        if let Some((status, limit, why)) = failure {
            (outcome.status, outcome.limit, outcome.exit_code, outcome.result) =
                (status, limit, None, None);
            outcome.error = Some(mask.line(&why, ERROR_CHARS));
        }
        let mut transcript = lock(&self.transcript);
        if outcome.status != Status::Ok && outcome.partial.is_none() {
            outcome.partial = transcript.partial(mask);
        }
        transcript.take_text(mask)
    }
}

fn parse<T: DeserializeOwned>(params: &Json) -> Result<T, ToolError> {
    serde_json::from_str(params.as_str()).map_err(ToolError::invalid_params)
}
