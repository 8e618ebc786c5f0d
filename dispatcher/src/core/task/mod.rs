//! The one description of a task, behind flags and manifests alike.

pub(crate) mod globs;
mod goal;
mod paths;
mod schema;
mod values;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgAction, Args};
pub(crate) use goal::{GOAL_TIMEOUT, GOAL_TOOLS};
pub use goal::{Role, With};
pub use paths::Site;
pub(crate) use paths::{is_abstract_socket, resolve_path};
pub use schema::Schema;
use serde::{Deserialize, Serialize};
use subagent_runner::protocol::Limits;
pub(crate) use values::choice;
pub use values::{Adapter, Bytes, Language, NetGrant, Read, Span};

use crate::core::json::{self, Json};
use crate::resources::plan::Origin;
use tokio_util::sync::CancellationToken;

const GIB: u64 = 1 << 30;

/// What to run, and within which limits and grants. A field that is not set has its default.
#[derive(Clone, Debug, Default, Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a task, which is an object")]
#[command(about = None, long_about = None)]
pub struct Task {
    /// Names the outcome. The default is the script's stem.
    #[arg(skip)]
    pub id: Option<String>,
    /// A path, or a program on the task's `PATH`.
    #[arg(skip)]
    pub script: Option<PathBuf>,
    /// Arguments for the script or the code.
    #[arg(skip)]
    #[serde(deserialize_with = "values::words", serialize_with = "values::as_words")]
    pub args: Vec<OsString>,
    /// Source text to run in place of a script.
    #[arg(skip)]
    pub code: Option<String>,
    /// The language of `code`. The default is Python.
    #[arg(skip)]
    pub language: Option<Language>,
    /// What a model is to do, in place of a script or code.
    #[arg(skip)]
    pub goal: Option<String>,

