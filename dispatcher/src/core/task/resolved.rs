//! A task after it has been checked and given its defaults. All later steps work on this form.

use std::ffi::OsString;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subagent_runner::sandbox::Network;

use super::limits::{GOAL_IDLE_TIMEOUT, GOAL_TIMEOUT};
use super::{
    Adapter, Language, Limits, NetGrant, Read, Role, Schema, Secret, Span, Task, Variable, With,
    globs, values,
};
use crate::core::json::{self, Json};

/// The most bytes in a goal and its context together. No model could use more.
const MAX_GOAL_BYTES: usize = 2 << 20;
const DEFAULT_MAX_TURNS: NonZeroU64 = NonZeroU64::new(50).unwrap();
const DEFAULT_MAX_SUMMARY: usize = 2000;

/// A task that is valid, whatever the state of the machine. Its paths have not been looked up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedTask {
    pub id: String,
    pub work: Work,
    /// `None` leaves stdin empty, for a program that does not expect JSON there.
    #[serde(default, deserialize_with = "json::present", skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// `None` is the dispatcher's own working directory.
    pub cwd: Option<PathBuf>,
    pub env: Vec<Variable>,
    pub secrets: Vec<Secret>,
    pub adapter: Adapter,
    pub schema: Option<Schema>,
    pub retries: Retries,
    pub cold: bool,
    pub limits: Limits,
    pub grants: Grants,
    pub goal_options: GoalOptions,
}

/// What a task runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    Script {
        path: PathBuf,
        #[serde(deserialize_with = "values::words", serialize_with = "values::as_words")]
        args: Vec<OsString>,
    },
    Code {
        source: String,
        language: Language,
        #[serde(deserialize_with = "values::words", serialize_with = "values::as_words")]
        args: Vec<OsString>,
    },
    Goal(Goal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub text: String,
    pub context: Option<String>,
    pub role: Role,
    pub verify: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retries {
    /// How many attempts may follow the first.
    pub count: u32,
    pub delay: Duration,
}

impl Retries {
    pub const NONE: Self = Self { count: 0, delay: Duration::from_secs(1) };
}

/// What a task may reach. Most fields are the [`Task`] field of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grants {
    pub sandbox: bool,
    pub watch: bool,
    pub read: Read,
    /// Whether `read` is `machine` only because nobody chose. A goal that such a task spawns then
    /// has its own default, which is `workspace`.
    pub reads_machine_by_default: bool,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    pub allow_socket: Vec<PathBuf>,
    pub network: Network,
    pub ignore_denied: Vec<String>,
    pub allow_tool: Vec<String>,
}

/// The model and the budgets for goals: for the task's own, and for those that it spawns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoalOptions {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub with: Option<With>,
    pub max_turns: NonZeroU64,
    /// `None` is no limit.
    pub max_tokens: Option<NonZeroU64>,
    /// `None` leaves each goal free to choose.
    pub max_summary: Option<NonZeroUsize>,
}

impl GoalOptions {
    pub fn has_model(&self) -> bool {
        self.model.is_some() || self.with.is_some()
    }

    /// The most characters in the answer to the task's own goal.
    pub fn max_summary_chars(&self) -> usize {
        self.max_summary.map_or(DEFAULT_MAX_SUMMARY, NonZeroUsize::get)
    }
}

/// What is wrong with a task as it was written.
#[derive(Debug, PartialEq, Eq)]
pub enum InvalidTask {
    NoWork,
    ScriptAndCode,
    GoalAndScript,
    Empty(&'static str),
    Zero(&'static str),
    GoalTooLong,
    NoModel,
    NamelessVariable,
    Pattern(String),
    StdinAndTools,
    StdinAndRetries,
}

impl fmt::Display for InvalidTask {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoWork => write!(out, "a task needs `script`, `code` or `goal`"),
            Self::ScriptAndCode => write!(out, "a task takes `script` or `code`, not both"),
            Self::GoalAndScript => write!(out, "a task with a `goal` takes no `script` or `code`"),
            Self::Empty(field) => write!(out, "`{field}` is empty"),
            Self::Zero(field) => write!(out, "`{field}` must be more than zero"),
            Self::GoalTooLong => {
                let mebibytes = MAX_GOAL_BYTES >> 20;
                write!(out, "`goal` and `context` are over {mebibytes} MiB; let it read a file")
            }
            Self::NoModel => write!(
                out,
                "no model is configured: give --model PROVIDER/NAME, such as openai/gpt-5, or \
                 --with AGENT"
            ),
            Self::NamelessVariable => write!(out, "`env` and `secret` take NAME or NAME=VALUE"),
            Self::Pattern(why) => write!(out, "{why}"),
            Self::StdinAndTools => write!(
                out,
                "replies to tool calls come on stdin, so --stdin cannot have tools; use --input"
            ),
            Self::StdinAndRetries => write!(
                out,
                "--stdin cannot be read twice, so it cannot have `retries`; use --input"
            ),
        }
    }
}

