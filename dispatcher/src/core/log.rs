//! What a task printed, kept for whoever wants more than its outcome.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::core::json::Json;
use crate::core::mask::Mask;
use crate::core::output::{Excerpt, Overflow, plain_text};
use crate::core::task::Adapter;
use crate::core::text;

/// The head and tail of both streams, with secrets masked and control codes removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Log {
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    /// The whole of a result that was larger than `max_result`.
    pub result: Option<String>,
}

/// What a log is made from, if the outcome turns out to need one. Nothing in it is masked yet.
pub struct Streams {
    pub stdout: Excerpt,
    pub stderr: Excerpt,
    pub oversized_result: Option<Overflow>,
    pub adapter: Adapter,
}

/// A log on its way to the store.
pub struct NewLog {
    pub log: Log,
    /// An oversized result that needs no masking stays in its file, and is copied from there.
    pub result_file: Option<Overflow>,
}

impl NewLog {
    pub fn new(streams: Streams, mask: &Mask) -> Self {
        let is_json = streams.adapter == Adapter::Json;
        let mut result_file = streams.oversized_result.filter(Overflow::is_whole);
        let to_be_rewritten = result_file.take_if(|_| !is_json || !mask.is_empty());
        let result = to_be_rewritten.and_then(|file| file.read()).and_then(|bytes| {
            if is_json {
                Json::from_compact(bytes).map(|json| mask.json(json).into_string())
            } else {
                Some(mask.text(&plain_text(&bytes)))
            }
        });
        let stdout = streams.stdout.into_text(mask);
        let stderr = streams.stderr.into_text(mask);
        Self { log: Log { stdout, stderr, result }, result_file }
    }

    /// The log with all of its result in memory.
    pub fn load(&self) -> Log {
        let from_file = self.result_file.as_ref().and_then(Overflow::read);
        match from_file.and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(result) => Log { result: Some(result), ..self.log.clone() },
            None => self.log.clone(),
        }
    }
}

/// It prints each part under a heading.
impl fmt::Display for Log {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "--- stdout ---\n{}", text::ended(&self.stdout))?;
        write!(out, "--- stderr ---\n{}", text::ended(&self.stderr))?;
        match &self.result {
            Some(result) => write!(out, "--- result ---\n{}", text::ended(result)),
            None => Ok(()),
        }
    }
}