    /// JSON for the first line of the script's stdin, or @FILE [default: {}]
    #[arg(long, value_name = "JSON", value_parser = values::json_or_file, help_heading = "Task")]
    #[serde(deserialize_with = "json::present", skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// Working directory, where relative paths start
    #[arg(long, value_name = "DIR", help_heading = "Task")]
    pub cwd: Option<PathBuf>,
    /// Pass a variable to the script, or set one
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "Task")]
    pub env: Vec<String>,
    /// As --env, or NAME=@FILE; the value is masked in outcomes and logs
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = "Task")]
    pub secret: Vec<String>,
    /// How output becomes a result [default: json]
    #[arg(long, ignore_case = true, help_heading = "Task")]
    pub adapter: Option<Adapter>,
    /// A JSON Schema that the result must meet, or @FILE
    #[arg(long, value_name = "JSON", help_heading = "Task")]
    pub schema: Option<Schema>,
    /// Extra attempts after a failure, a timeout or an unhealthy result [default: 0]
    #[arg(long, value_name = "N", help_heading = "Task")]
    pub retries: Option<u32>,
    /// Time between attempts [default: 1s]
    #[arg(long, value_name = "TIME", help_heading = "Task")]
    pub retry_delay: Option<Span>,
    /// Start a new Python for each task, and never fork a warm one
    #[arg(long, help_heading = "Task")]
    #[arg(action = ArgAction::Set, num_args = 0, default_missing_value = "true")]
    pub cold: Option<bool>,

    /// Wall clock time until SIGTERM [default: 30s; for a goal, 30m]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub timeout: Option<Span>,
    /// Time from SIGTERM to SIGKILL [default: 1s]
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub grace: Option<Span>,
    /// Longest time without a byte of output
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub idle_timeout: Option<Span>,
    /// Resident memory of all the task's processes [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub memory: Option<Bytes>,
    /// CPU time of all the task's processes
    #[arg(long, value_name = "TIME", help_heading = "Limits")]
    pub cpu_time: Option<Span>,
    /// Processes alive at once [default: 256]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub processes: Option<NonZeroU32>,
    /// Bytes on stdout and stderr together [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_output: Option<Bytes>,
    /// Bytes in any one file written [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_file: Option<Bytes>,
    /// Bytes in the result [default: 1MiB; under mcp, 16KiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_result: Option<Bytes>,

    /// What may be read without a grant [default: machine; under serve, mcp and agent, workspace]
    #[arg(long, value_name = "BASE", ignore_case = true, help_heading = "Sandbox")]
    pub read: Option<Read>,
    /// Allow reading a file or directory
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub allow_read: Vec<PathBuf>,
    /// Allow reading and writing a file or directory
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub allow_write: Vec<PathBuf>,
    /// Allow connecting to a Unix socket, or to those in a directory
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub allow_socket: Vec<PathBuf>,
    /// Allow the whole network, or TCP to the listed hosts
    #[arg(long, value_name = "HOST[:PORT],...", help_heading = "Sandbox")]
    #[arg(require_equals = true, num_args = 0..=1, value_delimiter = ',', default_missing_value = "true")]
    #[serde(deserialize_with = "values::net_grants", serialize_with = "values::as_network")]
    pub allow_net: Vec<NetGrant>,
    /// Paths or hosts that stay refused without making the task denied; globs work
    #[arg(long, value_name = "GLOB", help_heading = "Sandbox")]
    pub ignore_denied: Vec<String>,
    /// Do not watch for refused files: faster, but a refusal can change the answer unseen
    #[arg(long = "no-watch", help_heading = "Sandbox")]
    #[arg(action = ArgAction::Set, num_args = 0, default_missing_value = "false")]
    pub watch: Option<bool>,
    /// Lift the access rules; limits, the clean environment and clean-up stay
    #[arg(long = "no-sandbox", help_heading = "Sandbox")]
    #[arg(action = ArgAction::Set, num_args = 0, default_missing_value = "false")]
    pub sandbox: Option<bool>,

    /// Allow calling a tool; globs work
    #[arg(long, value_name = "TOOL", help_heading = "Tools")]
    pub allow_tool: Vec<String>,
    /// Tool calls in one attempt [default: 1000]
    #[arg(long, value_name = "N", help_heading = "Tools")]
    pub max_calls: Option<u64>,
    /// For a task that defines a tool, what scripts are told of it.
    #[arg(skip)]
    pub description: Option<String>,

    /// All that a model subagent knows besides its goal, or @FILE
    #[arg(long, value_name = "TEXT", value_parser = goal::text_or_file, allow_hyphen_values = true, help_heading = "Models")]
    #[serde(deserialize_with = "goal::context")]
    pub context: Option<String>,
    /// The model for goals: openai, anthropic, gemini or ollama, and its name
    #[arg(long, value_name = "PROVIDER/NAME", help_heading = "Models")]
    pub model: Option<String>,
    /// Where the model's API is, if not at the provider
    #[arg(long, value_name = "URL", help_heading = "Models")]
    pub base_url: Option<String>,
    /// Hand goals to this installed agent
    #[arg(long, value_name = "AGENT", ignore_case = true, help_heading = "Models")]
    pub with: Option<With>,
    /// Whether a subagent may delegate [default: leaf]
    #[arg(long, ignore_case = true, help_heading = "Models")]
    pub role: Option<Role>,
    /// Requests to the model, with those of its own subagents [default: 50]
    #[arg(long, value_name = "N", help_heading = "Models")]
    pub max_turns: Option<NonZeroU64>,
    /// Tokens in and out, with those of its own subagents
    #[arg(long, value_name = "N", help_heading = "Models")]
    pub max_tokens: Option<NonZeroU64>,
    /// Characters in a subagent's answer [default: 2000]
    #[arg(long, value_name = "N", help_heading = "Models")]
    pub max_summary: Option<NonZeroUsize>,
    /// A script that gets a subagent's outcome as input, and must answer healthy
    #[arg(long, value_name = "SCRIPT", help_heading = "Models")]
    pub verify: Option<PathBuf>,

    /// The record of the model subagent that it is, or works for.
    #[arg(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub ledger: Option<Arc<crate::features::agent::Ledger>>,
    /// The machine that it runs on, if that is another.
    #[arg(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub host: Option<Arc<crate::features::remote::Machine>>,
    /// Where its manifest is, which is its `cwd` on this machine only.
    #[arg(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub manifest_directory: Option<PathBuf>,
    /// Whether its secrets have been read already, so that an `@` in one names no file.
    #[arg(skip)]
    #[serde(skip)]
    #[doc(hidden)]
    pub secrets_are_values: bool,
    /// Stops this task alone.
    #[arg(skip)]
    #[serde(skip)]
    pub cancel: Option<CancellationToken>,
    /// Gets each line of progress that the task reports.
    #[arg(skip)]
    #[serde(skip)]
    pub progress: Option<tokio::sync::watch::Sender<String>>,
    /// What started it, if that was a task or a parent agent.
    #[arg(skip)]
    #[serde(skip)]
    pub origin: Option<Origin>,
    /// Give the script this process's stdin in place of `input`.
    #[arg(skip)]
    #[serde(skip)]
    pub inherit_stdin: bool,
    /// What a batch makes the id from, by numbering it if it is repeated.
    #[arg(skip)]
    #[serde(skip)]
    pub label: Option<String>,
}

