//! The one place where an outcome is finished: its secrets are masked, its text is cut to length,
//! and its log is made.
//!
//! Until then it is a [`Draft`], whose text is whole and may hold secrets. So a step that comes
//! after the verdict, such as a retry or a verifier, can change a draft without masking anything.

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use subagent_runner::protocol::Limit;

use crate::core::log::{Log, NewLog, Streams};
use crate::core::mask::Mask;
use crate::core::outcome::{Health, Outcome, Status};

/// The default length of an outcome's `error`, in characters.
pub const DEFAULT_ERROR_CHARS: usize = 200;
/// The longest entry in `refused` and in `killed`.
const MAX_ENTRY_CHARS: usize = 300;
/// Up to this many bytes are parsed or masked so quickly that no other thread is needed.
pub const MAX_QUICK_BYTES: usize = 32 << 10;

/// What a dispatcher puts into its outcomes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OutputOptions {
    /// With 0, nothing of stderr is in an `error`, and the default length applies.
    pub error_chars: usize,
    pub stats: bool,
    pub keep_logs: bool,
}

impl Default for OutputOptions {
    fn default() -> Self {
        Self { error_chars: DEFAULT_ERROR_CHARS, stats: false, keep_logs: false }
    }
}

impl OutputOptions {
    pub fn max_error_chars(&self) -> usize {
        if self.error_chars == 0 { DEFAULT_ERROR_CHARS } else { self.error_chars }
    }
}

/// Why a task is not `ok`.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    pub limit: Option<Limit>,
    pub cause: String,
}

impl Failure {
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, limit: None, cause: format!("{cause:#}") }
    }

    pub fn limit(limit: Limit, cause: impl Display) -> Self {
        Self { limit: Some(limit), ..Self::new(Status::Limit, cause) }
    }

    pub fn not_started(cause: impl Display) -> Self {
        Self::new(Status::NotStarted, cause)
    }

    pub fn cancelled_before_start() -> Self {
        Self::new(Status::Cancelled, "cancelled before it started")
    }

    pub fn stopped_on_request() -> Self {
        Self::new(Status::Cancelled, "stopped on request")
    }

    /// The outcome of a task of which nothing else is known.
    pub fn into_outcome(self, id: &str, options: OutputOptions) -> Outcome {
        Draft::failed(id, self).finish(options).outcome
    }
}

impl Outcome {
    /// The outcome of a task that could not even be given to a dispatcher.
    pub fn not_started(id: &str, why: impl Display) -> Self {
        Failure::not_started(why).into_outcome(id, OutputOptions::default())
    }
}

/// An outcome that nobody outside may see yet.
pub struct Draft {
    pub outcome: Outcome,
    pub mask: Mask,
    pub printed: Printed,
}

/// What there is for a log.
pub enum Printed {
    /// The task did not start.
    Nothing,
    /// A script's streams, which are kept unless it is healthy.
    Streams(Box<Streams>),
    /// A model subagent's transcript and stderr, which are always kept.
    Transcript(Box<Streams>),
    /// A log that another host has made.
    Log(Log),
}

pub struct Finished {
    pub outcome: Outcome,
    pub log: Option<Arc<NewLog>>,
}

impl Draft {
    pub fn failed(id: &str, failure: Failure) -> Self {
        let outcome = Outcome::new(id, failure.status);
        let mut draft = Self { outcome, mask: Mask::default(), printed: Printed::Nothing };
        draft.fail(failure);
        draft
    }

    /// Gives the draft another status. A result that it had becomes its `partial`.
    pub fn fail(&mut self, failure: Failure) {
        let outcome = &mut self.outcome;
        outcome.status = failure.status;
        outcome.limit = failure.limit;
        outcome.error = Some(failure.cause);
        outcome.exit_code = None;
        outcome.signal = None;
        outcome.ignored_lines = None;
        if let Some(result) = outcome.result.take() {
            outcome.partial = Some(result);
        }
    }

    fn needs_log(&self, options: OutputOptions) -> bool {
        match self.printed {
            Printed::Nothing => false,
            Printed::Streams(_) => options.keep_logs || self.outcome.health() != Health::Healthy,
            Printed::Transcript(_) | Printed::Log(_) => true,
        }
    }