impl std::error::Error for InvalidTask {}

impl Task {
    /// Says what is wrong with the task, whatever the state of the machine.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.clone().resolve().map(drop).map_err(|why| why.to_string())
    }

    /// Checks the task, and fills in every default.
    pub(crate) fn resolve(self) -> Result<ResolvedTask, InvalidTask> {
        let name = self.name();
        // There is no `..` here, so a new field does not compile until it has been given a meaning.
        let Self {
            id,
            script,
            args,
            code,
            language,
            goal,
            input,
            cwd,
            env,
            secret,
            adapter,
            schema,
            retries,
            retry_delay,
            cold,
            timeout,
            grace,
            idle_timeout,
            memory,
            cpu_time,
            processes,
            max_output,
            max_file,
            max_disk,
            max_result,
            read,
            allow_read,
            allow_write,
            allow_socket,
            allow_net,
            ignore_denied,
            watch,
            sandbox,
            allow_tool,
            max_calls,
            description: _,
            context,
            model,
            base_url,
            with,
            role,
            max_turns,
            max_tokens,
            max_summary,
            verify,
        } = self;

        let max_turns = max_turns.unwrap_or(DEFAULT_MAX_TURNS);
        let goal_options =
            GoalOptions { model, base_url, with, max_turns, max_tokens, max_summary };
        let work = match (script, code, goal) {
            (Some(path), None, None) => Work::Script { path, args },
            (None, Some(source), None) => {
                Work::Code { source, language: language.unwrap_or_default(), args }
            }
            (None, None, Some(text)) => {
                Work::Goal(Goal { text, context, role: role.unwrap_or_default(), verify })
            }
            (None, None, None) => return Err(InvalidTask::NoWork),
            (Some(_), Some(_), None) => return Err(InvalidTask::ScriptAndCode),
            (_, _, Some(_)) => return Err(InvalidTask::GoalAndScript),
        };

        let (default, read, adapter) = match &work {
            Work::Goal(goal) => {
                goal.check(&goal_options)?;
                (goal_limits(with), read.or(Some(Read::Workspace)), Adapter::Json)
            }
            Work::Script { .. } | Work::Code { .. } => {
                (Limits::DEFAULT, read, adapter.unwrap_or_default())
            }
        };
        if id.is_some_and(|id| id.is_empty()) {
            return Err(InvalidTask::Empty("id"));
        }
        let limits = Limits {
            timeout: above_zero("timeout", timeout)?.unwrap_or(default.timeout),
            grace: grace.map_or(default.grace, |span| span.0),
            idle_timeout: above_zero("idle_timeout", idle_timeout)?.or(default.idle_timeout),
            memory: memory.map_or(default.memory, |bytes| bytes.0),
            cpu_time: above_zero("cpu_time", cpu_time)?.or(default.cpu_time),
            processes: processes.map_or(default.processes, NonZeroU32::get),
            max_output: max_output.map_or(default.max_output, |bytes| bytes.0),
            max_file: max_file.map(|bytes| bytes.0).or(default.max_file),
            max_disk: max_disk.map_or(default.max_disk, |bytes| bytes.0),
            max_result: max_result.map_or(default.max_result, |bytes| bytes.0),
            max_calls: max_calls.unwrap_or(default.max_calls),
        };
        if env.iter().chain(&secret).any(|entry| entry.is_empty() || entry.starts_with('=')) {
            return Err(InvalidTask::NamelessVariable);
        }
        globs::check(&ignore_denied).map_err(InvalidTask::Pattern)?;

        Ok(ResolvedTask {
            id: name,
            work,
            input: input.or_else(|| (adapter == Adapter::Json).then(Json::empty_object)),
            cwd,
            env: env.iter().map(|entry| Variable::parse(entry)).collect(),
            secrets: secret.iter().map(|entry| Secret::parse(entry)).collect(),
            adapter,
            schema,
            retries: Retries {
                count: retries.unwrap_or(Retries::NONE.count),
                delay: retry_delay.map_or(Retries::NONE.delay, |span| span.0),
            },
            cold: cold.unwrap_or(false),
            limits,
            grants: Grants {
                sandbox: sandbox.unwrap_or(true),
                watch: watch.unwrap_or(true),
                read: read.unwrap_or(Read::Machine),
                reads_machine_by_default: read.is_none(),
                allow_read,
                allow_write,
                allow_socket,
                network: NetGrant::network(&allow_net),
                ignore_denied,
                allow_tool,
            },
            goal_options,
        })
    }
}

