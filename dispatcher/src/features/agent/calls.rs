//! The dispatcher's side of one attempt at a goal. It answers the calls that only a subagent can
//! make, and passes the others on to the tools.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use genai::chat::ChatRequest;
use serde::de::DeserializeOwned;
use subagent_runner::lock;

use super::Backend;
use super::instructions::result_of;
use super::messages::{self, Report};
use super::model::{Model, Turn};
use super::transcript::Transcript;
use crate::attempt::{AcceptedCall, CallHandler};
use crate::core::budget::Exhausted;
use crate::core::finish::{Draft, Failure, MAX_QUICK_BYTES, Printed};
use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::outcome::Status;
use crate::core::task::ResolvedTask;
use crate::core::tools::{Answer, ErrorCode, ToolError};
use crate::features::ledger::Ledger;
use crate::features::tools::{LIST_TOOLS, ToolCalls};
use crate::resources::blocking;

pub struct SubagentCalls<'a> {
    tools: &'a ToolCalls,
    backend: &'a Backend,
    ledger: &'a Ledger,
    transcript: Mutex<Transcript>,
    has_listed_tools: AtomicBool,
    was_sent_back: AtomicBool,
    /// How many calls an agent program has reported.
    program_calls: AtomicU64,
    /// Why the subagent was told to stop.
    failure: Mutex<Option<Failure>>,
}

impl CallHandler for SubagentCalls<'_> {
    fn accept(&self, method: String, params: Json) -> AcceptedCall<'_> {
        // Turns have a budget of their own, so these calls do not count toward `max_calls`.
        let own = match (method.as_str(), self.backend) {
            (messages::ASK, Backend::Model(model)) => {
                async move { self.ask(model, parse(&params)?).await }.boxed()
            }
            (messages::REPORT, Backend::Program(_)) => {
                async move { self.report(parse(&params)?) }.boxed()
            }
            (messages::ANSWER, _) => async move { self.answer(parse(&params)?).await }.boxed(),
            _ => return self.accept_tool_call(method, params),
        };
        AcceptedCall { answer: own, is_counted: false }
    }

    fn progress(&self, params: Option<&Json>) {
        self.tools.progress(params);
    }
}

impl<'a> SubagentCalls<'a> {
    pub fn new(tools: &'a ToolCalls, backend: &'a Backend, ledger: &'a Ledger) -> Self {
        Self {
            tools,
            backend,
            ledger,
            transcript: Mutex::new(Transcript::new(&tools.plan().mask)),
            has_listed_tools: AtomicBool::new(false),
            was_sent_back: AtomicBool::new(false),
            program_calls: AtomicU64::new(0),
            failure: Mutex::new(None),
        }
    }

    fn task(&self) -> &Arc<ResolvedTask> {
        &self.tools.plan().task
    }

    fn accept_tool_call(&self, method: String, params: Json) -> AcceptedCall<'_> {
        let is_first_listing =
            method == LIST_TOOLS && !self.has_listed_tools.swap(true, Ordering::Relaxed);
        let call = self.tools.accept(method, params);
        let answer = call.answer.then(|answer| masked(answer, self.tools.plan().mask.clone()));
        AcceptedCall { answer: answer.boxed(), is_counted: call.is_counted && !is_first_listing }
    }

    async fn ask(&self, model: &Model, request: ChatRequest) -> Answer {
        lock(&self.transcript).catch_up(&request);
        let tokens_left = self.ledger.begin_turn().map_err(|budget| self.stop_at(budget))?;
        let failed = |why| self.stop(Failure::new(Status::Failed, why));
        let reply = model.ask(request, tokens_left).await.map_err(failed)?;
        let mut transcript = lock(&self.transcript);
        transcript.note(&reply.text, self.task().goal_options.max_summary_chars());
        match &reply.turn {
            Ok(Turn::Said(message)) => transcript.add(message),
            _ => transcript.write("assistant, unusable", &reply.text),
        }
        self.ledger.spend(reply.usage).map_err(|budget| self.stop_at(budget))?;
        Ok(Json::of(&reply.turn.map_err(failed)?))
    }

    fn report(&self, report: Report) -> Answer {
        let ResolvedTask { limits, goal_options, .. } = &**self.task();
        match report {
            Report::Printed(line) => lock(&self.transcript).write("agent", &line),
            Report::Said(words) => {
                lock(&self.transcript).note(&words, goal_options.max_summary_chars());
            }
            Report::Called(tool) => {
                self.tools.evidence.count_call(&tool);
                if self.program_calls.fetch_add(1, Ordering::Relaxed) >= limits.max_calls {
                    return Err(self.stop_at(Exhausted::Calls(limits.max_calls)));
                }
            }
            Report::Spent(usage) => {
                self.ledger.spend(usage).map_err(|budget| self.stop_at(budget))?
            }
            Report::OutOfTurns => {
                return Err(self.stop_at(Exhausted::Turns(goal_options.max_turns.get())));
            }
            Report::Failed(why) => return Err(self.stop(Failure::new(Status::Failed, why))),
        }
        Ok(Json::of(&()))
    }

    /// An answer that cannot be used is sent back once.
    async fn answer(&self, answer: String) -> Answer {
        if answer.trim().is_empty() {
            return Err(self.stop(Failure::new(Status::Failed, "the model gave an empty answer")));
        }
        let task = Arc::clone(self.task());
        let checking =
            blocking::run_if(task.schema.is_some(), move || result_of(&task, answer.trim()));
        checking.await.map_err(|why| {
            if self.was_sent_back.swap(true, Ordering::Relaxed) {
                self.stop(Failure::new(Status::BadResult, why))
            } else {
                ToolError::new(ErrorCode::Unfit, why)
            }
        })
    }

    fn stop_at(&self, budget: Exhausted) -> ToolError {
        self.stop(Failure::limit(budget.limit(), budget))
    }

    /// Keeps the first reason to stop, and returns the error that makes the process exit.
    fn stop(&self, failure: Failure) -> ToolError {
        lock(&self.failure).get_or_insert(failure);
        ToolError::new(ErrorCode::Ended, "the subagent is to stop")
    }

    /// Adds what is known here to the verdict on the subagent's process.
    pub fn complete(self, mut draft: Draft) -> Draft {
        // The process exits when it is told to stop, so its own failure says nothing.
        let has_exited = matches!(draft.outcome.status, Status::Ok | Status::Failed);
        if let Some(failure) = lock(&self.failure).take().filter(|_| has_exited) {
            draft.outcome.result = None;
            draft.fail(failure);
        }
        let transcript = self.transcript.into_inner().unwrap_or_else(|held| held.into_inner());
        if draft.outcome.status != Status::Ok && draft.outcome.partial.is_none() {
            draft.outcome.partial = transcript.partial(&draft.mask);
        }
        if let Printed::Streams(mut streams) = draft.printed {
            streams.stdout = transcript.into_excerpt();
            draft.printed = Printed::Transcript(streams);
        }
        draft
    }
}

/// What a model is told goes to its provider, so neither a result nor an error may hold a secret.
async fn masked(answer: Answer, mask: Mask) -> Answer {
    match answer {
        Ok(result) => {
            let is_slow = !mask.is_empty() && result.as_str().len() > MAX_QUICK_BYTES;
            Ok(blocking::run_if(is_slow, move || mask.json(result)).await)
        }
        Err(error) => Err(error.masked(&mask)),
    }
}

fn parse<T: DeserializeOwned>(params: &Json) -> Result<T, ToolError> {
    serde_json::from_str(params.as_str()).map_err(ToolError::invalid_params)
}