    /// Whether [`Self::finish`] has so much text to work on that it should get a thread of its own.
    pub fn is_slow_to_finish(&self, options: OutputOptions) -> bool {
        let result_bytes = self.outcome.result.as_ref().map_or(0, |json| json.as_str().len());
        result_bytes > MAX_QUICK_BYTES || self.needs_log(options)
    }

    /// The outcome as it would be shown now.
    pub fn preview(&self, options: OutputOptions) -> Outcome {
        make_showable(self.outcome.clone(), &self.mask, options)
    }

    pub fn finish(self, options: OutputOptions) -> Finished {
        let needs_log = self.needs_log(options);
        let log = match self.printed {
            Printed::Streams(streams) | Printed::Transcript(streams) if needs_log => {
                Some(NewLog::new(*streams, &self.mask))
            }
            Printed::Log(log) => Some(NewLog { log, result_file: None }),
            _ => None,
        };
        Finished {
            outcome: make_showable(self.outcome, &self.mask, options),
            log: log.map(Arc::new),
        }
    }
}

fn make_showable(mut outcome: Outcome, mask: &Mask, options: OutputOptions) -> Outcome {
    outcome.result = outcome.result.map(|json| mask.json(json));
    outcome.partial = outcome.partial.map(|json| mask.json(json));
    outcome.error = outcome.error.map(|error| mask.line(&error, options.max_error_chars()));
    // A hint is never cut, since it would then grant something else.
    outcome.hint = outcome.hint.map(|hint| mask.text(&hint));
    for entry in outcome.refused.iter_mut().chain(&mut outcome.killed) {
        *entry = mask.line(entry, MAX_ENTRY_CHARS);
    }
    if !options.stats {
        outcome.stats = None;
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::output::Excerpt;
    use crate::core::task::Adapter;

    fn draft(status: Status, printed: fn(Box<Streams>) -> Printed) -> Draft {
        let mask = Mask::new(["decoy-secret"].into_iter()).unwrap();
        let mut stdout = Excerpt::new(&mask);
        stdout.feed(b"said decoy-secret");
        let stderr = Excerpt::new(&mask);
        let streams = Streams { stdout, stderr, oversized_result: None, adapter: Adapter::Json };
        Draft { outcome: Outcome::new("a", status), mask, printed: printed(streams.into()) }
    }

    #[test]
    fn an_error_is_cut_to_the_same_length_for_every_status() {
        for status in [Status::NotStarted, Status::Cancelled, Status::Unknown, Status::Limit] {
            for (error_chars, length) in [(10, 10), (300, 300), (0, DEFAULT_ERROR_CHARS)] {
                let options = OutputOptions { error_chars, ..OutputOptions::default() };
                let outcome = Failure::new(status, "x".repeat(1000)).into_outcome("a", options);
                assert_eq!(outcome.error.unwrap().chars().count(), length);
            }
        }
    }

    #[test]
    fn no_field_and_no_log_shows_a_secret() {
        let mut draft = draft(Status::Ok, Printed::Streams);
        draft.outcome.result = Some(r#"["decoy-secret"]"#.parse().unwrap());
        draft.outcome.hint = Some("--allow-read /decoy-secret".into());
        draft.outcome.refused = vec!["read /decoy-secret".into()];
        draft.outcome.killed = vec!["decoy-secret".into()];
        draft.fail(Failure::new(Status::Denied, "decoy-secret"));
        let Finished { outcome, log } = draft.finish(OutputOptions::default());
        assert_eq!(serde_json::to_string(&outcome).unwrap().matches("***").count(), 5);
        assert_eq!(log.unwrap().log.stdout, "said ***");
    }

    #[test]
    fn a_log_is_made_for_a_problem_for_a_goal_and_on_request() {
        let has_log = |draft: Draft, keep_logs| {
            draft.finish(OutputOptions { keep_logs, ..OutputOptions::default() }).log.is_some()
        };
        let with_result = |result: &str| {
            let mut draft = draft(Status::Ok, Printed::Streams);
            draft.outcome.result = result.parse().ok();
            draft
        };
        assert!(!has_log(with_result("{}"), false));
        assert!(has_log(with_result("{}"), true));
        assert!(has_log(with_result(r#"{"healthy":false}"#), false));
        assert!(has_log(draft(Status::Failed, Printed::Streams), false));
        assert!(has_log(draft(Status::Ok, Printed::Transcript), false));
        assert!(!has_log(draft(Status::NotStarted, |_| Printed::Nothing), true));
    }
}
