//! A task in its two forms: the [`Task`] that a user writes, in which every field is optional, and
//! the [`ResolvedTask`] that is run, in which each has been checked and has its default.

pub mod globs;
mod limits;
mod merge;
mod paths;
mod resolved;
mod schema;
mod values;
mod variables;

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::{ArgAction, Args};
pub use limits::{GOAL_TIMEOUT, Limits};
pub use paths::{Site, is_abstract_socket, resolve_path};
pub use resolved::{Goal, GoalOptions, Grants, ResolvedTask, Retries, Work};
pub use schema::Schema;
use serde::{Deserialize, Serialize};
pub use values::{Adapter, Bytes, Language, NetGrant, Read, Role, Span, With, choice};
pub use variables::{Secret, SecretSource, Variable};

use crate::core::json::{self, Json};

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

    /// JSON for the first line of the script's stdin, or @FILE [default: {}; none under other adapters than json]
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
    /// Memory held by all the task's processes [default: 1GiB]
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
    /// Bytes in any one file written
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_file: Option<Bytes>,
    /// Bytes in the task's TMPDIR [default: 4GiB]
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    pub max_disk: Option<Bytes>,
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
    #[arg(long, value_name = "TEXT", value_parser = values::text_or_file, allow_hyphen_values = true, help_heading = "Models")]
    #[serde(deserialize_with = "values::context")]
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
}

impl Task {
    /// The id, or what stands for it when there is none.
    pub fn name(&self) -> String {
        if let Some(id) = &self.id {
            return id.clone();
        }
        match self.script.as_deref().and_then(|script| script.file_stem()) {
            Some(stem) => stem.to_string_lossy().into_owned(),
            None if self.code.is_some() => "code".into(),
            None if self.goal.is_some() => "goal".into(),
            None => "task".into(),
        }
    }
}
