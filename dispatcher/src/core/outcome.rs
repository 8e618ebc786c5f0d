//! What became of a task: the one line that its caller sees.

use std::fmt;

use serde::{Deserialize, Serialize};
use subagent_runner::protocol::Limit;

use crate::core::budget::Usage;
use crate::core::evidence::Evidence;
use crate::core::json::{self, Json};
use crate::core::shard::Shard;

/// What became of one task. As JSON, absent fields are left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The task's id.
    pub id: String,
    /// The machine that it ran on, if that was another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The share of a batch that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// How it ended.
    pub status: Status,
    /// Present exactly when the status is [`Status::Ok`].
    #[serde(default, deserialize_with = "json::present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// The limit that was exceeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The cause, as one short line without control codes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The script's exit code, unless it was 0 or the dispatcher stopped the script.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The name of the signal that ended the script, unless the dispatcher sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The first things that the sandbox refused, such as `read /root/.pgpass`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// How many more were refused than `refused` lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_more: Option<u64>,
    /// The names of the processes that were still running when the script ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub killed: Vec<String>,
    /// The dispatcher's advice. After a refusal, it is the flags that allow what was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The last complete object or array that an unsuccessful script printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<Json>,
    /// What a model subagent used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
    /// What a model subagent did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
    /// How many lines of plain text followed the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignored_lines: Option<u64>,
    /// How many times it ran, if it has `retries`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// The name of its log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Whether this is the outcome of an earlier run of a resumable batch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumed: bool,
    /// When a resumed task ended, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<String>,
    /// What the task used, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<Stats>,
    /// Milliseconds from start to end.
    #[serde(default)]
    pub ms: u64,
}

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It exited 0 and gave a result.
    Ok,
    /// It exited with another code, or died of a signal.
    Failed,
    /// It ran for longer than `timeout`.
    Timeout,
    /// It was silent for longer than `idle_timeout`.
    Stalled,
    /// It exceeded another limit.
    Limit,
    /// The sandbox refused it something that would have worked outside.
    Denied,
    /// It exited 0 without printing JSON.
    NoResult,
    /// It exited 0, and its JSON was broken or ambiguous.
    BadResult,
    /// The task was invalid, or its script or interpreter is missing.
    NotStarted,
    /// It was stopped on request.
    Cancelled,
    /// The process that watched it died.
    Unknown,
}

/// What a task used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    /// CPU time of the process tree.
    pub cpu_ms: u64,
    /// The most resident memory seen.
    pub peak_bytes: u64,
    /// Bytes written to stdout.
    pub stdout_bytes: u64,
    /// Bytes written to stderr.
    pub stderr_bytes: u64,
    /// Tool calls made.
    pub calls: u64,
    /// Whether it ran in a fork of a warm Python.
    #[serde(default)]
    pub warm: bool,
}

/// A verdict in the terms of monitoring plugins, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Exit code 0.
    Healthy,
    /// Exit code 3.
    Unknown,
    /// Exit code 1.
    Warning,
    /// Exit code 2.
    Critical,
}

impl Health {
    /// The exit code of a monitoring plugin with this verdict.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Healthy => 0,
            Self::Warning => 1,
            Self::Critical => 2,
            Self::Unknown => 3,
        }
    }

    /// Reads a result's `healthy` and `severity`.
    pub(crate) fn of_result(result: &Json) -> Result<Self, &'static str> {
        let members = result.members();
        let values =
            |name| members.iter().filter(move |(key, _)| key == name).map(|(_, v)| v.get());
        let severity_is = |quoted: &str| {
            values("severity").next().is_some_and(|s| s.eq_ignore_ascii_case(quoted))
        };
        match *values("healthy").collect::<Vec<_>>() {
            [] | ["true"] => Ok(Self::Healthy),
            ["false"] if severity_is(r#""warning""#) => Ok(Self::Warning),
            ["false"] if severity_is(r#""unknown""#) => Ok(Self::Unknown),
            ["false"] => Ok(Self::Critical),
            [_] => Err("`healthy` in the result is not true or false"),
            _ => Err("`healthy` is in the result more than once"),
        }
    }
}

impl Outcome {
    pub(crate) fn new(id: &str, status: Status) -> Self {
        Self {
            id: id.to_owned(),
            host: None,
            shard: None,
            status,
            result: None,
            limit: None,
            error: None,
            exit_code: None,
            signal: None,
            refused: Vec::new(),
            refused_more: None,
            killed: Vec::new(),
            hint: None,
            partial: None,
            usage: None,
            evidence: None,
            ignored_lines: None,
            attempts: None,
            log: None,
            resumed: false,
            finished_at: None,
            stats: None,
            ms: 0,
        }
    }

    /// What a monitoring system should make of it.
    pub fn health(&self) -> Health {
        match (self.status, &self.result) {
            (Status::Ok, Some(result)) => Health::of_result(result).unwrap_or(Health::Unknown),
            (Status::Failed | Status::Timeout | Status::Stalled | Status::Limit, _) => {
                Health::Critical
            }
            _ => Health::Unknown,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["ok", "warning", "critical", "unknown"][usize::from(self.exit_code())])
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// What tells a task from the same one on another host.
pub(crate) fn full_name(host: Option<&str>, id: &str) -> String {
    host.map_or_else(|| id.to_owned(), |host| format!("{host}: {id}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_says_how_healthy_it_is() {
        for (result, health) in [
            ("[]", Ok(Health::Healthy)),
            (r#"{"inner":{"healthy":false}}"#, Ok(Health::Healthy)),
            (r#"{"healthy":true,"severity":"warning"}"#, Ok(Health::Healthy)),
            (r#"{"healthy":false}"#, Ok(Health::Critical)),
            (r#"{"healthy":false,"severity":"WARNING"}"#, Ok(Health::Warning)),
            (r#"{"healthy":false,"severity":"unknown"}"#, Ok(Health::Unknown)),
            (r#"{"healthy":"false"}"#, Err(())),
            (r#"{"healthy":false,"healthy":true}"#, Err(())),
        ] {
            let found = Health::of_result(&result.parse().unwrap()).map_err(drop);
            assert_eq!(found, health, "{result}");
        }
    }

    #[test]
    fn only_a_fault_of_the_script_is_critical() {
        let exit_code = |status| Outcome::new("", status).health().exit_code();
        let critical = [Status::Failed, Status::Timeout, Status::Stalled, Status::Limit];
        let unknown = [Status::Denied, Status::BadResult, Status::NotStarted, Status::Cancelled];
        assert_eq!(critical.map(exit_code), [2; 4]);
        assert_eq!(unknown.map(exit_code), [3; 4]);
    }
}