fn goal_limits(with: Option<With>) -> Limits {
    // Hermes prints nothing until it has finished, so its silence means nothing.
    let idle_timeout = if with == Some(With::Hermes) { None } else { Some(GOAL_IDLE_TIMEOUT) };
    Limits { timeout: GOAL_TIMEOUT, idle_timeout, ..Limits::DEFAULT }
}

fn above_zero(field: &'static str, span: Option<Span>) -> Result<Option<Duration>, InvalidTask> {
    match span {
        Some(Span(Duration::ZERO)) => Err(InvalidTask::Zero(field)),
        span => Ok(span.map(|span| span.0)),
    }
}

impl Goal {
    fn check(&self, options: &GoalOptions) -> Result<(), InvalidTask> {
        if self.text.trim().is_empty() {
            Err(InvalidTask::Empty("goal"))
        } else if self.text.len() + self.context.as_ref().map_or(0, String::len) > MAX_GOAL_BYTES {
            Err(InvalidTask::GoalTooLong)
        } else if !options.has_model() {
            Err(InvalidTask::NoModel)
        } else {
            Ok(())
        }
    }
}

impl Work {
    pub fn args(&self) -> &[OsString] {
        match self {
            Self::Script { args, .. } | Self::Code { args, .. } => args,
            Self::Goal(_) => &[],
        }
    }

    pub fn is_goal(&self) -> bool {
        matches!(self, Self::Goal(_))
    }
}

impl ResolvedTask {
    /// Checks that the task can be given the dispatcher's own stdin in place of its input.
    pub fn check_can_inherit_stdin(&self) -> Result<(), InvalidTask> {
        if !self.grants.allow_tool.is_empty() || self.work.is_goal() {
            Err(InvalidTask::StdinAndTools)
        } else if self.retries.count > 0 {
            Err(InvalidTask::StdinAndRetries)
        } else {
            Ok(())
        }
    }

    /// The resolved form of a task that is written as JSON.
    #[cfg(test)]
    pub fn of_json(json: serde_json::Value) -> Self {
        serde_json::from_str::<Task>(&json.to_string()).unwrap().resolve().unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_invalid_task_names_its_fault() {
        for (task, fault) in [
            (json!({}), InvalidTask::NoWork),
            (json!({"script": "a", "code": "b"}), InvalidTask::ScriptAndCode),
            (json!({"code": "b", "goal": "c"}), InvalidTask::GoalAndScript),
            (json!({"goal": " ", "model": "a/b"}), InvalidTask::Empty("goal")),
            (json!({"goal": "c"}), InvalidTask::NoModel),
            (json!({"code": "b", "id": ""}), InvalidTask::Empty("id")),
            (json!({"code": "b", "timeout": 0}), InvalidTask::Zero("timeout")),
            (json!({"code": "b", "cpu_time": "0s"}), InvalidTask::Zero("cpu_time")),
            (json!({"code": "b", "secret": ["=x"]}), InvalidTask::NamelessVariable),
        ] {
            let written: Task = serde_json::from_str(&task.to_string()).unwrap();
            assert_eq!(written.resolve().err(), Some(fault), "{task}");
        }
    }

    #[test]
    fn a_script_is_sandboxed_and_watched_by_default() {
        let task = ResolvedTask::of_json(json!({"script": "checks/disk.py"}));
        assert_eq!((task.id.as_str(), task.limits), ("disk", Limits::DEFAULT));
        assert!(task.grants.sandbox && task.grants.watch);
        assert_eq!((task.grants.read, task.grants.network), (Read::Machine, Network::default()));
    }

    #[test]
    fn a_goal_has_defaults_of_its_own() {
        let task = ResolvedTask::of_json(json!({"goal": "a", "model": "a/b", "adapter": "exit"}));
        assert_eq!((task.grants.read, task.adapter), (Read::Workspace, Adapter::Json));
        assert_eq!(task.limits.timeout, GOAL_TIMEOUT);
        assert_eq!(task.limits.idle_timeout, Some(GOAL_IDLE_TIMEOUT));
        let hermes = ResolvedTask::of_json(json!({"goal": "a", "with": "hermes"}));
        assert_eq!(hermes.limits.idle_timeout, None);
    }

    #[test]
    fn stdin_can_be_inherited_only_without_tools_and_retries() {
        let check = |task| ResolvedTask::of_json(task).check_can_inherit_stdin();
        assert_eq!(check(json!({"code": ""})), Ok(()));
        assert_eq!(check(json!({"code": "", "retries": 1})), Err(InvalidTask::StdinAndRetries));
        assert_eq!(
            check(json!({"code": "", "allow_tool": ["*"]})),
            Err(InvalidTask::StdinAndTools)
        );
    }
}