impl Task {
    /// Fills in from `weaker`: a single value of this task's wins, and lists add up.
    #[must_use]
    pub fn over(self, weaker: &Self) -> Self {
        let apart = weaker.without_model_for(&self);
        let weaker = apart.as_ref().unwrap_or(weaker);
        macro_rules! merged {
            (single: $($single:ident)*; lists: $($list:ident)*) => {
                Self {
                    $($single: self.$single.or_else(|| weaker.$single.clone()),)*
                    $($list: weaker.$list.iter().cloned().chain(self.$list).collect(),)*
                    inherit_stdin: self.inherit_stdin,
                    secrets_are_values: self.secrets_are_values,
                    label: self.label,
                }
            };
        }
        merged! {
            single: id script code language input cwd timeout grace idle_timeout memory cpu_time
                processes max_output max_file max_result read sandbox watch adapter schema
                retries retry_delay cold max_calls description cancel progress origin goal context model
                base_url with role max_turns max_tokens max_summary verify ledger host
                manifest_directory;
            lists: args env secret allow_read allow_write allow_socket allow_net allow_tool
                ignore_denied
        }
    }

    /// Finds what is wrong with the task itself, whatever the state of the machine.
    pub(crate) fn check(&self) -> Result<(), String> {
        match (&self.script, &self.code, &self.goal) {
            (None, None, None) => return Err("a task needs `script`, `code` or `goal`".into()),
            (Some(_), None, None) | (None, Some(_), None) => {}
            (None, None, Some(goal)) => self.check_goal(goal)?,
            (.., None) => return Err("a task takes `script` or `code`, not both".into()),
            (.., Some(_)) => return Err("a task with a `goal` takes no `script` or `code`".into()),
        }
        if self.id.as_ref().is_some_and(String::is_empty) {
            return Err("`id` is empty".into());
        }
        let spans = [
            ("timeout", self.timeout),
            ("idle_timeout", self.idle_timeout),
            ("cpu_time", self.cpu_time),
        ];
        if let Some((name, _)) = spans.iter().find(|(_, span)| *span == Some(Span(Duration::ZERO)))
        {
            return Err(format!("`{name}` must be more than zero"));
        }
        if self
            .env
            .iter()
            .chain(&self.secret)
            .any(|entry| entry.is_empty() || entry.starts_with('='))
        {
            return Err("`env` and `secret` take NAME or NAME=VALUE".into());
        }
        if self.inherit_stdin && !self.allow_tool.is_empty() {
            return Err(
                "replies to tool calls come on stdin, so --stdin cannot have tools; use --input"
                    .into(),
            );
        }
        if self.inherit_stdin && self.retries.is_some_and(|retries| retries > 0) {
            return Err(
                "--stdin cannot be read twice, so it cannot have `retries`; use --input".into()
            );
        }
        globs::check(&self.ignore_denied)
    }

    /// The id, or what stands for it when there is none.
    pub fn name(&self) -> String {
        let stem = || self.script.as_deref()?.file_stem().map(|s| s.to_string_lossy().into_owned());
        let kind = self.code.as_ref().map(|_| "code").or(self.goal.as_ref().map(|_| "goal"));
        self.id.clone().or_else(stem).unwrap_or_else(|| kind.unwrap_or("task").to_owned())
    }

    pub(crate) fn host_name(&self) -> Option<String> {
        self.host.as_ref().map(|host| host.name.clone())
    }

    /// The id without any number that a batch added, which depends on the task's position.
    pub(crate) fn label(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.name())
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout.map_or(Duration::from_secs(30), |span| span.0),
            grace: self.grace.map_or(Duration::from_secs(1), |span| span.0),
            memory: self.memory.map_or(GIB, |bytes| bytes.0),
            cpu_time: self.cpu_time.map(|span| span.0),
            processes: self.processes.map_or(256, NonZeroU32::get),
            max_file: self.max_file.map_or(GIB, |bytes| bytes.0),
        }
    }

    pub(crate) fn max_output(&self) -> u64 {
        self.max_output.map_or(GIB, |bytes| bytes.0)
    }

    pub(crate) fn retry_delay(&self) -> Duration {
        self.retry_delay.map_or(Duration::from_secs(1), |span| span.0)
    }

    pub(crate) fn max_calls(&self) -> u64 {
        self.max_calls.unwrap_or(1000)
    }

    pub(crate) fn max_result(&self) -> u64 {
        self.max_result.map_or(1 << 20, |bytes| bytes.0)
    }
}

/// The name and value for an entry of `env`. A name that the caller lacks has none.
pub(crate) fn variable(entry: &str) -> Option<(OsString, OsString)> {
    match entry.split_once('=') {
        Some((name, value)) => Some((name.into(), value.into())),
        None => Some((entry.into(), std::env::var_os(entry)?)),
    }
}
